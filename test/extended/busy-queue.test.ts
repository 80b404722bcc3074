// What Temporal is told, and the order in which it hands out work. The test itself takes the workers' place.
import { afterAll, beforeAll, expect, jest, test } from '@jest/globals';
import { Reconciler } from '../../src/app/temporal/lost-workflows.js';
import { Outbox } from '../../src/app/temporal/outbox.js';
import { Pacer } from '../../src/app/temporal/pacer.js';
import { failDeadAttempts } from '../../src/app/temporal/worker.js';
import { findRun } from '../../src/kernel/journal/runs.js';
import { ROOT_CALLER } from '../../src/kernel/tenants/keys.js';
import { TemporalAccess, TemporalLink } from '../../src/platform/temporal/link.js';
import { type Database, describeEachDatabase } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { silent } from '../support/in-process.js';
import { answer, configFor } from '../support/outside.js';
import { Stepper } from '../support/stepper.js';
import { startTemporal } from '../support/temporal.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const deferToEnd = useCleanup(afterAll);
// With more partitions, each poll goes to one of them at random.
const ONE_PARTITION = ['matching.numTaskqueueReadPartitions=1', 'matching.numTaskqueueWritePartitions=1'];
let sharedAddress: string;

beforeAll(async () => {
  sharedAddress = (await startTemporal(deferToEnd, { dynamicConfig: ONE_PARTITION })).address;
});

async function setUp(database: Database = 'SQLite', address = sharedAddress) {
  const stepper = await new Stepper(defer, configFor(outside)).open(database);
  const { store, finalizer } = stepper.services;
  const link = await TemporalLink.connect(
    { connection: { address }, namespace: 'default' },
    { storeId: store.id, log: silent, signal: new AbortController().signal },
  );
  defer(() => link.connection.close());
  const temporal = Object.assign(new TemporalAccess(), { connected: link });
  const reconciler = new Reconciler(store, temporal, finalizer, silent);
  const outbox = new Outbox(store, temporal, finalizer, reconciler, silent);
  const { workflowService } = link.client;
  const queue = { namespace: 'default', taskQueue: { name: link.taskQueue } };
  return {
    stepper,
    store,
    outbox,
    reconciler,
    pacer: new Pacer(store, temporal, outbox),
    link,
    async start(tenant: string, count: number, fields = {}) {
      const ids: string[] = [];
      while (ids.length < count) {
        ids.push(await stepper.submit(outside.task(answer('ok')), fields, { ...ROOT_CALLER, tenant }));
        await outbox.deliver(ids.at(-1)!);
      }
      return ids;
    },
    backlogReaches: (count: number) =>
      until('the tasks to be queued', async () => {
        const request = { ...queue, taskQueueType: 1, reportStats: true };
        const { stats } = await workflowService.describeTaskQueue(request);
        return Number(stats?.approximateBacklogCount) >= count;
      }),
    /** Takes workflow tasks and completes them, as a worker does. Returns whose they were. */
    async work(count: number) {
      const ids: string[] = [];
      while (ids.length < count) {
        const { taskToken, workflowExecution } = await workflowService.pollWorkflowTaskQueue(queue);
        await workflowService.respondWorkflowTaskCompleted({ namespace: 'default', taskToken });
        ids.push(workflowExecution!.workflowId!);
      }
      return ids;
    },
    wake: (tenant: string, ids: string[], isPaced = false) =>
      store.transact((tx) =>
        tx.post(
          ids.map((run_id) => ({ run_id, tenant, message: { kind: 'wake' } })),
          { isPaced },
        ),
      ),
    unsent: async () =>
      (await store.db.selectFrom('outbox').select('run_id').orderBy('id').execute()).map((row) => row.run_id),
  };
}

test('a tenant’s run does not wait behind another tenant’s backlog', async () => {
  const { start, backlogReaches, work } = await setUp();
  await start('flood', 30);
  await backlogReaches(30);
  const [other] = await start('other', 1);
  await backlogReaches(31);
  expect(await work(3)).toContain(other);
});

