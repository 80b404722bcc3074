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
import { type ScheduleSettings, cronFields } from '../domain/schedule.js';
import type { ScheduleRow } from '../store/integration-tables.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import type { TemporalLink } from './link.js';

const SCHEDULES_PER_SWEEP = 50;

const POLICIES: Record<ScheduleSettings['overlap'], ScheduleOverlapPolicy> = {
  skip: 'SKIP',
  queue: 'BUFFER_ONE',
  replace: 'CANCEL_OTHER',
  allow: 'ALLOW_ALL',
};

/** The store says what the schedules are, so they come back by themselves on a new Temporal or after a restore. */
export async function syncSchedules(db: Db, link: TemporalLink): Promise<void> {
  const place = `${link.id} ${link.taskQueue} `;
  const stale = sql<boolean>`(synced is null or synced <> cast(${place} as text) || cast(version as text))`;
  const rows = await db
    .selectFrom('schedules')
    .selectAll()
    .where(stale)
    .orderBy('updated_at', 'desc')
    .limit(SCHEDULES_PER_SWEEP)
    .execute();
  const outcomes = await Promise.allSettled(
    rows.map(async (row) => {
      const { tenant, name, version } = row;
      await link.call((client) => push(client, link.taskQueue, row));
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
    }),
  );
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}

async function push(
  client: Client,
  taskQueue: string,
  { tenant, name, is_deleted, settings: stored }: ScheduleRow,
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
    spec: { cronExpressions: expressionsOf(cron), timezone: time_zone },
    action: {
      type: 'startWorkflow',
      workflowType: SCHEDULE_WORKFLOW,
      workflowId: scheduleId,
      taskQueue,
      args: [{ tenant, name } satisfies ScheduleRef],
    },
    policies: { overlap: POLICIES[overlap], catchupWindow: durationMs(catch_up) },
    state: { paused },
  } satisfies Omit<ScheduleOptions, 'scheduleId'>;
  try {
    await client.schedule.create({ scheduleId, ...options });
  } catch (error) {
    if (!(error instanceof ScheduleAlreadyRunning)) throw error;
    await handle.update(() => options);
  }
}

/** Where both kinds of day are given, cron means either of them, and Temporal both at once. */
function expressionsOf(cron: string): string[] {
  const [second, minute, hour, day, month, weekday] = cronFields(cron);
  const days =
    day === '*' || weekday === '*'
      ? [[day, weekday]]
      : [
          [day, '*'],
          ['*', weekday],
        ];
  return days.map(([ofMonth, ofWeek]) => [second, minute, hour, ofMonth, month, ofWeek, '*'].join(' '));
}
