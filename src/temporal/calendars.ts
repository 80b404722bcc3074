import { DAY_MS, MINUTE_MS, type Recurrence, dueDays } from '../domain/cron.js';

/** A year, and the time until they are renewed. */
const DAYS_AHEAD = 400;
const MINUTES_PER_DAY = 1440;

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
export function calendarsOf(recurrence: Recurrence, now: number): string[] {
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
    // After it has been added, so that even the rarest schedule has a next time.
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
