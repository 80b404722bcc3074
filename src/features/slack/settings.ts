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
  id: z
    .string(CHANNEL_ID)
    .regex(/^[CGD][A-Z0-9]{2,}$/, CHANNEL_ID)
    .describe('The channel’s id, such as `C0123ABCD`, and not its name'),
  tenant: Name.default(DEFAULT_TENANT).describe(
    'The tenant whose approvals the channel gets, and whose keys `users` names',
  ),
  agents: z.array(Name).optional().describe('The agents whose approvals the channel gets. Default: all'),
  users: namedEntries(z.string(), Name).describe(
    'For each Slack member id, the name of the API key that this person decides as. List at least one',
  ),
});
export type Channel = z.infer<typeof Channel>;

const Slack = z.strictObject({
  bot_token: SecretName.describe(
    'The name under `secrets` of the Slack app’s bot token. Workers need its value',
  ),
  signing_secret: SecretName.describe(
    'The name under `secrets` of the Slack app’s signing secret. API processes need its value',
  ),
  api_url: WebAddress.default('https://slack.com/api').describe('The address of Slack’s API'),
  channels: namedEntries(Name, Channel).describe(
    'The channels that approvals are posted to, under names of your own. List at least one',
  ),
});
export type Slack = z.infer<typeof Slack>;

export const slackSettings = defineSettings(
  {
    slack: Slack.nullish().describe(
      'Posts approvals to Slack, with buttons that decide them. It needs `public_url`',
    ),
  },
  ({ slack }) => slack ?? undefined,
);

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
