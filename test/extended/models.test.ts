import { renameSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, (service) => {
  const { config } = service;
  const { small } = config.models;
  service.write('.env', 'SPARE_KEY=first-spare-key');
  config.providers.spare = { ...config.providers.mock, api_key_env: 'SPARE_KEY' };
  Object.assign(config.models, {
    spare: { ...small, provider: 'spare', id: 'spare-1', price: { input: 20, output: 100 } },
    unpriced: { provider: 'spare', id: 'homemade' },
    native: { ...small, structured_output: 'always' },
  });
  config.models.dear = { ...config.models.spare, id: 'dear-1', price: { input: 1e5, output: 1e5 } };
  config.models.tiny = { ...config.models.spare, context_window: 2000 };
  config.agents.thrifty = { ...config.agents.clerk, fallback: ['dear', 'spare'] };
  config.agents.cramped = { ...config.agents.clerk, fallback: ['tiny'] };
  config.agents.backed = { ...config.agents.clerk, fallback: ['unpriced', 'spare'] };
});

const modelsAsked = (task: { requests: ModelRequest[] }) => task.requests.map(({ body }) => body.model);
const failWith = (error: Reply['error'], otherwise: Reply) => (request: ModelRequest) =>
  request.body.model === 'small-1' ? { error } : otherwise;
const QUOTA = { status: 429, code: 'insufficient_quota' };

describe('a fallback', () => {
  test('takes over at once from a spent quota, stays, and is charged at its own price; one with no price is skipped', async () => {
    const task = outside.task(failWith(QUOTA, use('look')), answer('ok'));
    const run = await service.complete(task, { agent: 'backed' });
    expect(modelsAsked(task)).toEqual(['small-1', 'spare-1', 'spare-1']);
    expect(run.usage.cost_usd).toBeCloseTo(task.billedUsd * 10, 9);
    expect((await service.steps(run)).map(({ name }) => name)).toEqual(['spare', 'look', 'spare']);
  });

  test('with no price is used where there is no cap in dollars', async () => {
    const task = outside.task(failWith(QUOTA, answer('ok')));
    await service.complete(task, { agent: 'backed', budget: { max_usd: null } });
    expect(modelsAsked(task)).toEqual(['small-1', 'homemade']);
  });

  test.each<[string, Reply['error'], number]>([
    ['three failures in a row', { status: 503 }, 3],
    ['a long Retry-After', { status: 429, headers: { 'retry-after': '600' } }, 1],
  ])('takes over after %s', async (_name, error, tries) => {
    const task = outside.task(failWith(error, answer('ok')));
    await service.complete(task, { agent: 'backed' });
    expect(modelsAsked(task)).toEqual([...Array(tries).fill('small-1'), 'spare-1']);
  });

  test('that is itself unusable hands back to a first model that is only down', async () => {
    const task = outside.task(({ body, attempt }) =>
      body.model === 'spare-1'
        ? { error: { status: 401 } }
        : attempt <= 3
          ? { error: { status: 503 } }
          : answer('back'),
    );
    expect((await service.complete(task, { agent: 'backed' })).output).toBe('back');
    expect(modelsAsked(task).slice(3)).toEqual(['spare-1', 'small-1']);
  });

  test('that the budget cannot afford gives way to one that it can', async () => {
    const task = outside.task(({ body }) => (body.model === 'small-1' ? { error: QUOTA } : answer('ok')));
    const { budget } = await service.complete(task, { agent: 'thrifty' });
    expect([modelsAsked(task), budget.max_usd]).toEqual([['small-1', 'spare-1'], 5]);
  });

  test('that is smaller and never answers does not cost the run its context', async () => {
    outside.tools.look = () => 'lorem ipsum '.repeat(1000);
    const isDown = () =>
      task.requests.filter(({ body, turn }) => body.model === 'small-1' && turn === 2).length <= 3;
    const line = ({ body, turn }: ModelRequest): Reply =>
      body.model !== 'small-1'
        ? { error: { status: 401 } }
        : turn < 2
          ? use('look', { n: turn })
          : isDown()
            ? { error: { status: 503 } }
            : answer('ok');
    const task = outside.task(line);
    await service.complete(task, { agent: 'cramped' });
    expect([modelsAsked(task).includes('spare-1'), task.last.results.map(({ length }) => length)]).toEqual([
      true,
      [12_000, 12_000],
    ]);
  });

  test('is not used for a request that was at fault, and cannot help when every quota is spent', async () => {
    for (const [error, code, asked] of [
      [{ status: 400 }, 'provider_rejected', 1],
      [QUOTA, 'provider_quota', 2],
    ] as const) {
      const task = outside.task({ error });
      const run = await service.reach(await service.submit(task, { agent: 'backed' }), 'failed');
      expect([run.error.code, task.requests.length]).toEqual([code, asked]);
    }
  });
});

