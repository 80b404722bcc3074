import { expect, test } from '@jest/globals';
import { useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { type Outside, configFor } from '../../support/outside.js';

const defer = useCleanup();
const env = { MODEL_KEY: 'a-model-key', TOKEN: 'xoxb-a-token', SIGNING: 'a-signing-secret' };

const valid = () => ({
  ...configFor({ url: 'http://127.0.0.1:9' } as Outside),
  public_url: 'https://perdure.example.com',
  secrets: { token: { env: 'TOKEN' }, signing: { env: 'SIGNING' } },
  slack: {
    bot_token: 'token',
    signing_secret: 'signing',
    channels: { billing: { id: 'C0123ABCD', users: { U0456EFGH: 'finance' } } },
  },
  webhooks: { mailer: { url: 'https://ops.example.com', secret: 'signing', links_for: ['finance'] } },
});

test.each<[string, (config: any) => unknown, RegExp]>([
  ['Slack and no public_url', (c) => delete c.public_url, /slack: it needs "public_url"/],
  ['an unknown secret', (c) => (c.slack.bot_token = 'tokn'), /slack\.bot_token: no secret named "tokn"/],
  ['no signing secret', (c) => delete c.slack.signing_secret, /slack\.signing_secret: .*(required|secrets)/],
  ['no channel', (c) => (c.slack.channels = null), /slack\.channels: list at least one/],
  [
    'a channel’s name for its id',
    (c) => (c.slack.channels.billing.id = '#billing'),
    /billing\.id: expected the channel’s id/,
  ],
  ['no users', (c) => delete c.slack.channels.billing.users, /billing\.users: map at least one/],
  [
    'a handle for a member id',
    (c) => (c.slack.channels.billing.users = { '@sam': 'finance' }),
    /users\.@sam: expected a member id/,
  ],
  [
    'an unknown agent',
    (c) => (c.slack.channels.billing.agents = ['clerck']),
    /billing\.agents: no agent named "clerck"/,
  ],
  ['links and no public_url', (c) => delete c.public_url, /mailer\.links_for: links need "public_url"/],
  [
    'links and no approvals',
    (c) => (c.webhooks.mailer.events = ['run.failed']),
    /mailer\.links_for: .*add that to "events"/,
  ],
])('a config with %s names the key and the cure', async (_name, spoil, message) => {
  const config = valid();
  spoil(config);
  await expect(load(defer, config, { env })).rejects.toThrow(message);
});

test('a token in the place of a secret’s name is refused, and is not repeated', async () => {
  const config = valid();
  config.slack.bot_token = 'xoxb-1234-abcd';
  const message = await load(defer, config, { env }).catch(String);
  expect(message).toMatch(
    /slack\.bot_token: expected the name of an entry under "secrets", and not its value/,
  );
  expect(message).not.toContain('1234');
});

test('an API process needs the signing secret, and no bot token', async () => {
  const api = { needsCredentials: false, servesApi: true };
  await expect(load(defer, valid(), { ...api, env: { SIGNING: env.SIGNING } })).resolves.toBeDefined();
  await expect(load(defer, valid(), { ...api, env: { TOKEN: env.TOKEN } })).rejects.toThrow(
    /SIGNING is not set/,
  );
});
