import { setImmediate } from 'node:timers/promises';
import {
  type Client,
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  type ScheduleOptions,
  type ScheduleOverlapPolicy,
} from '@temporalio/client';
import { sql } from 'kysely';
import { SCHEDULE_WORKFLOW, type ScheduleRef } from '../../domain/control.js';
import { DAY_MS, MINUTE_MS, type Recurrence, dueDays } from '../../domain/cron.js';
import { durationMs } from '../../domain/scalars.js';
import type { ScheduleSettings } from '../../domain/schedule.js';
import { type Db, type ScheduleRow, unpack } from '../../platform/store/tables.js';
import type { TemporalLink } from '../../platform/temporal/link.js';

const SCHEDULES_PER_SWEEP = 50;
/** Temporal holds a year of each schedule's times, and gets new ones this often. That is about every 25 days. */
const RENEW_EVERY_MS = 2 ** 31;
/** Covers a year, plus the time until the calendars are renewed. */
const DAYS_AHEAD = 400;
const MINUTES_PER_DAY = 1440;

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
    // The row may be newer by now. Marking it with this version makes the next sweep push it again.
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
    return handle.delete().catch((error: unknown) => {
      if (!(error instanceof ScheduleNotFoundError)) throw error;
    });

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

/** Some times of a day in UTC. */
interface Times {
  /** Counted from the day in UTC on which the zone's day starts. */
  dayOffset: number;
  /** Cron's fields for the minute and the hour. */
  fields: string;
}

/**
 * A schedule's coming times, as Temporal's cron expressions in UTC with a year. Given a time zone, Temporal
 * would drop a time that the clocks skip, and either double or lose those that they repeat.
 */
function calendarsOf(recurrence: Recurrence, now: number): string[] {
  /** The days of the month, by the rest of their expression. */
  const calendars = new Map<string, number[]>();
  let last: { minutes: number[]; startMinute: number; times: Times[] } | undefined;

  for (const { start, minutes, seconds } of dueDays(recurrence, now)) {
    const startMinute = (start % DAY_MS) / MINUTE_MS;
    if (last?.minutes !== minutes || last.startMinute !== startMinute)
      last = { minutes, startMinute, times: groupTimes(minutes.map((minute) => startMinute + minute)) };
    for (const { dayOffset, fields } of last.times) {
      const date = new Date(start + dayOffset * DAY_MS);
      const rest = `${listOf(seconds)} ${fields} DAYS ${date.getUTCMonth() + 1} * ${date.getUTCFullYear()}`;
      append(calendars, rest, date.getUTCDate());
    }
    // The check comes after the day is added, so that even the rarest schedule has a next time.
    if (start > now + DAYS_AHEAD * DAY_MS) break;
  }
  return [...calendars].map(([rest, days]) => rest.replace('DAYS', listOf(days)));
}

/** Puts together the hours of a day that have the same minutes. */
function groupTimes(minutes: number[]): Times[] {
  const days = new Map<number, Map<number, number[]>>();
  for (const minute of minutes) {
    const dayOffset = Math.floor(minute / MINUTES_PER_DAY);
    const ofDay = minute - dayOffset * MINUTES_PER_DAY;
    const minutesByHour = days.get(dayOffset) ?? new Map<number, number[]>();
    days.set(dayOffset, minutesByHour);
    append(minutesByHour, Math.floor(ofDay / 60), ofDay % 60);
  }
  return [...days].flatMap(([dayOffset, minutesByHour]) => {
    const hoursByMinutes = new Map<string, number[]>();
    for (const [hour, ofHour] of minutesByHour) append(hoursByMinutes, listOf(ofHour), hour);
    return [...hoursByMinutes].map(([list, hours]) => ({ dayOffset, fields: `${list} ${listOf(hours)}` }));
  });
}

function append<Key>(lists: Map<Key, number[]>, key: Key, value: number): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}

/** `[1, 2, 3, 7]` becomes `1-3,7`. */
function listOf(numbers: number[]): string {
  const all = new Set(numbers);
  return [...all]
    .filter((number) => !all.has(number - 1))
    .map((first) => {
      let last = first;
      while (all.has(last + 1)) last++;
      return last === first ? first : `${first}-${last}`;
    })
    .join(',');
}
