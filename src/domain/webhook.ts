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
  events: z
    .array(WebhookEvent)
    .min(1)
    .default(WebhookEvent.options)
    .describe('The events to send. Default: all'),
  agents: z.array(Name).optional().describe('The agents whose runs it reports. Default: all'),
  format: z
    .enum(['standard', 'slack'])
    .default('standard')
    .describe('`standard` sends signed JSON. `slack` sends a line of text to a Slack incoming webhook'),
  links_for: z
    .array(Name)
    .min(1)
    .max(20)
    .optional()
    .describe(
      'Names of API keys. `approval.requested` then carries a link for each, which decides as that key',
    ),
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

/** The ends of an approval are delivered only to a chat that has a message to update. */
export const DeliveryType = z.enum([
  ...WebhookEvent.options,
  'approval.decided',
  'approval.expired',
  'approval.cancelled',
]);
export type DeliveryType = z.infer<typeof DeliveryType>;

/** The links that a delivery is to carry. They are made as it is sent, so that none is ever stored. */
export interface WantedLinks {
  approvalId: string;
  approvers: string[];
  format: z.infer<typeof Subscription>['format'];
}

const Receiver = z
  .string()
  .regex(
    /^(\w+:)?[\w-]{1,64}$/,
    'expected the id or the name of a webhook, or "slack:" and that of a channel',
  );

export const Delivery = z.object({
  id: z.string().describe('Also its `webhook-id`'),
  webhook: z.string(),
  run_id: z.string(),
  type: DeliveryType,
  status: DeliveryStatus,
  attempts: z.array(Attempt),
  created_at: Timestamp,
});
export type Delivery = z.infer<typeof Delivery>;

export const DeliveryQuery = z.strictObject({
  webhook: Receiver.optional(),
  run_id: idOf('run').optional(),
  status: DeliveryStatus.optional(),
  limit: PageLimit,
  cursor: idOf('msg').optional(),
});
export type DeliveryQuery = z.infer<typeof DeliveryQuery>;
