import { describe, expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, type Reply, answer, use } from '../support/outside.js';
import { PIXEL as PNG } from '../support/pixel.js';
import { useService } from '../support/service.js';

const WINDOW = 8000;

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  const { small } = config.models;
  Object.assign(config.models, {
    narrow: { ...small, context_window: WINDOW },
    roomy: { ...small, context_window: 12_000 },
    boastful: { ...small, context_window: 1_000_000 },
    seeing: { ...small, images: true },
  });
  config.agents.clerk.tools = ['look', 'read_result', 'read_file'];
  // It cannot read a result again, so only a summary makes room for it.
  config.agents.forgetful = { model: 'small', tools: ['look'], instructions: 'Work.' };
  config.agents.reader = { model: 'roomy', tools: ['read_file', 'ask_human'] };
  config.agents.asker = { model: 'narrow', tools: ['look', 'read_result', 'ask_human'] };
});

const isSummary = ({ body }: ModelRequest) => !body.tools;
const tokensOf = ({ body }: ModelRequest) =>
  Buffer.byteLength(JSON.stringify([body.messages, body.tools])) / 3;
const OVERFLOW: Reply = { error: { status: 400, code: 'context_length_exceeded' } };

/** Looks `count` times, at 3 KB a result, behind a server that keeps to the window. */
function longTask(
  count: number,
  summarise: (request: ModelRequest) => Reply = () => answer('a short summary'),
) {
  outside.tools.look = ({ args }) => `result ${args.n} ${'lorem ipsum '.repeat(250)}`;
  return outside.task((request) => {
    if (tokensOf(request) > WINDOW) return OVERFLOW;
    if (isSummary(request)) return summarise(request);
    const n = Number(/result (\d+)/.exec(request.results.at(-1) ?? '')?.[1] ?? 0);
    return n < count ? use('look', { n: n + 1 }) : answer('end');
  });
}

