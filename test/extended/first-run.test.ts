// The README's first real run, with no config. Requests for the providers' own hosts end at a proxy on loopback.
import { spawnSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { RECOMMENDED } from '../../src/platform/models/recommended.js';
import { piped } from '../support/command.js';
import { ForwardProxy } from '../support/forward-proxy.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { assertPortableSchema } from '../support/portable-schema.js';
import { Service } from '../support/service.js';
import { makeIdentity } from '../support/tls-proxy.js';

const outside = useOutside();
const defer = useCleanup();
const HOSTS = ['api.openai.com', 'api.anthropic.com'];
const NO_OPENSSL = spawnSync('openssl', ['version']).error && 'these tests make certificates with OpenSSL';

async function behindProxy(env: Record<string, string>) {
  const service = new Service(defer);
  const authority = makeIdentity(service.dir, 'authority');
  const identity = makeIdentity(service.dir, 'providers', authority, HOSTS);
  const proxy = await new ForwardProxy({ identity }).start(defer);
  for (const host of HOSTS) proxy.map(host, outside.url);
  Object.assign(service.env, env, { HTTPS_PROXY: proxy.host, NODE_EXTRA_CA_CERTS: authority.cert });
  return service;
}

async function firstRun(service: Service) {
  await service.start();
  const task = outside.task(
    use('write_file', { path: 'plan.md', content: 'Rest.' }),
    answer('It is in plan.md.'),
  );
  const { code, stdout } = await piped(service, ['run', task.input, '--max-usd', '0.50']);
  expect(stdout).toContain('It is in plan.md.');
  expect(code).toBe(0);
  const [run] = (await service.get('/v1/runs')).data;
  expect(run.artifacts).toMatchObject([{ path: 'plan.md' }]);
  expect(run.budget.max_usd).toBe(0.5);
  expect(run.usage).toMatchObject({ model_calls: 2, estimated: false, unpriced: false });
  expect(run.usage.cost_usd).toBeGreaterThan(0);
  for (const tool of task.last.body.tools) assertPortableSchema(tool.parameters ?? tool.input_schema);
  return { run, task };
}

describeUnless(NO_OPENSSL, 'a task with a tool call and a cap of $0.50 reaches its answer', () => {
  test('with OPENAI_API_KEY', async () => {
    const { run, task } = await firstRun(await behindProxy({ OPENAI_API_KEY: 'openai-key-0123456789' }));
    expect(run.model).toBe(RECOMMENDED.openai);
    expect(task.last).toMatchObject({ url: '/v1/responses', body: { service_tier: 'default' } });
    expect(task.last.headers).toMatchObject({
      host: 'api.openai.com',
      authorization: 'Bearer openai-key-0123456789',
    });
    expect(outside.refusals).toEqual([]);
  });

  test('with ANTHROPIC_API_KEY', async () => {
    const { run, task } = await firstRun(
      await behindProxy({ ANTHROPIC_API_KEY: 'anthropic-key-0123456789' }),
    );
    expect(run.model).toBe(RECOMMENDED.anthropic);
    expect(task.last).toMatchObject({ url: '/v1/messages', headers: { host: 'api.anthropic.com' } });
  });
});

function behindGateway(): Service {
  const service = new Service(defer);
  Object.assign(service.env, {
    OPENAI_API_KEY: 'openai-key-0123456789',
    OPENAI_BASE_URL: `${outside.url}/v1`,
  });
  return service;
}

test('behind OPENAI_BASE_URL, it moves to Responses after one refusal of tools on Chat Completions', async () => {
  const { task } = await firstRun(behindGateway());
  expect(task.requests.map(({ url }) => url)).toEqual(['/v1/responses', '/v1/responses']);
  expect(outside.refusals).toHaveLength(1);
});

test('the doctor gives the age of the prices and the window, and calls a model only if asked', async () => {
  const service = behindGateway();
  const probe = outside.taskFor('Reply with the word OK.', answer('OK'));
  const { stdout } = await piped(service, ['doctor']);
  expect(stdout).toMatch(/Prices +from \d{4}-\d\d-\d\d, \d+ days? old/);
  expect(stdout).toMatch(/✓ Window +default starts with about [\d,]+ tokens.*a window of [\d,]+/);
  expect(probe.requests).toHaveLength(0);

  const called = await piped(service, ['doctor', '--call-models']);
  expect(called.stdout).toMatch(/✓ Call +openai\/\S+ answered in .*, for \$0\.0/);
  expect(probe.requests).toHaveLength(1);
});

test('the doctor fails a window that is too small for an agent’s first request', async () => {
  const service = behindGateway();
  const models = { tiny: { provider: 'openai', id: 'tiny', context_window: 1000 } };
  service.write(
    'perdure.yaml',
    JSON.stringify({ models, agents: { wordy: { model: 'tiny', instructions: 'word '.repeat(1000) } } }),
  );
  const { code, stdout } = await piped(service, ['doctor']);
  expect(stdout).toMatch(/✗ Window +wordy starts with about 1,\d{3} tokens.*tiny has a window of 1,000/);
  expect(stdout).toMatch(/! Model +agents\.wordy\.model: "tiny" has no known price/);
  expect(code).toBe(1);
});

test('a running service takes up the prices that `models update` saves', async () => {
  const service = await behindGateway().start();
  const submit = () =>
    service.request('POST', '/v1/runs', {
      agent: 'default',
      input: outside.task(answer('ok')).input,
      model: 'openai/gpt-99',
      budget: { max_usd: 1 },
    });
  expect((await submit()).json.code).toBe('model_unpriced');

  const models = [{ match: { equals: 'gpt-99' }, prices: { input_mtok: 1, output_mtok: 2 } }];
  const feed = service.write(
    'feed.json',
    JSON.stringify([{ id: 'openai', api_pattern: 'https://api\\.openai\\.com', models }]),
  );
  expect((await piped(service, ['models', 'update', '--from', feed])).stdout).toContain(
    'Saved the prices of 1 model,',
  );
  await service.logged(/the config was reloaded/);
  expect((await service.reach((await submit()).json, 'completed')).usage.cost_usd).toBeGreaterThan(0);
});
