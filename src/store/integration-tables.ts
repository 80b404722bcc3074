import type { Selectable } from 'kysely';
import type { ScheduleSettings } from '../domain/schedule.js';
import type { Attempt, DeliveryStatus, Webhook, WebhookEvent } from '../domain/webhook.js';
import type { Flag, Stored } from './stored.js';

export interface IntegrationTables {
  /** Those that tenants have made. The operator's are in the config. */
  webhooks: {
    id: string;
    tenant: string;
    created_at: number;
    key_id: string;
    /** Its URL and its signing secret, sealed by the vault. */
    ciphertext: string;
    settings: Stored<Omit<Webhook, 'id' | 'created_at' | 'secret'>>;
  };
  deliveries: {
    id: string;
    tenant: string;
    run_id: string;
    /** Its id, or its name in the config. */
    webhook: string;
    type: WebhookEvent;
    status: DeliveryStatus;
    /** Raised each time that it is sent anew. Each round is one workflow. */
    round: number;
    created_at: number;
    attempts: Stored<Attempt[]>;
    /** The very bytes that are signed. */
    body: string;
  };
  schedules: {
    tenant: string;
    name: string;
    version: number;
    /** The row stays until Temporal has been told. */
    is_deleted: Flag;
    /** Which Temporal was last given which version, and in which period of renewal. */
    synced: string | null;
    /** Whose runs they are. */
    key: string;
    key_id: string;
    updated_at: number;
    settings: Stored<ScheduleSettings>;
  };
  schedule_fires: {
    id: string;
    tenant: string;
    name: string;
    workflow_id: string;
    at: number;
    run_id: string | null;
    /** The run's cap while it is live, and then its cost. */
    nanos: number | null;
    skipped: Stored<string> | null;
  };
}

export type DeliveryRow = Selectable<IntegrationTables['deliveries']>;
export type WebhookRow = Selectable<IntegrationTables['webhooks']>;
export type ScheduleRow = Selectable<IntegrationTables['schedules']>;
