// `perdure/temporal`, from a worker on a Temporal server that the service does not use.
import { resolve } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Client, type WorkflowHandle } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker, bundleWorkflowCode } from '@temporalio/worker';
import { Perdure } from '../../src/sdk/client/index.js';
import { createActivities } from '../../src/sdk/temporal/index.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { until } from '../support/until.js';

const outside = useOutside();
const deferToEnd = useCleanup(afterAll);
const defer = useCleanup();
const service = useService(outside);

let connection: NativeConnection;
let workflowBundle: { code: string };
beforeAll(async () => {
  const logger = new DefaultLogger('ERROR');
  Runtime.install({ logger });
  connection = await NativeConnection.connect({ address: (await startTemporal(deferToEnd)).address });
  deferToEnd(() => connection.close());
  workflowBundle = await bundleWorkflowCode({
    logger,
    workflowsPath: resolve('test/support/own-workflows/index.js'),
  });
});

/** Returns the way to stop it. The service's port changes when it restarts, so each request is sent to today's. */
async function startWorker(send: typeof fetch = fetch): Promise<() => Promise<void>> {
  const toService: typeof fetch = (url, init) =>
    send(String(url).replace('http://perdure', service.url), init);
  const activities = createActivities(new Perdure({ url: 'http://perdure', key: API_KEY, fetch: toService }));
  const worker = await Worker.create({
    connection,
    taskQueue: 'own',
    workflowBundle,
    activities,
    maxCachedWorkflows: 0,
  });
  const running = worker.run();
  const stop = async () => {
    if (worker.getState() === 'RUNNING') worker.shutdown();
    await running;
  };
  defer(stop);
  return stop;
}

function ask({ input }: Task, agent = 'clerk', fields = {}): Promise<WorkflowHandle> {
  const options = { taskQueue: 'own', workflowId: input, args: [agent, { input, ...fields }] };
  return new Client({ connection }).workflow.start('ask', options);
}

const runsOf = async ({ input }: Task) =>
  (await service.get('/v1/runs')).data.filter(({ task }: any) => task === input);
const runOf = (task: Task) => until('the run', async () => (await runsOf(task))[0]);

test('a workflow gets the output after an approval, through a restart of each side', async () => {
  const stop = await startWorker();
  const task = outside.task(use('pay'), answer('{"paid": true}'));
  const workflow = await ask(task, 'clerk', { output_schema: { type: 'object' } });
  const [approval] = await service.pending(await runOf(task));
  await until(
    'three looks at the run',
    async () => ((await workflow.describe()).raw.pendingActivities?.[0]?.attempt ?? 0) > 3,
  );
  const eventsSoFar = (await workflow.fetchHistory()).events!.length;
  await stop();
  await startWorker();
  await service.crash();
  expect((await workflow.fetchHistory()).events).toHaveLength(eventsSoFar);
  await service.decide(approval, { decision: 'approve' });
  expect(await workflow.result()).toEqual({ paid: true });
  expect(await runsOf(task)).toHaveLength(1);
});

test('a submission whose reply is lost starts one run', async () => {
  let submissions = 0;
  await startWorker(async (url, init) => {
    const response = await fetch(url, init);
    if (init?.method === 'POST' && ++submissions < 3) throw new Error('The reply was lost.');
    return response;
  });
  const task = outside.task(answer('Once.'));
  expect(await (await ask(task)).result()).toBe('Once.');
  expect(submissions).toBe(3);
  expect(await runsOf(task)).toHaveLength(1);
});

test('a cancel of the workflow cancels the run', async () => {
  await startWorker();
  const task = outside.task(use('pay'));
  const workflow = await ask(task);
  const run = await runOf(task);
  await service.pending(run);
  await workflow.cancel();
  await expect(workflow.result()).rejects.toThrow(/cancel/i);
  await service.reach(run, 'cancelled');
});

test.each([
  ['is refused', 'clark', {}, 'unknown_agent'],
  ['fails', 'free', { budget: { max_turns: 1, on_exceeded: 'fail' } }, 'budget_exceeded'],
])('a run that %s fails the workflow with its code', async (_what, agent, fields, type) => {
  await startWorker();
  const error: any = await (
    await ask(outside.task(use('look')), agent, fields)
  )
    .result()
    .catch((error) => error);
  expect([error.cause.type, error.cause.cause?.type]).toContain(type);
});
