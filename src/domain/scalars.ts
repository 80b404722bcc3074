import ms, { type StringValue } from 'ms';
import { v7 } from 'uuid';
import { z } from 'zod';

/** The name of an agent, tool, provider or secret. Providers accept no wider set for tool names. */
export const Name = z.string().regex(/^[\w-]{1,64}$/, 'use 1 to 64 letters, digits, "_" or "-"');

export const EnvName = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, 'expected the name of an environment variable, not its value');

type IdKind = 'run' | 'thr' | 'apr' | 'key' | 'mem' | 'whk' | 'msg' | 'pau' | 'sig' | 'tok' | 'bkt';

/** Ids sort by the time they were made, so lists page on them. */
export function newId(kind: IdKind): string {
  return `${kind}_${v7().replaceAll('-', '')}`;
}

/** An id begins with the time at which it was made, so a range of times is a range of ids. */
export function timeOfId(id: string): number {
  return parseInt(id.slice(-32, -20), 16);
}

export function firstIdAt(kind: IdKind, ms: number): string {
  return `${kind}_${Math.max(0, ms).toString(16).padStart(12, '0').padEnd(32, '0')}`;
}

export function idOf(kind: IdKind) {
  return z.string().regex(new RegExp(`^${kind}_[0-9a-f]{32}$`), `expected an id like "${kind}_…"`);
}

const DURATION_HINT = 'expected a duration with a unit, such as "30s", "15m", "24h" or "7d"';

/** Text that is no duration stops here, so a further check can safely call `durationMs`. */
export const Duration = z
  .string(DURATION_HINT)
  .regex(/^\d{1,6}(\.\d{1,3})? ?(ms|[smhdMHDS]|(sec|second|min|minute|hour|day)s?)$/, {
    error: DURATION_HINT,
    abort: true,
  });

/** The most that `setTimeout` takes. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function durationMs(duration: string): number {
  return Math.round(ms(duration as StringValue));
}

export const Timestamp = z.iso.datetime();

export function timestamp(epochMs: number): string;
export function timestamp(epochMs: number | null): string | null;
export function timestamp(epochMs: number | null): string | null {
  return epochMs === null ? null : new Date(epochMs).toISOString();
}

/** Rewrites the other usual forms of a time, such as "2030-01-31 09:00+0200", as the one that Zod and `Date` take. */
export function toIsoTime(text: string): string {
  return text
    .trim()
    .toUpperCase()
    .replace(/[ T](\d\d:\d\d)(:\d\d)?/, (_, time: string, seconds = ':00') => `T${time}${seconds}`)
    .replace(/(T[\d:.]+) ?([+-]\d\d):?(\d\d)?$/, (_, time: string, hours: string, minutes = '00') => {
      return `${time}${hours}:${minutes}`;
    });
}

export const Failure = z.object({ code: z.string(), message: z.string() });

export const WebAddress = z
  .url({ protocol: /^https?$/, error: 'expected an http or https URL', abort: true })
  .refine((url) => !/^[^/]*\/\/[^/]*@|\$\{/.test(url), 'a URL can hold no credentials or placeholders');

export const PageLimit = z.coerce.number().int().min(1).max(1000).default(100);

/** A step number or an event id, as it comes in a path, a query or a header. */
export const Ordinal = z.coerce
  .number()
  .int()
  .min(0)
  .max(2 ** 31 - 1);
