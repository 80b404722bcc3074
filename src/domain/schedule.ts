import { z } from 'zod';
import { nextTime } from './cron.js';
import { Submission } from './run.js';
import { Duration, Name, PageLimit, Timestamp, durationMs } from './scalars.js';
import { messageOf } from './text.js';

const CronText = z
  .string()
  .max(120)
  .superRefine((cron, context) => {
    try {
      if (!nextTime({ cron, time_zone: 'UTC' })) throw new Error('it would never come due');
    } catch (error) {
      context.addIssue(messageOf(error).replace(/^CronPattern: /, ''));
    }
  });

const TimeZone = z
  .string()
  .max(64)
  .transform((zone, context) => {
    try {
      if (/^[+-]/.test(zone)) throw new RangeError();
      const known = new Intl.DateTimeFormat('en', { timeZone: zone }).resolvedOptions().timeZone;
      // In its own letter case, which Temporal minds, but not under an older name.
      return known.toLowerCase() === zone.toLowerCase() || !/^[A-Z]/.test(zone) ? known : zone;
    } catch {
      context.addIssue('expected a time zone such as "Europe/Berlin"');
      return z.NEVER;
    }
  });

export const ScheduleSettings = z.strictObject({
  cron: CronText.describe('When it fires, as a cron expression'),
  time_zone: TimeZone.default('UTC').describe('The zone of `cron`, such as `Europe/Berlin`'),
  run: Submission.omit({ images: true, on_busy: true, chat: true, setup: true, left_out: true }).describe(
    'What is submitted each time, with its budget',
  ),
  overlap: z
    .enum(['skip', 'queue', 'replace', 'allow'])
    .default('skip')
    .describe('If the last run has not ended'),
  max_total_usd: z.number().min(0).max(1_000_000).optional().describe('For all of its runs together'),
  catch_up: Duration.refine((time) => durationMs(time) >= 10_000, 'at least 10s')
    .default('1h')
    .describe('How late a run may start after an outage'),
  paused: z.boolean().default(false).describe('Whether it is kept from firing'),
});
export type ScheduleSettings = z.infer<typeof ScheduleSettings>;

export const Schedule = z.object({
  name: z.string(),
  ...ScheduleSettings.shape,
  cron: z.string(),
  time_zone: z.string(),
  run: ScheduleSettings.shape.run.omit({ context: true }),
  next_run_at: Timestamp.nullable(),
  last_skipped: z.string().nullable().describe('Why no run was submitted when it last came due'),
  total_usd: z.number().describe('Spent by its runs, or allowed to those that are live'),
  reserved_usd: z.number().describe('The part of `total_usd` that its live runs have not spent'),
  updated_at: Timestamp,
});
export type Schedule = z.infer<typeof Schedule>;

export const ScheduleQuery = z.strictObject({ limit: PageLimit, cursor: Name.optional() });
export type ScheduleQuery = z.infer<typeof ScheduleQuery>;

export const ScheduleFire = z.object({
  at: Timestamp,
  run_id: z.string().nullable(),
  skipped: z.string().nullable().describe('Why no run was submitted'),
});
export type ScheduleFire = z.infer<typeof ScheduleFire>;