describe('old results that can be read again', () => {
  test('are cleared in place of a summary, and each new file is seen whole', async () => {
    const names = ['a', 'b', 'c', 'd', 'e', 'f'];
    const files = Object.fromEntries(names.map((name) => [name, `${name} ${'lorem ipsum '.repeat(920)}`]));
    const task = outside.task(...names.map((path) => use('read_file', { path })), answer('end'));
    const run = await service.complete(task, { agent: 'reader', files });

    expect(run.usage.model_calls).toBe(names.length + 1);
    for (const [index, name] of names.entries())
      expect(task.requests[index + 1]!.results.at(-1)).toContain(files[name]!.trim());
    expect(task.last.results[0]).toMatch(/a lorem.{0,120}…\n\[The rest was cleared.*Call the tool again/s);
    expect(Math.max(...task.requests.map(tokensOf))).toBeLessThanOrEqual(12_000);
  });

  test('can be had back with read_result, while a person’s answer is never cleared', async () => {
    const said = `Never pay Acme. ${'Really. '.repeat(100)}Not even on Fridays.`;
    outside.tools.look = ({ args }) => `result ${args.n} ${'lorem ipsum '.repeat(250)}end of ${args.n}`;
    const task = outside.task(
      use('ask_human', { question: 'Any rules?' }),
      ...Array.from({ length: 9 }, (_, n) => use('look', { n })),
      ({ results }) => use('read_result', { id: /cleared.*id "(.+)"/s.exec(results[1]!)![1] }),
      answer('end'),
    );
    const run = await service.submit(task, { agent: 'asker' });
    await service.decide((await service.pending(run))[0], { decision: 'answer', answer: said });
    await service.reach(run, 'completed');

    expect(task.requests.filter(isSummary)).toEqual([]);
    expect(task.last.results[0]).toContain(said);
    expect(task.last.results.at(-1)).toContain('end of 0');
  });
});

describe('a run that outgrows its window', () => {
  const agent = 'forgetful';

  test('is summarised before it overflows, keeps its task and latest turn, and is charged but loses no turn for it', async () => {
    const task = longTask(24);
    const run = await service.complete(task, { agent, model: 'narrow' });
    const [summaries, turns] = [
      task.requests.filter(isSummary),
      task.requests.filter((request) => !isSummary(request)),
    ];

    expect(Math.max(...task.requests.map(tokensOf))).toBeLessThanOrEqual(WINDOW);
    expect([summaries.length > 2, turns.length, outside.hits.length]).toEqual([true, 25, 24]);
    expect(task.last.userTexts).toEqual([
      task.input,
      expect.stringMatching(/no longer fit.*a short summary/s),
    ]);
    expect(summaries[1]!.userTexts[0]).toMatch(/a short summary.*Called look/s);
    expect(run.usage).toMatchObject({ turns: 25, model_calls: task.requests.length });
    expect(run.usage.cost_usd).toBeCloseTo(task.billedUsd, 9);

    // Between summaries each request extends the last, so prompt caches hit.
    for (const [index, { body }] of task.requests.entries()) {
      const earlier = task.requests[index - 1]?.body;
      if (earlier?.tools && body.tools)
        expect([body.tools, body.messages.slice(0, earlier.messages.length)]).toEqual([
          earlier.tools,
          earlier.messages,
        ]);
    }
    const steps = await service.steps(run);
    expect([steps[1].result, steps.filter(({ purpose }) => purpose === 'summary').length]).toEqual([
      expect.stringMatching(/^result 1 lorem/),
      summaries.length,
    ]);
    expect(
      JSON.stringify((await service.events(run)).filter(({ type }) => type === 'model.delta')),
    ).not.toContain('summary');
  });

  test.each(['small', 'boastful'])(
    'learns the real window from one overflow, when that of "%s" is unknown or wrong',
    async (model) => {
      const task = longTask(24);
      await service.complete(task, { agent, model });
      expect([
        task.requests.filter((request) => tokensOf(request) > WINDOW).length,
        outside.hits.length,
      ]).toEqual([1, 24]);
    },
  );

  test.each<[string, Reply]>([
    ['is refused', { error: { status: 400 } }],
    ['is empty', answer('')],
  ])('goes on from a plain summary when the model’s %s', async (_name, reply) => {
    const task = longTask(9, () => reply);
    const run = await service.complete(task, { agent, model: 'narrow' });
    expect(task.last.userTexts[1]).toMatch(/Called look \{"n":1\}\nResult: result 1/);
    expect((await service.events(run)).find(({ type }) => type === 'context.compacted').data.summary).toBe(
      'plain',
    );
    expect(await service.events(run)).toContainEqual(
      expect.objectContaining({ type: 'warning', data: expect.objectContaining({ code: 'summary_failed' }) }),
    );
  });

  test('waits out an outage that its summary meets, and so keeps the model’s summary', async () => {
    const statuses = [429, 503];
    const task = longTask(9, () => {
      const status = statuses.shift();
      return status ? { error: { status } } : answer('a short summary');
    });
    await service.complete(task, { agent, model: 'narrow' });
    expect(
      task.requests.find((request) => /no longer fit/.test(request.userTexts[1] ?? ''))?.userTexts[1],
    ).toMatch(/a short summary/);
  });

  test('fails with its context whole if its key is refused at a summary', async () => {
    const task = longTask(9, () => ({ error: { status: 401 } }));
    const run = await service.reach(await service.submit(task, { agent, model: 'narrow' }), 'failed');
    expect(run.error.code).toBe('provider_auth');
    expect((await service.events(run)).map(({ type }) => type)).not.toContain('context.compacted');
  });

  test('has a single result that is too large for the window cut to fit', async () => {
    outside.tools.look = () => `head ${'語'.repeat(30_000)} tail`;
    const task = outside.task(use('look'), (request) =>
      tokensOf(request) > WINDOW ? OVERFLOW : answer('end'),
    );
    await service.complete(task, { model: 'narrow' });
    expect(task.last.results).toEqual([
      expect.stringMatching(/^head 語+\n.*left out.*\n語+ tail\n\[read_result has the whole/),
    ]);
  });

  test('fails with the provider’s words if the task alone does not fit', async () => {
    const task = longTask(1);
    const run = await service.reach(
      await service.submit(task, { agent, model: 'narrow', input: `${task.input} ${'word '.repeat(9000)}` }),
      'failed',
    );
    expect([run.error.code, task.requests.length]).toEqual(['context_overflow', 1]);
  });

  test('leaves its thread usable after an input that was too large', async () => {
    const task = longTask(0);
    const { thread_id } = await service.reach(
      await service.submit(task, { agent, model: 'narrow', input: `${task.input} ${'word '.repeat(9000)}` }),
      'failed',
    );
    expect((await service.complete(task, { agent, model: 'narrow', thread_id })).output).toBe('end');
  });

  test.each(['narrow', 'small'])(
    'on "%s" still sees each result when its task takes most of the window',
    async (model) => {
      const task = longTask(5);
      outside.tools.look = ({ args }) => `result ${args.n} ${'lorem '.repeat(120)}`;
      await service.complete(task, { agent, model, input: `${task.input} ${'word '.repeat(4000)}` });
      expect(outside.hits.map(({ args }) => args.n)).toEqual([1, 2, 3, 4, 5]);
    },
  );

  test('replays from before, at and after a summary, and its thread goes on from the last one', async () => {
    const task = longTask(9);
    const run = await service.complete(task, { agent, model: 'narrow' });
    const { step } = (await service.steps(run)).find(({ purpose }) => purpose === 'summary');
    const ending = task.last.messages;
    for (const from_step of [step - 2, step, step + 1]) {
      expect((await service.reach(await service.replay(run, { from_step }), 'completed')).output).toBe('end');
      expect([task.last.userTexts[0], task.last.results.at(-1)]).toEqual([task.input, ending.at(-1).content]);
    }
    await service.complete(task, { agent, model: 'narrow', thread_id: run.thread_id });
    expect(task.last.userTexts.join()).toMatch(/a short summary/);
    expect(task.last.results.join()).not.toMatch(/result 1 /);
  });
});

test('a cut result says where the rest is, and the model pages through it with no character split', async () => {
  const whole = '😀a'.repeat(30_000);
  outside.tools.look = () => whole;
  const page = ({ results }: ModelRequest) => {
    const offset = results.length === 1 ? 0 : /go on with offset (\d+)/.exec(results.at(-1)!)?.[1];
    return offset === undefined
      ? answer('end')
      : use('read_result', { id: /id "(.+)"/.exec(results[0]!)![1], offset: Number(offset), length: 25_000 });
  };
  const task = outside.task(use('look'), page);
  const run = await service.complete(task);
  const pages = () =>
    task.last.results
      .slice(1)
      .map((text) => text.replace(/\n\[Characters.*$/, ''))
      .join('');
  expect([
    task.last.results[0]!.length <= 64_000,
    task.last.results[0]!.includes('\uFFFD'),
    pages() === whole,
  ]).toEqual([true, false, true]);

  await service.reach(await service.replay(run, { from_step: 3 }), 'completed');
  expect(pages() === whole).toBe(true);
  const stranger = outside.task(use('read_result', { id: `${run.id}-2` }), answer('end'));
  await service.complete(stranger);
  expect(stranger.last.results).toEqual([expect.stringMatching(/no result/)]);
});

describe('an image', () => {
  const dataUrl = `data:image/jpeg;base64,${PNG.toString('base64')}`;
  const imagesIn = ({ body }: ModelRequest) =>
    JSON.stringify(body.messages).match(/data:image\/\w+;base64,[^"]+/g) ?? [];
  const SENT = `data:image/png;base64,${PNG.toString('base64')}`;

  test('reaches a model that takes them, from the task, an upload, a file and a tool, under its real type', async () => {
    outside.tools.look = () => PNG;
    const task = outside.task({ calls: [['look'], ['read_file', { path: 'photo.png' }]] }, answer('seen'));
    const form = new FormData();
    form.append(
      'run',
      JSON.stringify({ agent: 'clerk', input: task.input, model: 'seeing', images: [dataUrl] }),
    );
    form.append('images', new Blob([PNG]), 'photo.png');
    const run = await service.reach(await service.post('/v1/runs', form), 'completed');
    expect(task.requests.map(imagesIn)).toEqual([Array(2).fill(SENT), Array(4).fill(SENT)]);

    await service.reach(await service.replay(run, { from_step: 4, model: 'small' }), 'completed');
    expect([imagesIn(task.last), task.last.results[0]]).toEqual([
      [],
      expect.stringMatching(/cannot be shown to this model/),
    ]);
  });

  test.each([
    ['small', dataUrl, /not known to take images/],
    ['seeing', 'data:image/png;base64,aGk=', /images\[0\]: it is not a PNG/],
    ['seeing', 'missing.png', /images\[0\]: There is no file/],
    ['seeing', 'https://images.invalid/a.png', /images\[0\]: give a data: URL/],
  ])('for the model "%s" as %s is refused', async (model, image, detail) => {
    const { json } = await service.request('POST', '/v1/runs', {
      agent: 'clerk',
      input: 'x',
      model,
      images: [image],
    });
    expect(json).toMatchObject({ status: 422, detail: expect.stringMatching(detail) });
  });
});

test('a server that counts far fewer tokens than it was sent gets one warning', async () => {
  const forgetful = {
    chunks: [{ usage: { prompt_tokens: 2048, completion_tokens: 1 } }],
    omitUsage: true,
    finish: 'stop',
  };
  const task = outside.task(forgetful);
  const warningsOf = async (input: string) =>
    (await service.events(await service.complete(task, { input }))).filter(({ type }) => type === 'warning');
  expect(await warningsOf(`${task.input} ${'word '.repeat(20_000)}`)).toMatchObject([
    { data: { code: 'prompt_truncated' } },
  ]);
  expect(await warningsOf(`${task.input} ${'word '.repeat(2000)}`)).toEqual([]);
});
