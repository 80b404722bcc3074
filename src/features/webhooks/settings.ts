import { z } from 'zod';
import { BudgetChange } from '../../domain/budget.js';
import { JsonObject, isJsonObject } from '../../domain/json.js';
import { Duration, Name } from '../../domain/scalars.js';
import { SignalName } from '../../domain/signal.js';
import { placeholdersIn, referenceOf, secretsIn } from '../../domain/template.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { Subscription } from '../../domain/webhook.js';
import { writtenAs } from '../../domain/written.js';
import type { Config } from '../../kernel/index.js';
import { badPlaceholder, unknownAgent, unknownSecret } from '../shared/faults.js';
import { type Loading, defineSettings, namedEntries, siteSettings } from '../shared/settings.js';
import { Condition } from '../strategies/pipeline/schema.js';

/** The waits that Standard Webhooks suggests. */
export const RETRY_AFTER = ['5s', '5m', '30m', '2h', '5h', '10h', '14h', '20h', '24h'];

const WebhookSettings = Subscription.extend({
  url: z
    .string()
    .regex(/^(https?:\/\/|\$\{)\S+$/i, 'expected an http or https URL')
    .describe('Where events are posted. It may hold `${secret:NAME}`'),
  secret: Name.optional().describe(
    'The name under `secrets` of the key that signs each request. It is required unless `format` is `slack`',
  ),
  tenants: z.array(Name).optional().describe('The tenants whose runs it reports. Default: all'),
  retry_after: z
    .array(Duration)
    .max(50)
    .default(RETRY_AFTER)
    .describe('The waits between attempts at a delivery'),
}).refine(
  ({ secret, format }) => secret ?? format === 'slack',
  'give `secret`, the name of the secret that signs it',
);

const Receiving = z.strictObject({
  secret: Name.describe(
    'The name under `secrets` of the key that the sender signs with. API processes need its value',
  ),
  scheme: z
    .enum(['standard', 'github'])
    .default('standard')
    .describe('How requests are signed: as Standard Webhooks, or with GitHub’s `X-Hub-Signature-256`'),
  tenant: Name.default(DEFAULT_TENANT).describe('The tenant that the trigger acts for'),
  when: Condition.optional().describe(
    'A condition on the request’s body, such as `{ body.action: opened }`. A request that does not meet it does nothing',
  ),
});

const StartsRun = Receiving.extend({
  agent: z
    .string('give `agent`, to start a run, or `signal`, to send one')
    .pipe(Name)
    .describe('The agent that each request starts a run of'),
  input: z
    .string()
    .min(1)
    .default('${body}')
    .describe('The task. It may refer to the request’s body, as in `${body.issue.title}`'),
  context: JsonObject.default({}).describe('The run’s context. Its values may refer to the body too'),
  budget: BudgetChange.optional().describe('Limits that replace the agent’s, with the same keys'),
});

const SendsSignal = Receiving.extend({
  signal: SignalName.describe('The name of the signal that each request sends'),
  key: z
    .string()
    .min(1)
    .optional()
    .describe('The signal’s key. It may refer to the request’s body, as in `${body.id}`'),
  data: z.unknown().default('${body}').describe('The signal’s data. It may refer to the body too'),
});

export const TriggerSettings = writtenAs(
  z.union([StartsRun.meta({ title: 'starts a run' }), SendsSignal.meta({ title: 'sends a signal' })]),
  z.unknown().transform((given, context) => {
    // A union would report the faults of both kinds.
    const parsed = (isJsonObject(given) && 'signal' in given ? SendsSignal : StartsRun).safeParse(given);
    for (const issue of parsed.error?.issues ?? []) context.addIssue({ ...issue, continue: false });
    return parsed.data ?? z.NEVER;
  }),
).refine(({ when = {}, ...trigger }) => {
  const templates = 'signal' in trigger ? [trigger.key, trigger.data] : [trigger.input, trigger.context];
  const references = [...placeholdersIn(templates).map(referenceOf), ...Object.keys(when)];
  return references.every((reference) => /^body(\.|$)/.test(reference));
}, 'a reference must start with "body", such as ${body.issue.title}');
export type TriggerSettings = z.infer<typeof TriggerSettings>;

export const webhookSettings = defineSettings(
  {
    webhooks: namedEntries(Name, WebhookSettings).describe(
      'URLs that are told when a run ends or needs attention, by name',
    ),
    triggers: namedEntries(Name, TriggerSettings).describe(
      'Incoming webhooks, by name. A signed `POST /v1/triggers/NAME` starts a run or sends a signal',
    ),
  },
  ({ webhooks, triggers }) => ({ webhooks, triggers }),
);

/** What keeps a webhook from carrying the links that it asks for, if anything does. */
export function whyNoLinks(config: Config, { links_for, events }: z.infer<typeof Subscription>) {
  if (!links_for) return undefined;
  if (!siteSettings.of(config).public_url)
    return 'links need "public_url" in the config: the address at which approvers reach this service';
  return events.includes('approval.requested')
    ? undefined
    : 'links are sent with "approval.requested"; add that to "events"';
}

export function checkWebhooks({ config, isWorker, servesApi, fault, needSecrets }: Loading): void {
  const { webhooks, triggers } = webhookSettings.of(config);
  for (const [name, webhook] of webhooks) {
    const { url, secret, agents = [] } = webhook;
    for (const found of placeholdersIn(url))
      fault(
        `webhooks.${name}.url`,
        found.kind === 'context'
          ? 'a webhook has no context'
          : badPlaceholder(config, found, { takesVariables: true }),
      );
    fault(`webhooks.${name}.links_for`, whyNoLinks(config, webhook));
    fault(`webhooks.${name}.secret`, unknownSecret(config, secret));
    for (const agent of agents) fault(`webhooks.${name}.agents`, unknownAgent(config, agent));
    if (isWorker) needSecrets([secret ?? [], secretsIn(url)].flat());
  }
  for (const [name, trigger] of triggers) {
    const { secret } = trigger;
    fault(`triggers.${name}.secret`, unknownSecret(config, secret));
    if ('agent' in trigger) fault(`triggers.${name}.agent`, unknownAgent(config, trigger.agent));
    if (servesApi) needSecrets([secret]);
  }
}
