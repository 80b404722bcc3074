import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { type Reply, answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { latch, until } from '../support/until.js';

/** Temporal's PENDING_ACTIVITY_STATE_STARTED. */
const STARTED = 2;
/** Temporal then gives each task to the poll that has waited longest. */
const ONE_PARTITION = ['Read', 'Write'].map((side) => `matching.numTaskqueue${side}Partitions=1`);

const outside = useOutside();
const defer = useCleanup();

/** Two services that share everything. Neither has been started. */
async function twoWorkers() {
  const [temporal, DATABASE_URL] = await Promise.all([
    startTemporal(defer, { dynamicConfig: ONE_PARTITION }),
    createDatabase('PostgreSQL', defer),
  ]);
  const shared = { DATABASE_URL, TEMPORAL_ADDRESS: temporal.address, PERDURE_BLOB_DIR: scratchDir(defer) };
  const [frozen, other] = ['frozen', 'other'].map((name) => {
    const service = new Service(defer, configFor(outside));
    Object.assign(service.env, shared, { WORKER: `the-${name}-worker` });
    service.config.secrets = { worker: { env: 'WORKER' } };
    Object.assign(service.config.tools.look, { timeout: '1h', headers: { 'x-worker': '${secret:worker}' } });
    return service;
  });
  return { frozen: frozen!, other: other! };
}

describeWithPostgres('with two workers', () => {
  test('one that thaws with a task that timed out does not take the step from the other', async () => {
    const { frozen, other } = await twoWorkers();
    await frozen.start();

    const reply = latch<Reply>();
    const refusal = { error: { status: 429, headers: { 'retry-after': '3' } } };
    const task = outside.task(({ attempt }) => (attempt === 1 ? refusal : reply.opened));
    const run = await frozen.submit(task);
    const workflow = (await frozen.temporal()).workflow.getHandle(run.id);
    const activity = async () => (await workflow.describe()).raw.pendingActivities?.[0];
    await until('the retry to be scheduled', async () => (await activity())?.lastFailure);
    frozen.process.kill('SIGSTOP');
    await until('a poll of the frozen worker to take the retry', async () => {
      const { state, attempt } = (await activity()) ?? {};
      return state === STARTED || attempt! > 2;
    });

    await other.start();
    await until('the other worker to make the call', () => task.requests.length === 2, 100_000);
    frozen.process.kill('SIGCONT');
    // Time for the stale task to do harm.
    await frozen.get('/healthz');
    await sleep(3000);
    reply.open(answer('ok'));
    expect((await other.reach(run, 'completed')).usage.model_calls).toBe(1);
    expect(task.requests).toHaveLength(2);
  }, 240_000);

  test('one that thaws with a workflow task that timed out does not take its read from the other', async () => {
    const { frozen, other } = await twoWorkers();
    await other.start();
    const [reply, result] = [latch<Reply>(), latch<string>()];
    outside.tools.look = () => result.opened;
    const tasks = Array.from({ length: 8 }, () => outside.task(() => reply.opened, answer('ok')));
    const runs = await Promise.all(tasks.map((task) => other.submit(task)));
    await until('every model call', () => tasks.every(({ requests }) => requests.length > 0));

    await frozen.start();
    // Time for its polls to reach Temporal.
    await sleep(2000);
    frozen.process.kill('SIGSTOP');
    const { workflow, workflowService } = await other.temporal();
    // The next task of each workflow, which starts the read, is then offered to both workers.
    for (const { id } of runs)
      await workflowService.resetStickyTaskQueue({ namespace: 'default', execution: { workflowId: id } });
    reply.open(use('look'));
    await until('the other worker to make every read', () => outside.hits.length >= runs.length, 100_000);
    const histories = await Promise.all(runs.map(({ id }) => workflow.getHandle(id).fetchHistory()));
    const takers = histories.flatMap(({ events }) =>
      events!.map((event) => event.workflowTaskStartedEventAttributes?.identity?.split('@')[0]),
    );
    expect(takers).toContain(String(frozen.process.pid));

    frozen.process.kill('SIGCONT');
    // Time for the stale tasks to do harm.
    await frozen.get('/healthz');
    await sleep(3000);
    result.open('seen');
    for (const run of runs) await other.reach(run, 'completed');
    expect(new Set(outside.hits.map(({ headers }) => headers['x-worker']))).toEqual(
      new Set(['the-other-worker']),
    );
  }, 240_000);
});
