// The times at which a real Temporal server will start a schedule's runs.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { DAY_MS, type Recurrence } from '../../src/domain/cron.js';
import { ScheduleSettings } from '../../src/domain/schedule.js';
import { syncSchedules } from '../../src/features/schedules/sync.js';
import { ROOT_CALLER } from '../../src/kernel/tenants/keys.js';
import { TemporalLink } from '../../src/platform/temporal/link.js';
import { CLOCK_CHANGES } from '../support/clock-changes.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Services, openServices, silent } from '../support/in-process.js';
import { configFor } from '../support/outside.js';
import { startTemporal } from '../support/temporal.js';

const NEW_YEAR = Date.parse('2027-01-01');
const [outside, defer] = [useOutside(), useCleanup(afterAll)];
let services: Services;
let link: TemporalLink;
let count = 0;

beforeAll(async () => {
  services = await openServices(defer, 'SQLite', configFor(outside));
  const { address } = await startTemporal(defer);
  link = await TemporalLink.connect(
    { connection: { address }, namespace: 'default' },
    { storeId: services.store.id, log: silent, signal: new AbortController().signal },
  );
  defer(() => link.connection.close());
});

async function save({ cron, time_zone }: Recurrence): Promise<{ name: string; scheduleId: string }> {
  const name = `schedule-${++count}`;
  const run = { agent: 'clerk', input: 'x' };
  await services.schedules.save(ROOT_CALLER, name, ScheduleSettings.parse({ cron, time_zone, run }));
  return { name, scheduleId: `${link.taskQueue}.default.${name}` };
}

async function timesInTemporal(scheduleId: string, from: number, to: number): Promise<string[]> {
  const { startTime } = await link.client.workflowService.listScheduleMatchingTimes({
    namespace: link.namespace,
    scheduleId,
    startTime: { seconds: (from / 1000) as never },
    endTime: { seconds: (to / 1000) as never },
  });
  return startTime.map(({ seconds }) => new Date(Number(seconds) * 1000).toISOString());
}

test.each(CLOCK_CHANGES)('$title', async ({ from, times, ...recurrence }) => {
  const { scheduleId } = await save(recurrence);
  await syncSchedules(services.store.db, link, NEW_YEAR);
  expect(await timesInTemporal(scheduleId, from, Date.parse(times.at(-1)!))).toEqual(times);
});

test('a schedule that version 0.1 gave to Temporal with its time zone gets its skipped time back', async () => {
  const { db } = services.store;
  const { name, scheduleId } = await save({ cron: '30 2 * * *', time_zone: 'Europe/Berlin' });
  await link.client.schedule.create({
    scheduleId,
    spec: { cronExpressions: ['0 30 2 * * * *'], timezone: 'Europe/Berlin' },
    action: { type: 'startWorkflow', workflowType: 'scheduledRun', taskQueue: link.taskQueue },
  });
  await db
    .updateTable('schedules')
    .set({ synced: `${link.id} ${link.taskQueue} 1` })
    .where('name', '=', name)
    .execute();
  const thatNight = () =>
    timesInTemporal(scheduleId, Date.parse('2027-03-27T12:00Z'), Date.parse('2027-03-28T12:00Z'));
  expect(await thatNight()).toEqual([]);

  await syncSchedules(db, link, NEW_YEAR);
  expect(await thatNight()).toEqual(['2027-03-28T01:30:00.000Z']);
});

test('a schedule that nobody touches has a year of times ahead of it, years later too', async () => {
  const { scheduleId } = await save({ cron: '@daily', time_zone: 'UTC' });
  await syncSchedules(services.store.db, link, NEW_YEAR);
  const later = Date.parse('2030-01-01T12:00Z');
  await syncSchedules(services.store.db, link, later);
  expect(await timesInTemporal(scheduleId, later, later + 365 * DAY_MS)).toHaveLength(365);
});

test('a schedule whose next time is years away has that time', async () => {
  const { scheduleId } = await save({ cron: '0 0 29 2 *', time_zone: 'UTC' });
  const now = Date.parse('2028-06-01');
  await syncSchedules(services.store.db, link, now);
  expect(await timesInTemporal(scheduleId, now, Date.parse('2033-01-01'))).toEqual([
    '2032-02-29T00:00:00.000Z',
  ]);
});
