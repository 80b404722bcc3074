import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Perdure, PerdureError, type RunEvent } from '../../dist/src/sdk/client/index.js';
import { createApp, defineTool } from '../../dist/src/sdk/index.js';
import {
  type TestService,
  call,
  fail,
  say,
  startTestService,
  together,
} from '../../dist/src/testing/index.js';
import { useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { configFor } from '../support/outside.js';

const outside = useOutside();
let service: TestService;

beforeAll(async () => {
  const { tools } = configFor(outside);
  // A hosted model with no key: the script must stand in for it.
  const model = 'anthropic/claude-sonnet-4-5';
  const coder = (cli: string) => ({ model, strategy: 'cli', options: { cli }, tools: ['shell', 'pay'] });
  const agents = {
    clerk: { model, instructions: 'Keep the books.', tools: ['look', 'pay'] },
    waiter: { model, tools: ['sleep', 'build'] },
    claude: coder('claude'),
    codex: coder('codex'),
  };
  tools.build = { type: 'wait', description: 'Wait for a build', signal: 'built' };
  service = await startTestService({ config: { tools, agents } });
});
afterAll(() => service.stop());

const run = (input: string, agent = 'clerk') => service.run({ agent, input });

describe('the test service', () => {
  test('returns a run that waits for a signal, and again once that has been taken', async () => {
    service.model.script(call('build'), ({ results }) => say(results.join()));
    const waiting = await run('Build', 'waiter');
    expect(waiting.waiting_for).toEqual(['signal']);
    expect((await service.signal(waiting, { name: 'built', data: 'green' })).output).toContain('green');
  });

  test('can be told to sit through a sleep', async () => {
    service.model.script(call('sleep', { seconds: 1 }), say('Up'));
    expect((await service.settle(await run('Nap', 'waiter'), { through: ['time'] })).output).toBe('Up');
  });

  test('runs a config’s own agent and tools against the script, at its model’s price', async () => {
    service.model.script(
      fail(500),
      ({ instructions, tools }) => {
        expect([instructions.startsWith('Keep the books.'), tools]).toEqual([
          true,
          expect.arrayContaining(['look', 'pay']),
        ]);
        return together(say('On it.'), call('look', { n: 1 }), call('pay', { n: 100 }));
      },
      ({ results }) => say(results.join(' | ')),
    );
    const waiting = await run('Pay');
    expect(waiting.waiting_for).toEqual(['approval']);
    const done = await service.decide(waiting, { decision: 'approve', arguments: { n: 40 } });
    expect([done.output, done.usage.cost_usd > 0]).toEqual([
      expect.stringMatching(/^look did {"n":1} \| .*pay did {"n":40}/s),
      true,
    ]);
    service.model.assertDone();
  });

  test('is strict: a missing step, a failed assertion and an unused step each throw', async () => {
    await expect(run('Hello there')).rejects.toThrow(
      /no step for request \d+, which ends with "Hello there"/,
    );
    service.model.script(() => Promise.reject(new Error('my own assertion')));
    await expect(run('Hello')).rejects.toThrow('my own assertion');
    service.model.scriptFor('never said', say('unused'));
    expect(() => service.model.assertDone()).toThrow(/never asked.*1 for "never said"/);
  });

  testWithSandbox.each([
    ['claude', call('Bash', { command: 'echo hi > out.txt' })],
    ['codex', call('exec_command', { cmd: 'echo hi > out.txt' })],
  ])('stands in for %s, whose calls are gated and journalled', async (agent, shell) => {
    service.model.script(
      shell,
      ({ tools }) =>
        call(
          tools.find((name) => name.endsWith('pay'))!,
          { n: 2 },
        ),
      say('Built.'),
    );
    const done = await service.decide(await run('Build', agent), { decision: 'approve' });
    expect([
      done.output,
      await (await service.client.file(done.id, 'out.txt')).text(),
      outside.hits.length,
    ]).toEqual(['Built.', 'hi\n', 1]);
    service.model.assertDone();
  });
});

describe('the test service, given an app', () => {
  const refunds: unknown[] = [];
  const refund = defineTool({ description: 'Refund', run: (args) => void refunds.push(args) });
  const approval = { ask: [{ tool: 'refund', approvers: ['alice'] }] };
  const support = { model: 'anthropic/claude-sonnet-4-5', tools: ['refund'], approval };
  const app = createApp({ agents: { support }, tools: { refund } });

  test('runs it here in place of the config’s, and decides as a named approver', async () => {
    const own = await startTestService({ app, config: { apps: { shop: { path: '/nowhere.ts' } } } });
    own.model.script(call('refund'), say('Done.'), say('Never asked for.'));
    const waiting = await own.run({ agent: 'support', input: 'Refund it' });
    await expect(own.decide(waiting, { decision: 'approve' }, { as: 'bob' })).rejects.toThrow('alice');
    expect((await own.decide(waiting, { decision: 'approve' }, { as: 'alice' })).output).toBe('Done.');
    expect(refunds).toHaveLength(1);
    await expect(own.stop()).rejects.toThrow('never asked');
  });

  test('does not put unused steps in place of a test’s own failure', async () => {
    const own = await startTestService({ app });
    own.model.script(call('refund'), say('Done.'));
    const failing = async () =>
      expect((await own.run({ agent: 'support', input: 'Go' })).status).toBe('completed');
    await expect(failing().finally(() => own.stop())).rejects.toThrow(/waiting/);
  });

  test('says what is wrong with it', async () => {
    const misspelt = createApp({ agents: { support: { model: 'smal' } } });
    await expect(startTestService({ app: misspelt })).rejects.toThrow('no model named "smal"');
  });
});

describe('the client', () => {
  test('yields each event once and in order, across a crash', async () => {
    service.model.script(call('pay', { n: 1 }), say('Paid in full.'));
    const { id } = await service.client.submit({ agent: 'clerk', input: 'Pay' });
    const events: RunEvent[] = [];
    let retries = 0;
    let restarted: Promise<unknown> | undefined;
    for await (const event of service.client.events(id, { onRetry: () => retries++ })) {
      events.push(event);
      if (event.type === 'approval.requested')
        restarted = service.crash().then(() => service.client.decide(event.data.id, { decision: 'approve' }));
    }
    await restarted;
    expect(events.map((event) => event.id)).toEqual(events.map((_, index) => index + 1));
    expect([events.at(-1), retries > 0]).toMatchObject([
      { type: 'run.completed', data: { output: 'Paid in full.' } },
      true,
    ]);
    expect(await service.client.events(id, { after: events.length }).next()).toEqual({
      done: true,
      value: undefined,
    });
  });

  test('throws a refusal with its code, without trying again', async () => {
    await expect(service.client.submit({ agent: 'clerk', input: ' ' })).rejects.toMatchObject({
      status: 422,
      errors: [{ field: 'input' }],
    });
    await expect(service.client.events('run_none').next()).rejects.toBeInstanceOf(PerdureError);
    await expect(new Perdure({ url: service.url, key: 'wrong' }).wait('run_none')).rejects.toMatchObject({
      code: 'unauthorized',
    });
  });

  test('loads nothing of the service', () => {
    const hook = `export const load = (url, context, next) => (process._rawDebug(url), next(url, context))`;
    const program = `(await import('node:module')).register('data:text/javascript,${hook}'); await import('perdure/client')`;
    const loaded = execFileSync(
      'sh',
      ['-c', '"$0" --input-type=module -e "$1" 2>&1', process.execPath, program],
      { encoding: 'utf8' },
    )
      .trim()
      .split('\n');
    expect(
      loaded
        .map((url) => /dist\/src\/\w+\/\w+|node_modules\/[^/]+/.exec(url)?.[0])
        .filter((name, index, all) => all.indexOf(name) === index),
    ).toEqual(['dist/src/sdk/client', 'node_modules/eventsource-parser', 'dist/src/domain/backoff']);
  });
});

describe('a session', () => {
  test('stands for its key, cannot renew itself, and ends with the key or on request', async () => {
    const as = (key: string) => new Perdure({ url: service.url, key });
    const start = async (key: string, route = '/v1/session') =>
      (await as(key).request<any>('POST', route)).token;
    const made = await service.client.request<any>('POST', '/v1/keys', {
      body: { name: 'reader', roles: ['read'] },
    });
    const [first, second, link] = [
      await start(made.key),
      await start(made.key),
      await start(made.key, '/v1/session/links'),
    ];
    expect(await as(first).identity()).toEqual({ tenant: 'default', key: 'reader', roles: ['read'] });
    await expect(as(first).submit({ agent: 'clerk', input: 'x' })).rejects.toMatchObject({ status: 403 });
    await expect(start(first)).rejects.toMatchObject({ status: 403 });
    await expect(as(link).identity()).rejects.toMatchObject({ status: 401 });

    const redeem = () => as('').request('POST', '/v1/session/from-link', { body: { token: link } });
    expect((await Promise.allSettled([redeem(), redeem()])).map(({ status }) => status).sort()).toEqual([
      'fulfilled',
      'rejected',
    ]);
    await as(first).request('DELETE', '/v1/session');
    await expect(as(first).identity()).rejects.toMatchObject({ status: 401 });
    await as(second).identity();
    await service.client.request('DELETE', `/v1/keys/${made.id}`);
    await expect(as(second).identity()).rejects.toMatchObject({ status: 401 });
  });
});
