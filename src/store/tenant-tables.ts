import type { Generated } from 'kysely';
import type { AuditType, Role, VerdictSource } from '../domain/tenancy.js';
import type { Stored } from './stored.js';

/** What belongs to a tenant and to none of its runs. */
export interface TenantTables {
  api_keys: {
    id: string;
    tenant: string;
    name: string;
    hash: string;
    roles: Stored<Role[]>;
    created_at: number;
    revoked_at: number | null;
  };
  secrets: { tenant: string; name: string; key_id: string; ciphertext: string; updated_at: number };
  /** The ledger's charges, summed as they are made. */
  usage: {
    tenant: string;
    day: string;
    agent: string;
    model: Stored<string>;
    model_calls: number;
    unpriced_calls: number;
    input_tokens: number;
    output_tokens: number;
    nanos: number;
  };
  audit: {
    id: Generated<number>;
    tenant: string;
    at: number;
    type: AuditType;
    run_id: string | null;
    source: VerdictSource | null;
    key: string | null;
    key_id: string | null;
    data: Stored<object>;
  };
}
