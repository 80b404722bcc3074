import { z } from 'zod';
import { Name, WebAddress } from '../../domain/scalars.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { unknownAgent, unknownSecret } from '../shared/faults.js';
import { type Loading, defineSettings, namedEntries, siteSettings } from '../shared/settings.js';

const CHANNEL_ID =
  'expected the channel’s id, such as C0123ABCD, which is at the foot of its details in Slack';
const USER_ID = /^[UW][A-Z0-9]{2,}$/;

// The two messages do not repeat the value, which may be the credential itself.
const SecretName = z
  .string('give the name of an entry under "secrets"')
  .refine(
    (name) => Name.safeParse(name).success && !/^(xox[a-z]-|[0-9a-f]{32}$)/.test(name),
    'expected the name of an entry under "secrets", and not its value',
  );

const Channel = z.strictObject({
  id: z.string(CHANNEL_ID).regex(/^[CGD][A-Z0-9]{2,}$/, CHANNEL_ID),
  /** Whose approvals it gets, and whose keys `users` names. */
  tenant: Name.default(DEFAULT_TENANT),
  /** Default: every agent's. */
  agents: z.array(Name).optional(),
  /** The name of the key that each Slack user stands for. */
  users: namedEntries(z.string(), Name),
});
export type Channel = z.infer<typeof Channel>;

const Slack = z.strictObject({
  bot_token: SecretName,
  signing_secret: SecretName,
  api_url: WebAddress.default('https://slack.com/api'),
  channels: namedEntries(Name, Channel),
});
export type Slack = z.infer<typeof Slack>;

export const slackSettings = defineSettings({ slack: Slack.nullish() }, ({ slack }) => slack ?? undefined);

export function checkSlack({ config, isWorker, servesApi, fault, needSecrets }: Loading): void {
  const slack = slackSettings.of(config);
  if (!slack) return;
  const { bot_token, signing_secret, channels } = slack;
  fault(
    'slack',
    !siteSettings.of(config).public_url &&
      'it needs "public_url": the address at which Slack and approvers reach this service',
  );
  fault('slack.bot_token', unknownSecret(config, bot_token));
  fault('slack.signing_secret', unknownSecret(config, signing_secret));
  fault('slack.channels', channels.size === 0 && 'list at least one channel');
  for (const [name, { agents = [], users }] of channels) {
    const at = `slack.channels.${name}`;
    for (const agent of agents) fault(`${at}.agents`, unknownAgent(config, agent));
    fault(
      `${at}.users`,
      users.size === 0 && 'map at least one Slack user to a key, as in { U0123ABCD: finance }',
    );
    for (const user of users.keys())
      fault(
        `${at}.users.${user}`,
        !USER_ID.test(user) &&
          'expected a member id, such as U0123ABCD; Slack has "Copy member ID" in a profile',
      );
  }
  if (isWorker) needSecrets([bot_token]);
  if (servesApi) needSecrets([signing_secret]);
}
