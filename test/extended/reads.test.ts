// A turn's plain reads are first tried as local activities. These are the ways out of that.
import { expect, test } from '@jest/globals';
import type { Client } from '@temporalio/client';
import { MAX_LOCAL_ATTEMPTS } from '../../src/domain/control.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => (config.tools.look.timeout = '1h'));

const hitsOf = (n: number) => outside.hits.filter(({ args }) => args.n === n).length;

async function historyOf(run: { id: string }, client?: Client) {
  const events = (await (client ?? (await service.temporal())).workflow.getHandle(run.id).fetchHistory())
    .events!;
  const scheduled = events.map((event) => event.activityTaskScheduledEventAttributes?.activityType?.name);
  return {
    ordinaryCalls: scheduled.filter((name) => name === 'callTool').length,
    workflowTasks: events.filter((event) => event.workflowTaskCompletedEventAttributes).length,
    timeouts: events.filter((event) => event.workflowTaskTimedOutEventAttributes).length,
  };
}

test('only a turn of nothing but reads is spared the task queue', async () => {
  const mixed = { calls: [['look'], ['save']] as [string][] };
  const run = await service.complete(outside.task(use('look'), use('look'), mixed, answer('ok')), {
    agent: 'free',
  });
  expect([outside.hits.length, (await historyOf(run)).ordinaryCalls]).toEqual([4, 2]);
});

test('only a read may use a connection again', async () => {
  await service.complete(outside.task(use('look'), use('save'), use('pay'), answer('ok')), { agent: 'free' });
  expect(outside.hits.map(({ headers }) => headers.connection)).toEqual(['keep-alive', 'close', 'close']);
});

// Temporal retries one activity after an error, while each try in an outage is an activity of its own.
test.each([
  [500, 1],
  [503, 2],
])('a read that is to be tried again after a %i becomes an ordinary activity', async (status, activities) => {
  outside.tools.look = () => (outside.hits.length < 3 ? { status } : 'seen');
  const task = outside.task(use('look'), answer('ok'));
  const run = await service.complete(task);
  expect([task.last.results, outside.hits.length, (await historyOf(run)).ordinaryCalls]).toEqual([
    ['seen'],
    3,
    activities,
  ]);
});

test('slow reads past the limit all run at once, each once, and hold up no other run', async () => {
  const release = latch<string>();
  outside.tools.look = () => release.opened;
  const runs: { id: string }[] = [];
  for (let n = 0; n < MAX_LOCAL_ATTEMPTS + 3; n++)
    runs.push(await service.submit(outside.task(use('look', { n }), answer('ok'))));
  await until(
    'every read to be in flight',
    () => new Set(outside.hits.map(({ args }) => args.n)).size === runs.length,
  );
  await service.complete(outside.task(answer('not held up')));
  // By then the first has outlasted the workflow task that started it.
  await until('its workflow task to be renewed', async () => (await historyOf(runs[0]!)).workflowTasks > 2);
  release.open('seen');
  for (const run of runs) await service.reach(run, 'completed');

  // Any three may be the ones over the limit. Only a stall, as in the next test, excuses a second try.
  const temporal = await service.temporal();
  const histories = await Promise.all(runs.map((run) => historyOf(run, temporal)));
  const unstalled = [...histories.entries()].filter(([, { timeouts }]) => timeouts === 0);
  expect(unstalled.map(([n]) => hitsOf(n))).toEqual(unstalled.map(() => 1));
  expect(histories.filter(({ ordinaryCalls }) => ordinaryCalls > 0).length).toBeGreaterThanOrEqual(3);
  expect(unstalled.filter(([, { ordinaryCalls }]) => ordinaryCalls > 0).length).toBeLessThanOrEqual(3);
});

test('a slow read that a stalled worker loses goes on as an ordinary activity, which outlasts stalls', async () => {
  outside.tools.look = () => (outside.hits.length === 1 ? never() : 'seen');
  const task = outside.task(use('look'), answer('ok'));
  const run = await service.submit(task);
  await until('the read', () => outside.hits.length > 0);
  const temporal = await service.temporal();
  service.process.kill('SIGSTOP');
  await until(
    'its workflow task to time out',
    async () => (await historyOf(run, temporal)).timeouts > 0,
  ).finally(() => service.process.kill('SIGCONT'));
  await service.reach(run, 'completed');
  expect([task.last.results, outside.hits.length, (await historyOf(run)).ordinaryCalls]).toEqual([
    ['seen'],
    2,
    1,
  ]);
});

test('a cancel ends a run whose read hangs', async () => {
  outside.tools.look = never;
  const run = await service.submit(outside.task(use('look')));
  await until('the read', () => outside.hits.length === 1);
  await service.post(`/v1/runs/${run.id}/cancel`);
  await service.reach(run, 'cancelled');
  expect([outside.hits.length, (await service.steps(run))[1].status]).toEqual([1, 'cancelled']);
});

test.each(['SIGKILL', 'SIGTERM'] as const)(
  'after %s a read that hung is made again, and one that ended is not',
  async (signal) => {
    await service.kill();
    await service.start('--drain', '1');
    outside.tools.look = ({ args }) => (args.n === 2 && hitsOf(2) === 1 ? never() : `seen ${args.n}`);
    const task = outside.task({ calls: [1, 2].map((n) => ['look', { n }]) }, answer('ok'));
    const run = await service.submit(task);
    await until(
      'one to end and one to hang',
      async () => hitsOf(2) === 1 && (await service.steps(run))[1]?.status === 'completed',
    );
    expect(await service.kill(signal)).toBe(signal === 'SIGTERM' ? 0 : null);
    await service.start();
    await service.reach(run, 'completed');
    expect([task.last.results, hitsOf(1), hitsOf(2), task.requests.length]).toEqual([
      ['seen 1', 'seen 2'],
      1,
      2,
      2,
    ]);
  },
);