describe('structured output', () => {
  const output_schema = { type: 'object', properties: { total: { type: 'number' } }, required: ['total'] };

  test.each([
    '{"total":3}',
    '```json\n{"total":3}\n```',
    'As in [1], with a "}": {"total": 3, "note": "}"} is it.',
    '{"total":"no"} or rather {"total":3}',
    '{"total":3}\nSources: [1] [2] [3] [4] [5]',
  ])('is found in %j', async (text) => {
    const task = outside.task(answer(text));
    expect((await service.complete(task, { output_schema })).output).toMatchObject({ total: 3 });
    expect([task.last.messages[0].content, task.last.body.response_format]).toEqual([
      expect.stringContaining(JSON.stringify(output_schema)),
      undefined,
    ]);
  });

  test('that does not fit goes back with its faults, twice at most, and a replay gets new tries', async () => {
    const task = outside.task(answer('none'), answer('{"total":"many"}'), answer('{}'));
    const run = await service.reach(await service.submit(task, { output_schema }), 'failed');
    expect([run.error.code, run.output, task.last.userTexts.slice(1)]).toEqual([
      'output_invalid',
      null,
      [/no valid JSON/, /total: must be number/].map((fault) => expect.stringMatching(fault)),
    ]);
    task.lines = [answer('{"total":0}')];
    const replay = await service.reach(await service.replay(run), 'completed');
    expect([replay.output, (await service.events(replay)).at(-1).data.output]).toEqual([
      { total: 0 },
      { total: 0 },
    ]);
    expect((await service.reach(await service.replay(replay), 'completed')).output).toEqual({ total: 0 });
  });

  test('is asked for natively where the model has that, and plainly if the provider refuses the schema', async () => {
    const task = outside.task(({ body }) =>
      body.response_format
        ? { error: { status: 400, message: 'unsupported schema' } }
        : answer('{"total":3}'),
    );
    expect((await service.complete(task, { output_schema, model: 'native' })).output).toEqual({ total: 3 });
    expect(task.requests.map(({ body }) => body.response_format?.json_schema.schema)).toMatchObject([
      output_schema,
      undefined,
    ]);
  });

  test('with a broken schema is refused, and a pattern that never ends does not hang the service', async () => {
    const { json } = await service.request('POST', '/v1/runs', {
      agent: 'clerk',
      input: 'x',
      output_schema: { type: 'nuber' },
    });
    expect(json).toMatchObject({ status: 422, errors: [{ field: 'output_schema' }] });
    const task = outside.task(answer(`"${'a'.repeat(60)}!"`), answer('"aa"'));
    expect(
      (await service.complete(task, { output_schema: { type: 'string', pattern: '^(a+)+$' } })).output,
    ).toBe('aa');
  });
});

test('arguments that the output cap cut are not run, and go back as {} with an error', async () => {
  const task = outside.task(
    {
      calls: [
        ['look', { n: 1 }],
        ['look', '{"n":2'],
      ],
      finish: 'length',
    },
    answer('ok'),
  );
  await service.complete(task);
  expect([
    outside.hits.map(({ args }) => args),
    task.last.messages[2].tool_calls[1].function.arguments,
  ]).toEqual([[{ n: 1 }], '{}']);
  expect(task.last.results[1]).toMatch(/cut off at the output limit/);
});

