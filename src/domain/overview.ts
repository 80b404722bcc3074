import { z } from 'zod';
import { Timestamp } from './scalars.js';
import { WaitReason } from './wait.js';

export const Overview = z.object({
  running: z.int(),
  queued: z.int(),
  waiting: z
    .array(
      z.object({
        waiting_for: WaitReason,
        runs: z.int().describe('A run that waits for two things is counted under both'),
        since: Timestamp.describe('When the one that has waited longest began to'),
      }),
    )
    .describe('Sub-agents count as their root, and rehearsals not at all'),
  spend: z.array(
    z.object({
      period: z.enum(['day', 'month']).describe('This one, in UTC'),
      cost_usd: z.number().describe('With rehearsals and backtests'),
      unpriced: z.boolean().describe('Some call’s cost is not in `cost_usd`, as its model has no price'),
      limit_usd: z.number().nullable().describe('The tenant’s quota'),
    }),
  ),
});
export type Overview = z.infer<typeof Overview>;
