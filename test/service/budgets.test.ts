import { expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { never } from '../support/until.js';

const outside = useOutside();
const service = useService(
  outside,
  ({ config }) => (config.models.unpriced = { provider: 'mock', id: 'homemade' }),
);

const spendthrift = { ...use('look'), outputTokens: 1000 };
const topUp = (run: { id: string }, limits: object) =>
  service.request('POST', `/v1/runs/${run.id}/budget`, limits);

test('a run pauses short of its cap, again after too small a top-up, and then goes on', async () => {
  const task = outside.task(spendthrift);
  const run = await service.submit(task, { budget: { max_usd: 0.05 } });
  expect(await service.reach(run, 'waiting')).toMatchObject({
    waiting_for: ['budget'],
    budget_shortfall: { limit: 'max_usd' },
  });
  expect(task.billedUsd).toBeLessThanOrEqual(0.05);
  expect(task.billedUsd).toBeGreaterThan(0.04);

  expect((await topUp(run, { max_usd: 0.01 })).json.detail).toMatch(/max_usd: .* already spent/);
  expect((await topUp(run, {})).status).toBe(422);
  expect((await topUp(run, { max_usd: 0.08 })).json.status).not.toBe('failed');
  await service.reach(run, 'waiting');
  expect(task.billedUsd).toBeLessThanOrEqual(0.08);
  expect(task.billedUsd).toBeGreaterThan(0.07);

  task.lines = [answer('ok')];
  await topUp(run, { max_usd: 1 });
  expect((await service.reach(run, 'completed')).usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
});

test('a cap of nothing makes no call', async () => {
  const task = outside.task(answer('ok'));
  const run = await service.reach(
    await service.submit(task, { budget: { max_usd: 0, on_exceeded: 'fail' } }),
    'failed',
  );
  expect([run.error.code, task.requests]).toEqual(['budget_exceeded', []]);
});

test('a cap in tokens holds for a model with no price, which no cap in dollars can', async () => {
  const task = outside.task(spendthrift);
  const run = await service.submit(task, { model: 'unpriced', budget: { max_tokens: 5000 } });
  const { usage, budget } = await service.reach(run, 'waiting');
  expect(budget.max_usd).toBeNull();
  expect(usage.input_tokens + usage.output_tokens).toBeLessThanOrEqual(5000);
  expect(usage.model_calls).toBeGreaterThan(2);
  expect((await topUp(run, { max_usd: 1 })).json.code).toBe('model_unpriced');
});

test('a model’s long name has the price that the config gives it', async () => {
  const task = outside.task(answer('ok'));
  expect((await service.complete(task, { model: 'mock/small-1' })).usage.cost_usd).toBeCloseTo(
    task.billedUsd,
    9,
  );
});

test('the model is told once to wrap up, is stopped at the hard limit, and is told when that moves', async () => {
  const task = outside.task(use('look'));
  const run = await service.submit(task, { budget: { soft_turns: 2, max_turns: 4 } });
  expect((await service.reach(run, 'waiting')).budget_shortfall.limit).toBe('max_turns');
  expect(
    task.requests.map(({ userTexts }) => userTexts.filter((text) => /Wrap up/.test(text)).length),
  ).toEqual([0, 0, 1, 1]);

  task.lines = [answer('ok')];
  await topUp(run, { soft_turns: 10, max_turns: 20 });
  await service.reach(run, 'completed');
  expect(task.last.userTexts.at(-1)).toMatch(/more turns/);
});

test('a limit on working time ends a model call that would outlast it', async () => {
  const task = outside.task(never);
  const run = await service.submit(task, { budget: { max_working_time: '1s', on_exceeded: 'fail' } });
  expect((await service.reach(run, 'failed')).error).toEqual({
    code: 'budget_exceeded',
    message: expect.stringMatching(/max_working_time/),
  });
});

test('calls that keep being cut off are charged in full, so they too stop at the cap', async () => {
  const task = outside.task({ text: 'half', outputTokens: 1000, after: 'end' });
  const run = await service.reach(await service.submit(task, { budget: { max_usd: 0.03 } }), 'waiting');
  expect(task.requests.length).toBeGreaterThan(1);
  expect(run.usage).toMatchObject({ estimated: true, model_calls: task.requests.length });
  expect(task.billedUsd).toBeLessThanOrEqual(run.usage.cost_usd);
  expect(run.usage.cost_usd).toBeLessThanOrEqual(0.03);
});

test('a reply with no usage is charged a marked estimate that is not too low', async () => {
  const task = outside.task({ text: 'ok', outputTokens: 1000, omitUsage: true });
  const { usage } = await service.complete(task);
  expect(usage.estimated).toBe(true);
  expect(usage.cost_usd).toBeGreaterThanOrEqual(task.billedUsd);
});