test('a call that the provider refuses as malformed is told to the model, a few times', async () => {
  const malformed = { error: { status: 400, code: 'tool_use_failed', message: 'Failed to call a function' } };
  const task = outside.task(({ attempt }) => (attempt === 1 ? malformed : answer('ok')));
  await service.complete(task);
  expect(task.last.userTexts.join()).toMatch(/malformed.*Failed to call/);
  const hopeless = outside.task(malformed);
  expect([
    (await service.reach(await service.submit(hopeless), 'failed')).error.code,
    hopeless.requests.length,
  ]).toEqual(['bad_tool_call', 4]);
});

test('a model is chosen by alias or in full, with an effort, and a colon that names none is part of its id', async () => {
  const task = outside.task(answer('ok'));
  for (const model of ['small:high', 'mock/org/other:low', 'mock/qwen3:8b'])
    await service.complete(task, { model });
  expect(task.requests.map(({ body }) => [body.model, body.reasoning_effort])).toEqual([
    ['small-1', 'high'],
    ['org/other', 'low'],
    ['qwen3:8b', undefined],
  ]);
});

test('providers are listed with their models and no key, and a probe tests them and records nothing', async () => {
  const { data } = await service.get('/v1/providers');
  expect(data.find(({ name }: any) => name === 'spare')).toMatchObject({
    has_key: true,
    models: [{ name: 'spare' }, { name: 'unpriced', price: null }, { name: 'dear' }, { name: 'tiny' }],
  });
  expect(data.find(({ name }: any) => name === 'groq')).toMatchObject({
    has_key: false,
    api_key_env: 'GROQ_API_KEY',
    models: [],
  });
  expect(JSON.stringify(data)).not.toContain('first-spare-key');

  const latestRun = async () => (await service.get('/v1/runs?limit=1')).data[0]?.id;
  const before = await latestRun();
  Object.assign(
    outside.task(({ body }) => (body.model === 'homemade' ? { error: { status: 404 } } : answer('OK'))),
    { input: 'Reply with the word OK' },
  );
  const probed = (await service.post('/v1/providers/probe')).data;
  expect(probed.map(({ model, ok, error }: any) => [model, ok, error?.code])).toEqual([
    ['small', true, undefined],
    ['spare', true, undefined],
    ['unpriced', false, 'model_not_found'],
    ['native', true, undefined],
    ['dear', true, undefined],
    ['tiny', true, undefined],
  ]);
  expect((await service.post('/v1/providers/probe', { model: 'small:low' })).data).toMatchObject([
    { ok: true },
  ]);
  expect(await latestRun()).toBe(before);
});

describe('a saved config', () => {
  const status = async () => (await service.get('/v1/system')).config;
  async function save(path: string, text: string) {
    const before = JSON.stringify(await status());
    // As editors do.
    renameSync(service.write('new', text), join(service.dir, path));
    return until('the reload', async () => JSON.stringify(await status()) !== before && status());
  }
  const yamlOf = (config: object) => stringify(config, { aliasDuplicateObjects: false });

  test('applies to new runs, while a live run keeps its definition and picks up a rotated key', async () => {
    const task = outside.task(use('pay'), answer('ok'));
    const live = await service.submit(task, { model: 'spare' });
    const [approval] = await service.pending(live);
    await save('.env', 'SPARE_KEY=second-spare-key');
    service.config.models.spare.id = 'spare-2';
    service.config.providers.spare.base_url += '/';
    expect(
      (await save('perdure.yaml', `\uFEFF${yamlOf(service.config).replaceAll('\n', '\r\n')}`)).error,
    ).toBeNull();

    await service.decide(approval, { decision: 'deny' });
    await service.reach(live, 'completed');
    expect([task.last.body.model, task.last.headers.authorization]).toEqual([
      'spare-1',
      'Bearer second-spare-key',
    ]);
    const next = outside.task(answer('ok'));
    await service.complete(next, { model: 'spare' });
    expect(modelsAsked(next)).toEqual(['spare-2']);
  });

  test('that is invalid or empty is reported, and the last good one stays until it is mended', async () => {
    expect((await save('perdure.yaml', yamlOf({ ...service.config, agnets: {} }))).error).toMatch(
      /unknown key "agnets" \(did you mean "agents"/,
    );
    expect((await save('perdure.yaml', '')).error).toMatch(/empty/);
    await service.complete(outside.task(answer('ok')));
    expect((await save('perdure.yaml', yamlOf(service.config))).error).toBeNull();
  });
});
