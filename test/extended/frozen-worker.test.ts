import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { type Reply, answer, configFor } from '../support/outside.js';
import { Service } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { latch, until } from '../support/until.js';

/** Temporal's PENDING_ACTIVITY_STATE_STARTED. */
const STARTED = 2;

const outside = useOutside();
const defer = useCleanup();

describeWithPostgres('with two workers', () => {
  test('one that thaws with a task that timed out does not take the step from the other', async () => {
    const [temporal, DATABASE_URL] = await Promise.all([
      startTemporal(defer),
      createDatabase('PostgreSQL', defer),
    ]);
    const shared = { DATABASE_URL, TEMPORAL_ADDRESS: temporal.address, PERDURE_BLOB_DIR: scratchDir(defer) };
    const [frozen, other] = [new Service(defer, configFor(outside)), new Service(defer, configFor(outside))];
    for (const service of [frozen, other]) Object.assign(service.env, shared);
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
});
