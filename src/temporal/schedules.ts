import { setImmediate } from 'node:timers/promises';
import {
  type Client,
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  type ScheduleOptions,
  type ScheduleOverlapPolicy,
} from '@temporalio/client';
import { sql } from 'kysely';
import { SCHEDULE_WORKFLOW, type ScheduleRef } from '../domain/control.js';
import { durationMs } from '../domain/scalars.js';
import type { ScheduleSettings } from '../domain/schedule.js';
import type { ScheduleRow } from '../store/integration-tables.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import { calendarsOf } from './calendars.js';
import type { TemporalLink } from './link.js';

const SCHEDULES_PER_SWEEP = 50;
/** Temporal holds a year of each schedule's times, and gets new ones this often. That is about every 25 days. */
const RENEW_EVERY_MS = 2 ** 31;

/** Raise it when `push` changes, so that every schedule is pushed again. */
const FORMAT = 2;

const POLICIES: Record<ScheduleSettings['overlap'], ScheduleOverlapPolicy> = {
  // Temporal would skip a time without a trace, so each is started, and `startScheduledRun` skips it on record.
  skip: 'ALLOW_ALL',
  queue: 'BUFFER_ONE',
  replace: 'CANCEL_OTHER',
  allow: 'ALLOW_ALL',
};

/** The store says what the schedules are, so they come back by themselves on a new Temporal or after a restore. */
export async function syncSchedules(db: Db, link: TemporalLink, now = Date.now()): Promise<void> {
  const place = `${FORMAT} ${link.id} ${link.taskQueue} ${Math.floor(now / RENEW_EVERY_MS)} `;
  const stale = sql<boolean>`(synced is null or synced <> cast(${place} as text) || cast(version as text))`;
  const rows = await db
    .selectFrom('schedules')
    .selectAll()
    .where(stale)
    .orderBy('updated_at', 'desc')
    .limit(SCHEDULES_PER_SWEEP)
    .execute();
  const sync = async (row: ScheduleRow) => {
    const { tenant, name, version } = row;
    await link.call((client) => push(client, link.taskQueue, row, now));
    if (row.is_deleted)
      await db
        .deleteFrom('schedules')
        .where((eb) => eb.and({ tenant, name, version }))
        .execute();
    // Whatever the row's version is by now: if this one has overwritten a later one, the next sweep must see that.
    await db
      .updateTable('schedules')
      .set({ synced: place + version })
      .where((eb) => eb.and({ tenant, name }))
      .execute();
  };
  const failures: unknown[] = [];
  const syncs = [];
  for (const row of rows) {
    syncs.push(sync(row).catch((error: unknown) => failures.push(error)));
    // Working out a year of times takes some milliseconds, so requests get their turn in between.
    await setImmediate();
  }
  await Promise.all(syncs);
  if (failures.length > 0) throw failures[0];
}

async function push(
  client: Client,
  taskQueue: string,
  { tenant, name, is_deleted, settings: stored }: ScheduleRow,
  now: number,
): Promise<void> {
  const scheduleId = `${taskQueue}.${tenant}.${name}`;
  const handle = client.schedule.getHandle(scheduleId);
  if (is_deleted)
    return handle
      .delete()
      .catch((error: unknown) =>
        error instanceof ScheduleNotFoundError ? undefined : Promise.reject(error as Error),
      );

  const { cron, time_zone, overlap, catch_up, paused } = unpack(stored);
  const options = {
    spec: { cronExpressions: calendarsOf({ cron, time_zone }, now) },
    action: {
      type: 'startWorkflow',
      workflowType: SCHEDULE_WORKFLOW,
      workflowId: scheduleId,
      taskQueue,
      args: [{ tenant, name } satisfies ScheduleRef],
    },
    policies: { overlap: POLICIES[overlap], catchupWindow: durationMs(catch_up) },
    state: { paused, note: `${cron} (${time_zone})` },
  } satisfies Omit<ScheduleOptions, 'scheduleId'>;
  try {
    await client.schedule.create({ scheduleId, ...options });
  } catch (error) {
    if (!(error instanceof ScheduleAlreadyRunning)) throw error;
    await handle.update(() => options);
  }
}
