import { describe, expect, test } from '@jest/globals';
import { validate } from '@readme/openapi-parser';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, MODEL_KEY, useService } from '../support/service.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  config.agents.oneshot = { ...config.agents.clerk, strategy: 'single' };
  config.agents.narrow = { ...config.agents.free, max_parallel_calls: 2 };
});

const SSE = { accept: 'text/event-stream' };
const eventsIn = (stream: string) =>
  [...stream.matchAll(/^data: (.*)$/gm)].map((match) => JSON.parse(match[1]!));

describe('a run', () => {
  test('goes from its task to its answer, and shows its steps, events and cost', async () => {
    const task = outside.task({ text: 'Let me look.', ...use('look', { n: 1 }) }, answer('It is one.'));
    const run = await service.post('/v1/runs?wait=60', {
      agent: 'clerk',
      input: task.input,
      instructions: 'Be brief.',
    });

    expect(run).toMatchObject({
      status: 'completed',
      output: 'It is one.',
      error: null,
      usage: { model_calls: 2, estimated: false },
    });
    expect(run.usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
    expect(task.last.body.messages[0]).toEqual({ role: 'system', content: 'Keep the books.\n\nBe brief.' });
    expect(task.last.headers.authorization).toBe(`Bearer ${MODEL_KEY}`);
    expect(await service.steps(run)).toMatchObject([
      {
        step: 1,
        kind: 'model',
        name: 'small',
        status: 'completed',
        messages: [task.input],
        text: 'Let me look.',
      },
      {
        step: 2,
        kind: 'tool',
        name: 'look',
        status: 'completed',
        arguments: { n: 1 },
        result: 'look did {"n":1}',
      },
      { step: 3, kind: 'model', status: 'completed', text: 'It is one.' },
    ]);
    const events = await service.events(run);
    expect(events.map(({ id }) => id)).toEqual(events.map((_, index) => index + 1));
    expect(events.map(({ type }) => type).filter((type) => type !== 'model.delta')).toEqual([
      'run.started',
      'model.started',
      'model.completed',
      'tool.started',
      'tool.completed',
      'model.started',
      'model.completed',
      'run.completed',
    ]);
    const deltas = events.filter(({ type, data }) => type === 'model.delta' && data.step === 3);
    expect(deltas.map(({ data }) => data.text).join('')).toBe('It is one.');
  });

  test('makes a turn’s calls side by side, up to its limit, and keeps their order', async () => {
    const gates = [0, 1, 2, 3].map(() => latch());
    let active = 0;
    let mostActive = 0;
    outside.tools.look = async ({ args }) => {
      mostActive = Math.max(mostActive, ++active);
      await gates[args.n]!.opened;
      active -= 1;
      return `result ${args.n}`;
    };
    const task = outside.task({ calls: [0, 1, 2, 3].map((n) => ['look', { n }]) }, answer('ok'));
    const run = await service.submit(task, { agent: 'narrow' });
    // The first call ends last.
    for (const [hits, n] of [
      [2, 1],
      [3, 2],
      [4, 3],
      [4, 0],
    ] as const) {
      await until(`${hits} calls`, () => outside.hits.length === hits);
      gates[n]!.open();
    }
    await service.reach(run, 'completed');
    expect(mostActive).toBe(2);
    expect(task.last.results).toEqual(['result 0', 'result 1', 'result 2', 'result 3']);
  });

  test('gives the model an error for each call that cannot be made, and goes on', async () => {
    const task = outside.task(
      {
        calls: [
          ['nope', {}],
          ['look', { n: 'one' }],
          ['look', '{"n":'],
          ['look', '[1]'],
          ['pay', {}],
        ],
      },
      answer('ok'),
    );
    await service.complete(task, { tools: ['look'] });
    expect(outside.hits).toEqual([]);
    expect(task.last.body.tools.map((tool: any) => tool.function.name)).toEqual(['look']);
    expect(task.last.results).toEqual([
      expect.stringMatching(/no tool named "nope" \(known: look\)/),
      expect.stringMatching(/n: must be number/),
      expect.stringMatching(/not valid JSON/),
      expect.stringMatching(/must be a JSON object/),
      expect.stringMatching(/no tool named "pay"/),
    ]);
  });

  test('of the strategy `single` makes one call and offers no tools', async () => {
    const task = outside.task(answer('just this'));
    expect((await service.complete(task, { agent: 'oneshot' })).output).toBe('just this');
    expect(task.requests.map(({ body }) => body.tools)).toEqual([undefined]);
    const stray = await service.submit(outside.task(use('look')), { agent: 'oneshot' });
    expect((await service.reach(stray, 'failed')).error.code).toBe('no_answer');
    expect(outside.hits).toEqual([]);
  });

  test('that fails has a stable code and the provider’s own words, less its key', async () => {
    const task = outside.task({ error: { status: 401, message: `Incorrect API key: ${MODEL_KEY}` } });
    const run = await service.reach(await service.submit(task), 'failed');
    expect(run.error).toEqual({
      code: 'provider_auth',
      message: '401 Incorrect API key: [redacted] (Check MODEL_KEY.)',
    });
    expect(run.usage).toMatchObject({ cost_usd: 0, model_calls: 0 });
    expect((await service.events(run)).at(-1)).toMatchObject({
      type: 'run.failed',
      data: { error: run.error },
    });
    expect(service.stderr).not.toContain(MODEL_KEY);
  });

  test('never passes off half an answer or a refusal as its output', async () => {
    const cut = { text: 'half', finish: 'length' };
    const recovers = outside.task(cut, answer('whole'));
    expect((await service.complete(recovers)).output).toBe('whole');
    expect(recovers.last.userTexts[1]).toMatch(/cut off/);

    const rambles = outside.task(cut);
    expect((await service.reach(await service.submit(rambles), 'failed')).error.code).toBe(
      'output_truncated',
    );
    expect(rambles.requests).toHaveLength(3);
    const filtered = outside.task({ finish: 'content_filter' });
    expect((await service.reach(await service.submit(filtered), 'failed')).error.code).toBe('model_refused');
  });

  test('that has ended refuses a cancel or a top-up', async () => {
    const run = await service.complete(outside.task(answer('ok')));
    for (const action of ['cancel', 'budget']) {
      const { status, json } = await service.request('POST', `/v1/runs/${run.id}/${action}`, { max_usd: 9 });
      expect([status, json.code]).toEqual([409, 'run_ended']);
    }
  });
});

describe('an event stream', () => {
  test('follows a live run, resumes after the last event seen, and ends with the run', async () => {
    const run = await service.submit(outside.task(use('pay'), answer('line one\n\ndata: forged')));
    const live = service.get(`/v1/runs/${run.id}/events`, SSE);
    const [approval] = await service.pending(run);
    const resumed = service.get(`/v1/runs/${run.id}/events`, { ...SSE, 'last-event-id': '3' });
    await service.decide(approval, { decision: 'approve' });

    const streamed = eventsIn(await live);
    expect(streamed).toEqual(await service.events(run));
    expect(eventsIn(await resumed)).toEqual(streamed.slice(3));
    const past = await service.request('GET', `/v1/runs/${run.id}/events`, undefined, {
      ...SSE,
      'last-event-id': `${streamed.length}`,
    });
    expect(past.status).toBe(204);
  });
});

describe('a request', () => {
  const task = { agent: 'clerk', input: 'x' };

  test.each<[string, unknown, number, string, RegExp]>([
    ['broken JSON', '{"agent":', 400, 'unreadable_request', /JSON/],
    ['bytes that are not UTF-8', Buffer.from([0x22, 0xff, 0x22]), 400, 'unreadable_request', /UTF-8/],
    ['endless nesting', '['.repeat(5000) + ']'.repeat(5000), 400, 'unreadable_request', /nested/],
    ['no body', undefined, 422, 'invalid_request', /agent: required.*input: required/],
    ['null', 'null', 422, 'invalid_request', /expected object/],
    ['a blank task', { ...task, input: ' \n' }, 422, 'invalid_request', /input: must not be blank/],
    [
      'a misspelt key',
      { ...task, budget: { max_uds: 1 } },
      422,
      'invalid_request',
      /budget: unknown key "max_uds" \(did you mean "max_usd"/,
    ],
    ['a negative cap', { ...task, budget: { max_usd: -1 } }, 422, 'invalid_request', /budget\.max_usd/],
    ['an unknown agent', { ...task, agent: 'constructor' }, 422, 'unknown_agent', /known: clerk/],
    [
      'an unknown model',
      { ...task, model: 'smal' },
      422,
      'unknown_model',
      /model: no model named "smal" \(known: small\)/,
    ],
    [
      'a tool that the agent lacks',
      { ...task, tools: ['shell'] },
      422,
      'invalid_request',
      /tools: no tool named "shell"/,
    ],
    ['over 8 MiB', { ...task, input: 'x'.repeat(8 * 1024 * 1024) }, 413, 'request_too_large', /8 MiB/],
  ])('with %s is refused, and told why', async (_name, body, status, code, detail) => {
    const response = await service.request('POST', '/v1/runs', body);
    expect(response.headers.get('content-type')).toMatch(/^application\/problem\+json/);
    expect(response.json).toMatchObject({ status, code, detail: expect.stringMatching(detail) });
    expect(response.status).toBe(status);
  });

  test.each([
    ['/v1/runs?limit=1001', 422],
    ['/v1/runs?status=done', 422],
    ['/v1/runs?cursor=%00', 422],
    ['/v1/runs?agnet=clerk', 422],
    ['/v1/runs/%00', 404],
    ['/v1/runs/%zz', 400],
    [`/v1/runs/run_${'0'.repeat(32)}/events`, 404],
    ['/v1/approvals/nope', 404],
    ['/v2/runs', 404],
  ])('for %s gets %i', async (path, status) => {
    expect(await service.request('GET', path)).toMatchObject({
      status,
      json: { status, code: expect.any(String) },
    });
  });

  test('is read as JSON with a BOM, or when curl calls it a form', async () => {
    const body = `\uFEFF${JSON.stringify({ agent: 'clerk', input: outside.task(answer('read')).input })}`;
    const run = await service.post('/v1/runs?wait=60', body, {
      'content-type': 'application/x-www-form-urlencoded',
    });
    expect(run.output).toBe('read');
  });

  test('with a used Idempotency-Key gets the same run, whatever the order of its keys', async () => {
    const { input, requests } = outside.task(answer('once'));
    const key = { 'idempotency-key': 'order-17' };
    const first = await service.post('/v1/runs?wait=60', { agent: 'clerk', input }, key);
    expect((await service.post('/v1/runs', { input, agent: 'clerk' }, key)).id).toBe(first.id);
    expect((await service.request('POST', '/v1/runs', { agent: 'free', input }, key)).json.code).toBe(
      'idempotency_conflict',
    );
    expect(requests).toHaveLength(1);
  });

  test('lists runs by label, a page at a time', async () => {
    const ids = [];
    for (const team of ['a', 'b', 'a', 'a'])
      ids.push((await service.complete(outside.task(answer('ok')), { metadata: { team } })).id);
    const first = await service.get('/v1/runs?metadata.team=a&limit=2');
    const second = await service.get(`/v1/runs?metadata[team]=a&limit=2&cursor=${first.next_cursor}`);
    expect([...first.data, ...second.data].map(({ id }) => id)).toEqual([ids[3], ids[2], ids[0]]);
    expect(second.next_cursor).toBeNull();
  });
});

test('every route in the OpenAPI document needs a key, unless it is marked public', async () => {
  const document: any = await (await fetch(`${service.url}/openapi.json`)).json();
  const open = [];
  for (const [path, operations] of Object.entries<any>(document.paths)) {
    for (const [method, operation] of Object.entries<any>(operations)) {
      const url = service.url + path.replace(/\{.*?\}/g, '1');
      const statuses = [];
      for (const authorization of ['', `Bearer ${API_KEY}x`, API_KEY]) {
        statuses.push(
          (await fetch(url, { method: method.toUpperCase(), headers: { authorization } })).status,
        );
      }
      // A trigger and Slack want a signature, a link a token, and a callback an outcome.
      const status = operation.security
        ? ({
            '/v1/triggers/{name}': 401,
            '/v1/session/from-link': 422,
            '/v1/callbacks/{token}': 422,
            '/v1/slack/interactions': 401,
            '/v1/approval-links/open': 422,
            '/v1/approval-links/decide': 422,
          }[path] ?? 200)
        : 401;
      expect([path, statuses]).toEqual([path, [status, status, status]]);
      if (operation.security) open.push(path);
    }
  }
  expect(open.sort()).toEqual([
    '/healthz',
    '/perdure.schema.json',
    '/readyz',
    '/v1/approval-links/decide',
    '/v1/approval-links/open',
    '/v1/callbacks/{token}',
    '/v1/session/from-link',
    '/v1/slack/interactions',
    '/v1/triggers/{name}',
  ]);
  expect(document.components.schemas.SubmissionDto.required).toEqual(['agent', 'input']);
});

test('the OpenAPI document is valid', async () => {
  const document = await service.get('/openapi.json');
  expect(await validate(document, { resolve: { external: false } })).toMatchObject({
    valid: true,
    warnings: [],
  });
});

test('every route in the OpenAPI document describes its errors', async () => {
  const { paths } = await service.get('/openapi.json');
  const without = Object.entries<object>(paths).flatMap(([path, operations]) =>
    Object.entries(operations).flatMap(([method, { responses }]) =>
      responses.default ? [] : `${method} ${path}`,
    ),
  );
  expect(without).toEqual([]);
});

test('a blank duration is refused, naming its field', async () => {
  const schedule = { cron: '@daily', catch_up: '', run: { agent: 'clerk', input: 'x' } };
  const { status, json } = await service.request('PUT', '/v1/schedules/daily', schedule);
  expect(status).toBe(422);
  expect(json.errors).toEqual([
    { field: 'catch_up', message: expect.stringMatching(/duration with a unit/) },
  ]);
});

test('replies match the OpenAPI document', async () => {
  const document = await service.get('/openapi.json');
  const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(document, 'api');
  const run = await service.submit(outside.task(use('pay'), answer('ok')), { files: { f: 'x' } });
  const [approval] = await service.pending(run);
  await service.decide(approval, { decision: 'approve' });
  await service.reach(run, 'completed');

  const paths = [
    '/readyz',
    '/v1/runs',
    '/v1/runs/{id}',
    '/v1/runs/{id}/steps',
    '/v1/runs/{id}/events',
    '/v1/runs/{id}/files',
    '/v1/runs/{id}/diff',
    '/v1/approvals',
    '/v1/agents',
    '/v1/skills',
    '/v1/system',
  ];
  for (const path of paths) {
    const { $ref } = document.paths[path].get.responses[200].content['application/json'].schema;
    ajv.validate({ $ref: `api${$ref}` }, await service.get(path.replace('{id}', run.id)));
    expect([path, ajv.errors]).toEqual([path, null]);
  }
});
