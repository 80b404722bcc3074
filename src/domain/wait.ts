// Why a run or one of its steps is parked, and what ends that.
import { z } from 'zod';
import { Duration, Name, Timestamp, durationMs, idOf, timestamp } from './scalars.js';

/** The kinds of wait that give a run the status `waiting`. */
export const WaitReason = z.enum(['approval', 'budget', 'time', 'signal', 'callback', 'pause']);
export type WaitReason = z.infer<typeof WaitReason>;

/** The other kinds end by themselves, so a run keeps its status through them. */
export const WaitKind = z.enum([
  ...WaitReason.options,
  // A tool is unavailable.
  'outage',
  // An earlier run of its thread has not ended.
  'thread',
  // The tenant has as many live runs as it may.
  'queue',
  'rate_limit',
  // Calls in flight have reserved the money that it needs.
  'held_money',
]);
export type WaitKind = z.infer<typeof WaitKind>;

/** A parked step holds nothing. It is claimed again when its topic is woken, or when its time comes. */
export interface Wait {
  kind: WaitKind;
  /** When it ends at the latest. */
  until?: number;
  /** When to look again, if that is not `until`. */
  recheckAt?: number;
  topic?: string;
  /** What it waits for, in words that follow "waiting for". */
  detail?: string;
}

export const RunWait = z.object({
  run_id: z.string().describe('The run itself, or a sub-agent of it'),
  step: z.int().nullable().describe('The call that waits; null if the run waits to take its next step'),
  kind: WaitKind,
  until: Timestamp.nullable().describe('When it ends at the latest'),
  detail: z.string().nullable().describe('What it waits for, in words'),
});
export type RunWait = z.infer<typeof RunWait>;

export const LONGEST_WAIT_MS = 366 * 86_400_000;
/** A time that was "now" when it was written is a little past when it is read. */
const CLOCK_SLACK_MS = 60_000;

export const WaitTimeout = Duration.refine((text) => durationMs(text) <= LONGEST_WAIT_MS, 'at most a year');

/** Why nothing may wait until this time, if that is so. */
export function faultOfWakeTime(time: number, now: number): string | undefined {
  if (time < now - CLOCK_SLACK_MS) return `${timestamp(time)} is in the past; it is now ${timestamp(now)}`;
  return time > now + LONGEST_WAIT_MS ? `it is more than a year after now, ${timestamp(now)}` : undefined;
}

/** The keys with which the operator says what happens while a tool is unavailable. */
export const OutageSettings = z.object({
  retry_for: Duration.refine((text) => durationMs(text) <= 24 * 3_600_000, 'at most 24h')
    .default('30m')
    .describe('How long a call is retried while its endpoint is down, at most `24h`'),
  on_unavailable: z
    .enum(['fail', 'tell_model'])
    .default('fail')
    .describe(
      'What happens after `retry_for`: `fail` fails the run, and `tell_model` gives the model an error result',
    ),
});
export type OutageSettings = z.infer<typeof OutageSettings>;

export const NewPause = z.strictObject({
  agent: Name.optional().describe('Its runs, with their sub-agents'),
  tool: z.string().min(1).max(128).optional().describe('A name, or the start of one followed by `*`'),
  run_id: idOf('run').optional().describe('That run, with its sub-agents'),
  reason: z.string().max(1000).optional(),
  tenant: z
    .union([Name, z.literal('*')])
    .optional()
    .describe('For admins of `default`: another tenant, or `*` for all'),
});
export type NewPause = z.infer<typeof NewPause>;

export const Pause = z.object({
  id: z.string(),
  tenant: z.string(),
  agent: z.string().nullable(),
  tool: z.string().nullable(),
  run_id: z.string().nullable(),
  reason: z.string().nullable(),
  key: z.string().describe('The name of the API key that made it'),
  created_at: Timestamp,
});
export type Pause = z.infer<typeof Pause>;
