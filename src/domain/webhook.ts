import { z } from 'zod';
import { Name, PageLimit, Timestamp, idOf } from './scalars.js';

export const WebhookEvent = z.enum([
  'run.completed',
  'run.failed',
  'run.cancelled',
  'approval.requested',
  'budget.exhausted',
  'failures.spiked',
]);
export type WebhookEvent = z.infer<typeof WebhookEvent>;

export const Subscription = z.strictObject({
  events: z.array(WebhookEvent).min(1).default(WebhookEvent.options),
  agents: z.array(Name).optional().describe('Default: all'),
  format: z.enum(['standard', 'slack']).default('standard'),
});

export const NewWebhook = Subscription.extend({ url: z.url({ protocol: /^https?$/ }).max(2000) });
export type NewWebhook = z.infer<typeof NewWebhook>;

export const Webhook = Subscription.extend({
  id: z.string(),
  origin: z.string().describe('Of its URL, the rest of which may be a secret'),
  created_at: Timestamp,
  secret: z.string().optional().describe('Shown only when it is made'),
});
export type Webhook = z.infer<typeof Webhook>;

export const DeliveryStatus = z.enum(['pending', 'delivered', 'failed']);
export type DeliveryStatus = z.infer<typeof DeliveryStatus>;

const Attempt = z.object({ at: Timestamp, status: z.int().nullable(), error: z.string().nullable() });
export type Attempt = z.infer<typeof Attempt>;

export const Delivery = z.object({
  id: z.string().describe('Also its `webhook-id`'),
  webhook: z.string(),
  run_id: z.string(),
  type: WebhookEvent,
  status: DeliveryStatus,
  attempts: z.array(Attempt),
  created_at: Timestamp,
});
export type Delivery = z.infer<typeof Delivery>;

export const DeliveryQuery = z.strictObject({
  webhook: Name.optional(),
  run_id: idOf('run').optional(),
  status: DeliveryStatus.optional(),
  limit: PageLimit,
  cursor: idOf('msg').optional(),
});
export type DeliveryQuery = z.infer<typeof DeliveryQuery>;
