// When a cron expression comes due in a time zone. Both `next_run_at` and Temporal's calendars come from here.
import { CronPattern } from 'croner';

export const MINUTE_MS = 60_000;
export const DAY_MS = 86_400_000;
/** The longest wait for a 29 February. */
const MAX_DAYS_BETWEEN_RUNS = 8 * 366;

const NICKNAMES = new Map([
  ['@hourly', '0 * * * *'],
  ['@daily', '0 0 * * *'],
  ['@weekly', '0 0 * * 0'],
  ['@monthly', '0 0 1 * *'],
  ['@yearly', '0 0 1 1 *'],
]);
/** Classic cron, without extensions such as `L` and `#`. */
const PART = /^(\*(\/\d+)?|(\d+|[a-z]{3})(-(\d+|[a-z]{3})(\/\d+)?)?)$/i;

export interface Recurrence {
  cron: string;
  time_zone: string;
}

/** The times that belong to one day of the zone's calendar. */
export interface DueDay {
  /** The instant that `minutes` count from. */
  start: number;
  /** The minutes in order. Days with no change of clocks share one array. */
  minutes: number[];
  /** The seconds within each of those minutes, in order. */
  seconds: number[];
}

/** The first time after `now`. Throws if `cron` is malformed. */
export function nextTime(recurrence: Recurrence, now = Date.now()): Date | null {
  let next = Infinity;
  for (const { start, minutes, seconds } of dueDays(recurrence, now)) {
    // A change of clocks at midnight makes two days overlap, so the first day may not have the first time.
    if (start - DAY_MS > next) break;
    const timesIn = (minute: number) => seconds.map((second) => start + minute * MINUTE_MS + second * 1000);
    const minute = minutes.find((each) => start + each * MINUTE_MS + (seconds.at(-1) ?? 0) * 1000 > now);
    if (minute !== undefined) next = Math.min(next, ...timesIn(minute).filter((time) => time > now));
  }
  return next === Infinity ? null : new Date(next);
}

/**
 * The days on which it comes due, from shortly before `from` until eight years after.
 *
 * Each time comes once. One that the clocks skip is read by the old clock, so 02:30 becomes 03:30, and of
 * one that they repeat the first counts. An expression for every hour is meant to keep a steady pace, so
 * it follows the clocks instead: it has nothing in a skipped hour, and runs in both copies of a repeated one.
 */
export function* dueDays({ cron, time_zone }: Recurrence, from: number): Generator<DueDay> {
  const pattern = parse(cron);
  const [hours, seconds] = [indexesIn(pattern.hour), indexesIn(pattern.second)];
  const minutes = hours.flatMap((hour) => indexesIn(pattern.minute).map((minute) => hour * 60 + minute));
  const offsetAt = offsetsIn(time_zone);
  const today = Math.floor(from / DAY_MS);

  for (let day = today - 2; day <= today + MAX_DAYS_BETWEEN_RUNS; day++) {
    // This is midnight as the zone's clocks show it. No zone is a whole day from UTC, so the real day is within `around`.
    const midnight = day * DAY_MS;
    if (!isDueOn(pattern, new Date(midnight))) continue;
    const around = [midnight - DAY_MS, midnight + 2 * DAY_MS] as const;
    const [before, after] = [offsetAt(around[0]), offsetAt(around[1])];
    const start = midnight - before;
    if (before === after) {
      yield { start, minutes, seconds };
      continue;
    }

    const change = (changeBetween(offsetAt, ...around) - start) / MINUTE_MS;
    const shift = (after - before) / MINUTE_MS;
    const moved = minutes.flatMap((byOldClock) => {
      const byNewClock = byOldClock - shift;
      const real = byOldClock < change ? [byOldClock] : [];
      if (byNewClock >= change) real.push(byNewClock);
      return hours.length === 24 ? real : [real[0] ?? byOldClock];
    });
    yield { start, minutes: [...new Set(moved)].sort((a, b) => a - b), seconds };
  }
}

function parse(cron: string): CronPattern {
  const given = (NICKNAMES.get(cron.trim()) ?? cron).trim().split(/\s+/);
  const fields = given.length === 5 ? ['0', ...given] : given;
  if (fields.length !== 6 || !fields.every((field) => field.split(',').every((part) => PART.test(part))))
    throw new Error('expected five fields of numbers, names, ranges and steps, such as "30 9 * * mon-fri"');
  return new CronPattern(fields.join(' '));
}

const indexesIn = (flags: number[]) => flags.flatMap((isSet, index) => (isSet ? [index] : []));

/** Where both kinds of day are given, cron means either of them. */
function isDueOn(pattern: CronPattern, date: Date): boolean {
  const matches = [pattern.day[date.getUTCDate() - 1], pattern.dayOfWeek[date.getUTCDay()]];
  const isDay = pattern.starDOM || pattern.starDOW ? matches.every(Boolean) : matches.some(Boolean);
  return isDay && Boolean(pattern.month[date.getUTCMonth()]);
}

/** Returns a function that says how many milliseconds the zone is ahead of UTC at an instant. */
function offsetsIn(timeZone: string): (time: number) => number {
  const format = new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' });
  return (time) => {
    const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d\d):(\d\d)/.exec(format.format(time)) ?? [];
    return (sign === '-' ? -1 : 1) * (Number(hours) * 60 + Number(minutes)) * MINUTE_MS;
  };
}

/** The first minute that has the offset of `late` and not that of `early`. */
function changeBetween(offsetAt: (time: number) => number, early: number, late: number): number {
  const before = offsetAt(early);
  while (late - early > MINUTE_MS) {
    const middle = early + Math.floor((late - early) / 2 / MINUTE_MS) * MINUTE_MS;
    if (offsetAt(middle) === before) early = middle;
    else late = middle;
  }
  return late;
}