test('a tenant’s burst is started four at a time, and another tenant’s start does not wait for it', async () => {
  const { start, stepper, outbox, link, unsent } = await setUp();
  const burst: string[] = [];
  while (burst.length < 10)
    burst.push(await stepper.submit(outside.task(answer('ok')), {}, { ...ROOT_CALLER, tenant: 'flood' }));
  // The burst's requests are slow on their way to Temporal, until they are let go.
  let letGo!: () => void;
  const held = new Promise<void>((resolve) => (letGo = resolve));
  const call = link.call.bind(link);
  const slow = jest.spyOn(link, 'call').mockImplementation((request) => held.then(() => call(request)));
  const deliveries = burst.map((id) => outbox.deliver(id));
  await until('four to be on their way', () => slow.mock.calls.length >= 4);

  slow.mockImplementation(call);
  await start('other', 1);
  expect(await unsent()).toEqual(burst);
  expect(slow).toHaveBeenCalledTimes(5);

  letGo();
  await Promise.all(deliveries);
  expect(await unsent()).toEqual([]);
});

test('tasks that were queued before the server had fairness are still handed out', async () => {
  const dir = scratchDir(defer);
  const before = await startTemporal(defer, {
    dir,
    dynamicConfig: [...ONE_PARTITION, 'matching.enableFairness=false'],
  });
  const { start, backlogReaches, work } = await setUp('SQLite', before.address);
  const queued = await start('default', 5);
  await backlogReaches(5);
  await before.stop();
  await startTemporal(defer, { dir, port: before.port, dynamicConfig: ONE_PARTITION });
  expect((await work(5)).sort()).toEqual(queued);
});

test('what one transaction wakes beyond its first 25 runs is left to the pacer', async () => {
  const { start, wake, unsent, outbox, store, pacer } = await setUp();
  const ids = await start('default', 30);
  const deliveries: Promise<void>[] = [];
  store.listen({ onMail: (runId) => void deliveries.push(outbox.deliver(runId)) });
  await wake('default', ids);
  await Promise.all(deliveries);
  await outbox.sweep();
  expect(await unsent()).toEqual(ids.slice(25));
  await pacer.sweep();
  expect(await unsent()).toEqual([]);
});

test('a start spends no request on runs that wait for their time to start', async () => {
  const { start, stepper, store, link } = await setUp();
  const [later] = await start('default', 1, { start_at: new Date(Date.now() + 86_400_000).toISOString() });
  await stepper.model(later!, 1);
  await store.db.updateTable('runs').set({ updated_at: 1 }).execute();
  await start('default', 1);
  const call = jest.spyOn(link, 'call');
  await failDeadAttempts(link, store, silent);
  expect(call).toHaveBeenCalledTimes(1);
});

describeEachDatabase((database) => {
  test('paced wake-ups go on only when a worker has come to the end of the last batch', async () => {
    const { start, wake, unsent, work, pacer } = await setUp(database);
    const ids = await start('default', 30);
    await wake('default', ids, true);
    await pacer.sweep();
    await pacer.sweep();
    expect(await unsent()).toEqual(ids.slice(25));
    await work(30);
    await pacer.sweep();
    expect(await unsent()).toEqual([]);
  });

  test('one tenant’s paced wake-ups do not wait for another’s', async () => {
    const { start, wake, unsent, pacer } = await setUp(database);
    const [flood, other] = [await start('flood', 30), await start('other', 2)];
    await wake('flood', flood, true);
    await wake('other', other, true);
    await pacer.sweep();
    expect(await unsent()).toEqual(flood.slice(25));
  });

  test('a terminated workflow is found without asking about every live run', async () => {
    const { start, link, store, reconciler } = await setUp(database);
    const [live, terminated] = await start('default', 2);
    await link.client.workflow.getHandle(terminated!).terminate();
    await until('the run to fail', async () => {
      await reconciler.sweepTerminated();
      return (await findRun(store.db, 'default', terminated!)).error_code === 'workflow_ended';
    });
    expect((await findRun(store.db, 'default', live!)).ended_at).toBeNull();
  });

  /** Runs that the store believes to have been started. */
  async function withLostWorkflows(count: number) {
    const all = await setUp(database);
    const ids: string[] = [];
    while (ids.length < count) ids.push(await all.stepper.submit(outside.task(answer('ok'))));
    await all.store.db.deleteFrom('outbox').execute();
    await all.store.db.updateTable('runs').set({ temporal_id: all.link.id }).execute();
    return { ...all, ids };
  }

  test('a wake-up for a run whose workflow is lost gives it a new one', async () => {
    const { ids, wake, outbox, work } = await withLostWorkflows(1);
    await wake('default', ids);
    await outbox.deliver(ids[0]!);
    await outbox.deliver(ids[0]!);
    expect(await work(1)).toEqual(ids);
  });

  test('many workflows that are lost together are found in one sweep', async () => {
    const { ids, reconciler, unsent } = await withLostWorkflows(12);
    await reconciler.sweep();
    expect(await unsent()).toEqual(ids);
  });
});
