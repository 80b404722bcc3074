import { expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const service = useService(
  outside,
  ({ config }) => (config.models.large = { ...config.models.small, id: 'large-1' }),
);

const FREE = { agent: 'free' };
const replayed = async (run: { id: string }, body?: object) =>
  service.reach(await service.replay(run, body), 'completed');
const cancelled = async (run: { id: string }) =>
  service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');

test('a failed run goes on in its thread, on another model, without doing or paying anything twice', async () => {
  const task = outside.task(use('pay'), ({ body }) =>
    body.model === 'large-1' ? answer('mended') : { error: { status: 400 } },
  );
  const failed = await service.reach(
    await service.submit(task, { ...FREE, metadata: { job: 'x' } }),
    'failed',
  );
  const replay = await replayed(failed, { model: 'large', budget: { max_usd: 2 } });

  expect(replay).toMatchObject({
    output: 'mended',
    replay_of: failed.id,
    thread_id: failed.thread_id,
    metadata: { job: 'x' },
    budget: { max_usd: 2 },
  });
  expect((await service.steps(replay)).map(({ reused }) => reused)).toEqual([true, true, false]);
  expect(failed.usage.cost_usd + replay.usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
  expect(outside.hits).toHaveLength(1);
  expect(await service.get(`/v1/runs/${failed.id}`)).toMatchObject({
    status: 'failed',
    replayed_by: [replay.id],
  });
  expect((await replayed(failed, { model: 'large' })).thread_id).not.toBe(failed.thread_id);
});

test('a replay from each step does exactly the steps from there on, and ends in the same transcript', async () => {
  const task = outside.task(
    {
      calls: [
        ['save', { n: 2 }],
        ['pay', { n: 3 }],
      ],
    },
    use('look', { n: 5 }),
    answer('end'),
  );
  const run = await service.complete(task, FREE);
  const transcript = task.last.messages;
  const oldKeys = outside.hits.map(({ headers }) => headers['idempotency-key']);

  for (let from = 1; from <= 7; from++) {
    outside.hits = [];
    task.requests = [];
    const replay = await replayed(run, { from_step: from, effects: 'repeat' });
    expect([from, replay.output, replay.thread_id === run.thread_id]).toEqual([from, 'end', false]);
    expect(outside.hits.map(({ args }) => args.n).sort()).toEqual([2, 3, 5].filter((step) => step >= from));
    expect(task.requests).toHaveLength([1, 4, 6].filter((step) => step >= from).length);
    if (from <= 6) expect(task.last.messages).toEqual(transcript);
    // Work that is done again on purpose must not be taken for a repeat.
    for (const { headers } of outside.hits) expect(oldKeys).not.toContain(headers['idempotency-key']);
  }
  expect((await service.request('POST', `/v1/runs/${run.id}/replay`, { from_step: 8 })).json.detail).toMatch(
    /from_step: .* has 6 steps/,
  );
});

test('a finished run replays to its answer for nothing, or goes on from added input', async () => {
  const task = outside.task(answer('first'), answer('second'));
  const run = await service.complete(task);
  expect(await replayed(run)).toMatchObject({ output: 'first', usage: { cost_usd: 0 } });
  expect((await replayed(run, { input: 'and then?' })).output).toBe('second');
  expect(task.last.messages.slice(1).map(({ content }: any) => content)).toEqual([
    task.input,
    'first',
    'and then?',
  ]);
});

test('added input follows the results of the turn that it interrupts', async () => {
  const task = outside.task(use('look'), answer('ok'));
  await replayed(await service.complete(task), { from_step: 2, input: 'also this' });
  expect(task.last.messages.map(({ role }: any) => role)).toEqual([
    'system',
    'user',
    'assistant',
    'tool',
    'user',
  ]);
});

test('a replay inherits no approval', async () => {
  const run = await service.submit(outside.task(use('pay', { n: 1 }), answer('ok')));
  await service.decide((await service.pending(run))[0], { decision: 'approve', arguments: { n: 2 } });
  await service.reach(run, 'completed');
  const [approval] = await service.pending(await service.replay(run, { from_step: 2 }));
  expect([approval.kind, approval.arguments, outside.hits.length]).toEqual(['tool_call', { n: 1 }, 1]);
});

test('a call that was invalid is not run by a replay either', async () => {
  const task = outside.task(use('pay', '{"n":'), answer('ok'));
  await replayed(await service.complete(task, FREE), { from_step: 2 });
  expect([outside.hits, task.last.results]).toEqual([[], [expect.stringMatching(/not valid JSON/)]]);
});

test('calls that a cancel cut off keep their keys, and an external one stays in doubt through two replays', async () => {
  outside.tools = { pay: never, save: never };
  const task = outside.task({ calls: [['pay'], ['save']] }, answer('ok'));
  const run = await service.submit(task, FREE);
  await until('both calls', () => outside.hits.length === 2);
  expect((await service.request('POST', `/v1/runs/${run.id}/replay`, {})).json.code).toBe('run_live');
  expect((await service.request('POST', `/v1/runs/${run.id}/replay`, { from_step: 2 })).json.code).toBe(
    'run_live',
  );
  await cancelled(run);
  expect((await service.steps(run))[1]).toMatchObject({
    status: 'cancelled',
    result: expect.stringMatching(/may or may not/),
  });

  outside.tools = {};
  const first = await service.replay(run);
  await service.pending(first);
  await until('the safe call', async () => (await service.steps(first))[2].status === 'completed');
  const second = await service.replay(await cancelled(first));
  const [approval] = await service.pending(second);
  expect(approval.kind).toBe('unknown_outcome');
  await service.decide(approval, { decision: 'retry' });
  await service.reach(second, 'completed');
  const keysOf = (name: string) =>
    outside.hits.filter(({ tool }) => tool === name).map(({ headers }) => headers['idempotency-key']);
  expect([keysOf('pay'), keysOf('save')]).toEqual(
    [2, 3].map((step) => [`${run.id}-${step}`, `${run.id}-${step}`]),
  );
});

test('a run that never reached its model replays with its task', async () => {
  const task = outside.task(answer('ok'));
  const run = await service.reach(
    await service.submit(task, { budget: { max_usd: 0, on_exceeded: 'fail' } }),
    'failed',
  );
  const key = { 'idempotency-key': 'again' };
  const twins = await Promise.all(
    [1, 2, 3].map(() => service.post(`/v1/runs/${run.id}/replay`, { budget: { max_usd: 1 } }, key)),
  );
  expect(new Set(twins.map(({ id }) => id)).size).toBe(1);
  await service.reach(twins[0], 'completed');
  expect(task.requests.map(({ userTexts }) => userTexts)).toEqual([[task.input]]);
});
