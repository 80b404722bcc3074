// Limits on what tools do, as budgets are on what models cost.
import { z } from 'zod';
import { OrdinalPageQuery } from './page.js';
import { idOf } from './scalars.js';
import { TenantQuery } from './tenancy.js';

const AMOUNT_HINT = 'expected a number of zero or more, ${arguments.NAME} or ${context.KEY}';
const Amount = z.union(
  [z.number().min(0), z.string().regex(/^(\$\{(arguments|context)\.[^}]+\}|\d+(\.\d+)?)$/, AMOUNT_HINT)],
  AMOUNT_HINT,
);
const Limit = z.number().min(0).optional();

export const AllowanceSettings = z
  .strictObject({
    tools: z
      .record(z.string(), Amount, 'expected a map from each tool to what a call of it counts for')
      .refine((tools) => Object.keys(tools).length > 0, 'name at least one tool')
      .describe(
        'What one call of each tool counts for: a number, `${arguments.NAME}` or `${context.KEY}`. A tool’s name may end in `*`, and the first match counts',
      ),
    per_run: Limit.describe('The limit for one run, with its sub-agents and its replays'),
    per_day: Limit.describe('The limit for each tenant in a day (UTC)'),
    per_month: Limit.describe('The limit for each tenant in a month (UTC)'),
  })
  .refine(
    ({ per_run, per_day, per_month }) => (per_run ?? per_day ?? per_month) !== undefined,
    'give at least one of per_run, per_day and per_month',
  );
export type AllowanceSettings = z.infer<typeof AllowanceSettings>;

export const Period = z.enum(['day', 'month', 'run']);
export type Period = z.infer<typeof Period>;

export const Allowance = z.object({
  name: z.string(),
  period: Period.describe('Days and months are in UTC'),
  limit: z.number(),
  used: z.number().nullable().describe('Null for the period `run`, unless the query names a run'),
});
export type Allowance = z.infer<typeof Allowance>;

export const AllowanceQuery = TenantQuery.extend({
  run_id: idOf('run').optional(),
  ...OrdinalPageQuery.partial().shape,
});
export type AllowanceQuery = z.infer<typeof AllowanceQuery>;

/** What a call has taken from an allowance, and the accounts that it was booked to. */
export interface Drawn {
  name: string;
  amount: string;
  accounts: string[];
}
