import { describe, expect, test } from '@jest/globals';
import { Perdure } from '../../src/sdk/client/index.js';
import { useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { bearer, browserOf, inHalves } from '../support/tokens.js';
import { until } from '../support/until.js';

const SHOP = 'https://shop.example';
const outside = useOutside();
const service = useService(outside, ({ config }) => {
  const { clerk } = config.agents;
  config.cors = { origins: [`${SHOP}/`] };
  config.tools.mine = { ...config.tools.look, headers: { 'x-customer': '${context.customer}' } };
  config.agents.personal = { ...clerk, tools: ['mine'] };
  config.agents.boss = { ...clerk, instructions: 'HIDDEN orders', delegates: ['helper'] };
  config.agents.helper = { ...clerk, tools: ['look', 'pay', 'write_file'] };
  config.agents.keeper = {
    model: 'small',
    tools: ['remember', 'recall'],
    memory: { scope: 'agent', auto_recall: 0 },
  };
  config.agents.line = {
    model: 'small',
    strategy: 'pipeline',
    tools: ['look'],
    options: {
      steps: [
        { id: 'find', tool: 'look', arguments: { n: '${context.account}' } },
        { id: 'sum', prompt: 'HIDDEN prompt' },
      ],
    },
  };
  config.agents.chief = { model: 'small', delegates: ['keeper'] };
});

type Browser = Record<string, string>;
const SSE = { accept: 'text/event-stream' };
const submit = (browser: Browser, task: Task, fields: object = {}) =>
  service.post('/v1/runs', { agent: 'clerk', input: task.input, ...fields }, browser);
const statusOf = async (browser: Browser, method: string, path: string, body?: unknown) =>
  (await service.request(method, path, body, browser)).status;
const idsAt = async (browser: Browser, path: string) =>
  (await service.get(path, browser)).data.map(({ id }: any) => id);

async function routes() {
  return Object.entries<any>((await service.get('/openapi.json')).paths).flatMap(([path, operations]) =>
    Object.entries<any>(operations)
      .filter(([, { security }]) => !security)
      .map(([method, operation]) => ({
        method: method.toUpperCase(),
        path,
        isOpen: operation['x-takes-tokens'],
      })),
  );
}

describe('making a token', () => {
  test('the client makes one that lasts an hour, and the audit trail has its terms but not its context', async () => {
    const perdure = new Perdure({ url: service.url, key: API_KEY });
    const before = Date.now();
    const made = await perdure.createToken({ agent: 'clerk', subject: 'ann', context: { plan: 'gold' } });
    expect(Date.parse(made.expires_at)).toBeGreaterThanOrEqual(before + 3_600_000);
    expect(Date.parse(made.expires_at)).toBeLessThanOrEqual(Date.now() + 3_600_000);
    const [entry] = (await service.get('/v1/audit?type=token.created')).data;
    expect(entry.data).toEqual({
      id: expect.stringMatching(/^tok_/),
      agent: 'clerk',
      subject: 'ann',
      approve: [],
      show_tools: false,
      expires_at: made.expires_at,
    });
  });

  test.each([
    [{ agent: 'nobody' }, /nobody/],
    [{ agent: 'personal' }, /context.customer: required/],
    [{ subject: ' ' }, /subject: expected the id of a user/],
    [{ subject: 'a\u0000b' }, /subject: expected the id of a user/],
    [{ expires_in: '8d' }, /expires_in: .*at most 7d/],
    [{ expires_in: 'soon' }, /expires_in: expected a duration/],
  ])('%j is refused', async (terms, message) => {
    const { status, json } = await service.request('POST', '/v1/tokens', {
      agent: 'clerk',
      subject: 'u',
      ...terms,
    });
    expect(status).toBe(422);
    expect(json.detail).toMatch(message);
  });

  test('a key gains no role by way of a token, and a session makes none', async () => {
    const key = bearer((await service.post('/v1/keys', { roles: ['submit'] })).key);
    const session = bearer((await service.post('/v1/session')).token);
    const make = (by: Browser, terms = {}) =>
      statusOf(by, 'POST', '/v1/tokens', { agent: 'clerk', subject: 'u', ...terms });
    expect(await make(key)).toBe(201);
    expect(await make(key, { approve: ['pay'] })).toBe(403);
    expect(await make(key, { show_tools: true })).toBe(403);
    expect(await make(session)).toBe(403);
  });
});

describe('the routes', () => {
  test('a token is refused on every route but these', async () => {
    const browser = await browserOf(service, { approve: ['pay'], show_tools: true });
    const all = await routes();
    const closed = all.filter(({ isOpen }) => !isOpen);
    expect(closed.length).toBeGreaterThan(50);
    for (const { method, path } of [
      ...closed,
      { method: 'POST', path: '/mcp' },
      { method: 'POST', path: '/a2a' },
    ]) {
      const status = await statusOf(browser, method, path.replace(/\{.*?\}/g, '1'));
      expect([method, path, status]).toEqual([method, path, 403]);
    }
    expect(all.flatMap(({ method, path, isOpen }) => (isOpen ? `${method} ${path}` : [])).sort()).toEqual([
      'GET /v1/agents/{name}/ai-sdk/{chat}/messages',
      'GET /v1/agents/{name}/ai-sdk/{chat}/stream',
      'GET /v1/approvals',
      'GET /v1/approvals/{id}',
      'GET /v1/runs',
      'GET /v1/runs/{id}',
      'GET /v1/runs/{id}/archive',
      'GET /v1/runs/{id}/artifacts',
      'GET /v1/runs/{id}/diff',
      'GET /v1/runs/{id}/events',
      'GET /v1/runs/{id}/files',
      'GET /v1/runs/{id}/files/{path}',
      'GET /v1/runs/{id}/messages',
      'GET /v1/runs/{id}/steps',
      'GET /v1/runs/{id}/steps/{step}/result',
      'GET /v1/threads',
      'GET /v1/threads/{id}',
      'GET /v1/threads/{id}/messages',
      'POST /v1/agents/{name}/ag-ui',
      'POST /v1/agents/{name}/ai-sdk',
      'POST /v1/approvals/{id}',
      'POST /v1/runs',
      'POST /v1/runs/{id}/cancel',
      'POST /v1/runs/{id}/feedback',
      'POST /v1/runs/{id}/messages',
    ]);
  });

  test('no route shows a run to another subject, or to the same name under another agent or tenant', async () => {
    const terms = { subject: 'owner', approve: ['pay'], show_tools: true };
    const owner = await browserOf(service, terms);
    const otherTenant = bearer((await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] })).key);
    const strangers = [
      await browserOf(service, { ...terms, subject: 'stranger' }),
      await browserOf(service, { ...terms, agent: 'free' }),
      await browserOf(service, terms, otherTenant),
    ];
    const run = await submit(owner, outside.task(use('look'), use('pay')), { files: { f: 'x' } });
    const [approval] = await service.pending(run);
    const ids: Record<string, string> = { runs: run.id, threads: run.thread_id, approvals: approval.id };

    for (const route of (await routes()).filter(({ isOpen, path }) => isOpen && path.includes('{id}'))) {
      const path = route.path
        .replace(/(\w+)\/\{id\}/, (_, kind) => `${kind}/${ids[kind]}`)
        .replace('{step}', '2')
        .replace('{path}', 'f');
      for (const stranger of strangers)
        expect([path, await statusOf(stranger, route.method, path)]).toEqual([path, 404]);
      if (route.method === 'GET') expect([path, await statusOf(owner, 'GET', path)]).toEqual([path, 200]);
    }
    for (const [kind, id] of Object.entries(ids)) {
      expect(await idsAt(owner, `/v1/${kind}`)).toEqual([id]);
      for (const stranger of strangers) expect(await idsAt(stranger, `/v1/${kind}`)).toEqual([]);
    }
    expect(await idsAt({}, '/v1/runs?subject=owner')).toEqual([run.id]);
    expect(await statusOf(owner, 'GET', '/v1/runs?metadata.tier=gold')).toBe(403);
  });

  test('only a listed origin may read replies, refusals and streams', async () => {
    const browser = await browserOf(service);
    const run = await submit(browser, outside.task(answer('ok')));
    const allowed = async (method: string, path: string, headers: object) =>
      (await service.request(method, path, undefined, { ...headers })).headers.get(
        'access-control-allow-origin',
      );
    for (const [origin, expected] of [
      [SHOP, SHOP],
      ['https://other.example', null],
    ]) {
      const preflight = { origin, authorization: '', 'access-control-request-method': 'POST' };
      expect(await allowed('OPTIONS', '/v1/runs', preflight)).toBe(expected);
      expect(await allowed('GET', '/v1/runs', { origin, ...bearer('wrong') })).toBe(expected);
      expect(await allowed('GET', `/v1/runs/${run.id}/events`, { origin, ...browser, ...SSE })).toBe(
        expected,
      );
    }
  });
});

