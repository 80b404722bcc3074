import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from '@jest/globals';
import type { Client } from '@temporalio/client';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { latch, never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const deferToEnd = useCleanup(afterAll);
const service = useService(outside, async ({ config, env }) => {
  // This server asks for continue-as-new after every turn.
  env.TEMPORAL_ADDRESS = (
    await startTemporal(deferToEnd, { dynamicConfig: ['limit.historyCount.suggestContinueAsNew=5'] })
  ).address;
  config.providers.impatient = { ...config.providers.mock, retry_for: '1s' };
  config.models.impatient = { ...config.models.small, provider: 'impatient' };
});

/** Every history of a run, oldest first. */
async function historiesOf(client: Client, workflowId: string): Promise<any[][]> {
  await client.workflow
    .getHandle(workflowId)
    .result()
    .catch(() => {});
  const histories = [];
  let runId: string | undefined;
  do {
    const { events } = await client.workflow.getHandle(workflowId, runId).fetchHistory();
    histories.unshift(events!);
    runId = events![0]!.workflowExecutionStartedEventAttributes!.continuedExecutionRunId!;
  } while (runId);
  return histories;
}

function payloadTexts(value: any): string[] {
  if (value instanceof Uint8Array || Buffer.isBuffer(value)) return [Buffer.from(value).toString()];
  if (typeof value === 'string') return [value];
  return value && typeof value === 'object' ? Object.values(value).flatMap(payloadTexts) : [];
}

test('a 5 MB task and a 5 MB result are kept whole, and no content enters a history', async () => {
  const big = `zebra-start ${'z'.repeat(5_000_000)} zebra-end`;
  outside.tools.pay = () => big;
  const task = outside.task(use('pay', { note: 'zebra' }), ({ attempt }) =>
    attempt === 1 ? { error: { status: 500, message: 'zebra' } } : answer('zebra'),
  );
  const run = await service.submit(task, {
    input: `${task.input} ${big}`,
    context: { animal: 'zebra' },
    budget: { max_usd: 100 },
  });
  await service.decide((await service.pending(run))[0], {
    decision: 'approve',
    reason: 'zebra',
    arguments: { note: 'zebra too' },
  });
  await service.reach(run, 'completed');

  expect(task.last.userTexts[0]!.endsWith(big)).toBe(true);
  expect(task.last.results[0]!.length).toBeLessThanOrEqual(64_000);
  expect(task.last.results[0]).toMatch(/zebra-start z+\n\[… \d+ characters left out …\]\nz+ zebra-end$/);
  expect((await service.steps(run))[1].result_cut).toBe(true);
  expect((await service.get(`/v1/runs/${run.id}/steps/2/result`)) === big).toBe(true);
  const stored = payloadTexts(await historiesOf(await service.temporal(), run.id)).join('\n');
  expect(stored).toContain(`"runId":"${run.id}"`);
  expect(stored).not.toContain('zebra');
  expect(stored.length).toBeLessThan(50_000);
});

test('a model and a tool that are silent for longer than the heartbeat timeout are each called once', async () => {
  const longerThanTheTimeout = () => sleep(18_000);
  outside.tools.pay = () => longerThanTheTimeout().then(() => 'paid');
  const slowModel = outside.task(() => longerThanTheTimeout().then(() => answer('ok')));
  const runs = await Promise.all(
    [slowModel, outside.task(use('pay'), answer('ok'))].map((task) =>
      service.complete(task, { agent: 'free' }),
    ),
  );
  const steps = (await Promise.all(runs.map(service.steps))).flat();
  expect(steps.map(({ attempts }) => attempts)).toEqual([1, 1, 1, 1]);
  expect(await service.approvals(runs[1])).toEqual([]);
});

test('a cancel hangs up on the model, keeps the text so far, and charges the call', async () => {
  const task = outside.task({ text: 'so far so good', after: 'hang' });
  const run = await service.submit(task);
  await until('the text', async () =>
    (await service.events(run)).some(({ data }) => data.text?.endsWith('good')),
  );
  await service.post(`/v1/runs/${run.id}/cancel`);
  await until('the connection to close', () => task.last.isClosed);
  expect((await service.reach(run, 'cancelled')).usage).toMatchObject({ model_calls: 1, estimated: true });
  expect(await service.steps(run)).toMatchObject([{ status: 'cancelled', text: 'so far so good' }]);
  expect((await service.events(run)).at(-1).type).toBe('run.cancelled');
  expect((await service.request('POST', `/v1/runs/${run.id}/cancel`)).status).toBe(202);
});

test('SIGTERM lets a step finish, and a step that outlasts the drain is retried, not cancelled', async () => {
  const deployed = await new Service(defer, configFor(outside)).start('--drain', '5');
  const paid = latch<string>();
  outside.tools.pay = () => paid.opened;
  const slow = outside.task(({ attempt }) => (attempt === 1 ? never() : answer('second try')));
  const [paying, thinking] = await Promise.all(
    [outside.task(use('pay'), answer('ok')), slow].map((task) => deployed.submit(task, { agent: 'free' })),
  );
  await until('both steps', () => outside.hits.length === 1 && slow.requests.length === 1);

  const exit = deployed.kill('SIGTERM');
  await deployed.logged(/draining/);
  expect((await deployed.request('GET', '/readyz')).status).toBe(503);
  paid.open('paid');
  expect(await exit).toBe(0);

  await deployed.start();
  expect((await deployed.reach(thinking, 'completed')).output).toBe('second try');
  await deployed.reach(paying, 'completed');
  expect([outside.hits.length, await deployed.approvals(paying)]).toEqual([1, []]);
});

test('decisions and top-ups take effect across continue-as-new, and stale signals are dropped', async () => {
  const client = await service.temporal();
  const task = outside.task(...[1, 2, 3, 4].map((n) => use('pay', { n })), answer('ok'));
  const run = await service.submit(task, { budget: { max_turns: 1 } });
  const workflow = client.workflow.getHandle(run.id);
  for (let turn = 1; turn <= 4; turn++) {
    const approval = await until('the approval', async () => (await service.approvals(run))[turn - 1]);
    const decision = {
      approval_id: approval.id,
      token: approval.signal_token,
      decision: turn === 3 ? 'deny' : 'approve',
    };
    await workflow.signal('decide', decision);
    // These race with the end of the turn, which is where the history is renewed.
    for (let repeat = 0; repeat < turn * 2; repeat++)
      await workflow.signal('decide', { ...decision, decision: 'approve' });
    await service.post(`/v1/runs/${run.id}/budget`, { max_turns: turn + 1 });
  }
  await service.reach(run, 'completed');
  expect(outside.hits.map(({ args }) => args.n)).toEqual([1, 2, 4]);
  expect(task.requests).toHaveLength(5);
  const histories = await historiesOf(client, run.id);
  expect(histories.length).toBeGreaterThanOrEqual(5);
  for (const [started] of histories) expect(payloadTexts(started).join()).not.toContain('apr_');
});

test('a cancel that lands among renewals of the history is not lost', async () => {
  const client = await service.temporal();
  for (const turns of [1, 2, 3]) {
    const task = outside.task(use('look'));
    const run = await service.submit(task, { budget: { max_turns: 10_000 } });
    await until('some turns', () => task.requests.length >= turns);
    await client.workflow.getHandle(run.id).cancel();
    await service.reach(run, 'cancelled');
  }
});

test('each retry is one request of Temporal’s, no sooner than Retry-After says', async () => {
  const errors = [{ status: 429, headers: { 'retry-after': '2' } }, { status: 503 }];
  const task = outside.task(({ attempt }) => (attempt <= 2 ? { error: errors[attempt - 1] } : answer('ok')));
  const submitted = await service.submit(task);
  await until('the run to show the failure', async () =>
    (await service.events(submitted)).some(({ type }) => type === 'model.failed'),
  );
  const { status, retrying } = await service.get(`/v1/runs/${submitted.id}`);
  expect(retrying === null).toBe(status === 'completed');
  const run = await service.reach(submitted, 'completed');
  expect(task.requests[1]!.receivedAt - task.requests[0]!.receivedAt).toBeGreaterThan(1900);
  expect([task.requests.length, run.usage.model_calls]).toEqual([3, 1]);
  const [history] = await historiesOf(await service.temporal(), run.id);
  expect(
    history!.find((event) => event.activityTaskStartedEventAttributes).activityTaskStartedEventAttributes
      .attempt,
  ).toBe(3);
});

test('an outage that outlasts `retry_for` fails the run with the provider’s words', async () => {
  const task = outside.task({ error: { status: 503, message: 'back on Monday' } });
  const run = await service.reach(await service.submit(task, { model: 'impatient' }), 'failed');
  expect(run.error).toEqual({ code: 'provider_unavailable', message: '503 back on Monday' });
});

test('a call that breaks after working for longer than `retry_for` is still retried', async () => {
  const broken = () => sleep(1200).then(() => ({ text: 'long ', after: 'reset' as const }));
  await service
    .complete(
      outside.task(({ attempt }) => (attempt === 1 ? broken() : answer('ok'))),
      { model: 'impatient' },
    )
    .then(({ output }) => expect(output).toBe('ok'));
});

test('a run whose workflow is terminated from outside is finalized, and can be replayed', async () => {
  const task = outside.task(({ attempt }) => (attempt === 1 ? never() : answer('ok')));
  const run = await service.submit(task);
  await until('the call', () => task.requests.length);
  await (await service.temporal()).workflow.getHandle(run.id).terminate();
  expect(await service.reach(run, 'failed')).toMatchObject({
    error: { code: 'workflow_ended' },
    usage: { model_calls: 1 },
  });
  await until('the connection to close', () => task.requests[0]!.isClosed);
  await service.reach(await service.replay(run), 'completed');
});
