import { z } from 'zod';
import { BudgetChange } from '../domain/budget.js';
import { JsonObject } from '../domain/json.js';
import { Duration, Name } from '../domain/scalars.js';
import { placeholdersIn } from '../domain/template.js';
import { DEFAULT_TENANT } from '../domain/tenancy.js';
import { Subscription } from '../domain/webhook.js';
import { Condition } from '../strategies/pipeline/schema.js';
import { referenceOf } from '../strategies/pipeline/values.js';

/** The waits that Standard Webhooks suggests. */
export const RETRY_AFTER = ['5s', '5m', '30m', '2h', '5h', '10h', '14h', '20h', '24h'];

export const WebhookSettings = Subscription.extend({
  url: z.string().regex(/^(https?:\/\/|\$\{)\S+$/i, 'expected an http or https URL'),
  /** The name of the secret that signs. */
  secret: Name.optional(),
  /** Default: every tenant's runs. */
  tenants: z.array(Name).optional(),
  retry_after: z.array(Duration).max(50).default(RETRY_AFTER),
}).refine(
  ({ secret, format }) => secret ?? format === 'slack',
  'give `secret`, the name of the secret that signs it',
);

export const TriggerSettings = z
  .strictObject({
    agent: Name,
    secret: Name,
    scheme: z.enum(['standard', 'github']).default('standard'),
    tenant: Name.default(DEFAULT_TENANT),
    when: Condition.optional(),
    input: z.string().min(1).default('${body}'),
    context: JsonObject.default({}),
    budget: BudgetChange.optional(),
  })
  .refine(
    ({ input, context, when = {} }) =>
      [...placeholdersIn([input, context]).map(referenceOf), ...Object.keys(when)].every((reference) =>
        /^body(\.|$)/.test(reference),
      ),
    'a reference must start with "body", such as ${body.issue.title}',
  );
export type TriggerSettings = z.infer<typeof TriggerSettings>;