describe('a token', () => {
  test('submits a form with files, and its tools get the token’s context', async () => {
    const browser = await browserOf(service, { agent: 'personal', context: { customer: 'cus-17' } });
    const form = new FormData();
    form.set('agent', 'personal');
    form.set('input', outside.task(use('mine'), answer('ok')).input);
    form.set('files', new Blob(['receipt']), 'receipt.txt');
    const run = await service.post('/v1/runs?wait=60', form, browser);
    expect(run.output).toBe('ok');
    expect(outside.hits[0]!.headers['x-customer']).toBe('cus-17');
    expect(await service.get(`/v1/runs/${run.id}/files/receipt.txt`, browser)).toBe('receipt');
  });

  test('steers and cancels its run, and the audit trail names its subject', async () => {
    const browser = await browserOf(service, { subject: 'steering' });
    const run = await submit(browser, outside.task(use('pay')));
    await service.pending(run);
    expect(await statusOf(browser, 'POST', `/v1/runs/${run.id}/messages`, { input: 'Hurry' })).toBe(202);
    expect(await service.post(`/v1/runs/${run.id}/cancel`, {}, browser)).not.toHaveProperty('budget');
    await service.reach(run, 'cancelled');
    const [entry] = (await service.get(`/v1/audit?type=run.cancelled&run_id=${run.id}`)).data;
    expect(entry.data).toEqual({ subject: 'steering', token_id: expect.stringMatching(/^tok_/) });
  });

  test('sees nothing of instructions, context or tools’ data, in its run or in a sub-agent', async () => {
    const terms = {
      agent: 'boss',
      subject: 'watching',
      context: { customer: 'HIDDEN customer' },
      approve: ['pay'],
    };
    const browser = await browserOf(service, terms);
    outside.tools.look = outside.tools.pay = () => 'HIDDEN result';
    outside.taskFor(
      'HIDDEN task',
      { text: 'HIDDEN thought', ...use('look', { n: 1234567.5 }) },
      use('pay', { n: 1234567.5 }),
      answer('HIDDEN report'),
    );
    const task = outside.task(use('delegate', { task: 'HIDDEN task' }), answer('All done'));
    const run = await submit(browser, task, { agent: 'boss' });
    const [approval] = await service.pending(run);
    const seen = [
      await service.get('/v1/approvals', browser),
      await service.get(`/v1/runs/${run.id}`, browser),
      await service.post(`/v1/approvals/${approval.id}`, { decision: 'approve' }, browser),
    ];
    await service.reach(run, 'completed');

    const child = approval.run_id;
    const paths = [run.id, child]
      .flatMap((id) => ['', '/steps', '/events'].map((part) => `/v1/runs/${id}${part}`))
      .concat(`/v1/runs?parent_run_id=${run.id}`, `/v1/approvals/${approval.id}`);
    const readAll = async (headers: Browser) => [
      ...(await Promise.all(paths.map((path) => service.get(path, headers)))),
      await service.get(`/v1/runs/${run.id}/events`, { ...headers, ...SSE }),
      await service.get(`/v1/runs/${child}/events`, { ...headers, ...SSE }),
    ];
    // A key finds hidden text in each of these replies, but for the run itself.
    for (const reply of (await readAll({})).slice(1))
      expect(JSON.stringify(reply)).toMatch(/HIDDEN|1234567\.5/);
    seen.push(
      ...(await readAll(browser)),
      await service.get(`/v1/threads/${run.thread_id}/messages`, browser),
    );
    expect(JSON.stringify(seen)).not.toMatch(/HIDDEN|1234567\.5|signal_token|cost_usd|small/);
    expect(seen.at(-3)).toMatch(/model\.delta[^]*All done/);
    for (const path of [
      `${child}/messages`,
      `${child}/files`,
      `${child}/steps/2/result`,
      `${run.id}/diff`,
      `${run.id}/files?step=1`,
    ])
      expect([path, await statusOf(browser, 'GET', `/v1/runs/${path}`)]).toEqual([path, 403]);
    expect(await statusOf(browser, 'POST', `/v1/runs/${child}/cancel`)).toBe(403);

    const shown = JSON.stringify(await readAll(await browserOf(service, { ...terms, show_tools: true })));
    for (const text of ['1234567.5', 'HIDDEN result', 'HIDDEN report']) expect(shown).toContain(text);
    expect(shown).not.toMatch(/HIDDEN (orders|customer)/);
  });

  test('sees neither a pipeline’s prompts nor the context in its calls, even with show_tools', async () => {
    const browser = await browserOf(service, {
      agent: 'line',
      context: { account: 1234567.5 },
      show_tools: true,
    });
    outside.tools.look = () => 'found';
    outside.taskFor('HIDDEN prompt', answer('Summed up'));
    const messages = [{ id: 'm', role: 'user', parts: [{ type: 'text', text: 'Go' }] }];
    const { text, headers } = await service.request(
      'POST',
      '/v1/agents/line/ai-sdk',
      { id: 'c', messages },
      browser,
    );
    const id = headers.get('x-perdure-run-id')!;
    const perdure = new Perdure({ url: service.url, key: browser.authorization.slice('Bearer '.length) });
    expect(await perdure.wait(id)).toMatchObject({ output: 'Summed up' });
    expect(outside.hits[0]!.args).toEqual({ n: 1234567.5 });
    expect(text).toMatch(/found[^]*text-delta.*Summed up/);
    const paths = [`/v1/runs/${id}/steps`, `/v1/runs/${id}/events`, `/v1/runs?parent_run_id=${id}`];
    const seen = await Promise.all(paths.map((path) => service.get(path, browser)));
    expect(JSON.stringify([text, seen])).not.toMatch(/HIDDEN|1234567\.5/);
  });

  test('is not told the provider’s words when its run fails', async () => {
    const browser = await browserOf(service);
    const run = await submit(browser, outside.task({ error: { status: 401, message: 'HIDDEN account' } }));
    await service.reach(run, 'failed');
    const { error } = await service.get(`/v1/runs/${run.id}`, browser);
    expect(error).toEqual({ code: 'provider_auth', message: 'The run failed.' });
    expect(await service.get(`/v1/runs/${run.id}/events`, { ...browser, ...SSE })).not.toContain('HIDDEN');
  });

  test('ends with its key, and so does a stream that it has open', async () => {
    const key = await service.post('/v1/keys', { roles: ['submit'] });
    const browser = await browserOf(service, {}, bearer(key.key));
    const { reply, finish } = inHalves('Before', ' after');
    const run = await submit(browser, outside.task(reply));
    const stream = await fetch(`${service.url}/v1/runs/${run.id}/events`, {
      headers: { ...browser, ...SSE },
    });
    await service.request('DELETE', `/v1/keys/${key.id}`);
    finish();
    expect(await stream.text()).not.toContain('after');
    expect(await statusOf(browser, 'GET', '/v1/runs')).toBe(401);
  });

  test('ends at its time', async () => {
    const { token, expires_at } = await service.post('/v1/tokens', {
      agent: 'clerk',
      subject: 'u',
      expires_in: '1ms',
    });
    await until('its time', () => Date.now() > Date.parse(expires_at));
    expect(await statusOf(bearer(token), 'GET', '/v1/runs')).toBe(401);
  });

  test('has notes of its own in a sub-agent too', async () => {
    const [ann, bob] = [
      await browserOf(service, { agent: 'chief' }),
      await browserOf(service, { agent: 'chief' }),
    ];
    async function delegated(browser: Browser, call: ReturnType<typeof use>) {
      const inner = outside.task(call, answer('ok'));
      const task = outside.task(use('delegate', { task: inner.input }), answer('ok'));
      await service.reach(await submit(browser, task, { agent: 'chief' }), 'completed');
      return inner.last.results[0];
    }
    await delegated(ann, use('remember', { text: 'The locker code is 4711.' }));
    expect(await delegated(ann, use('recall', { query: 'locker' }))).toContain('4711');
    expect(await delegated(bob, use('recall', { query: 'locker' }))).toMatch(/^Nothing in memory/);
  });
});
