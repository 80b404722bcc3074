import { z } from 'zod';
import { JsonObject } from './json.js';
import { Name, PageLimit, Timestamp, idOf } from './scalars.js';

/** The admins of this tenant are the operators: they manage every tenant. */
export const DEFAULT_TENANT = 'default';

export const Role = z.enum(['read', 'submit', 'approve', 'admin']);
export type Role = z.infer<typeof Role>;

export const NewKey = z.strictObject({
  tenant: Name.optional().describe('Default: the caller’s'),
  roles: z.array(Role).min(1).max(8),
  name: Name.optional().describe('What `approvers` and the audit trail call it. Default: its id'),
});
export type NewKey = z.infer<typeof NewKey>;

export const ApiKey = z.object({
  id: z.string(),
  tenant: z.string(),
  name: z.string(),
  roles: z.array(Role),
  created_at: Timestamp,
  revoked_at: Timestamp.nullable(),
});
export type ApiKey = z.infer<typeof ApiKey>;

export const TenantQuery = z.strictObject({ tenant: Name.optional().describe('For admins of `default`') });

export const KeyQuery = TenantQuery.extend({ limit: PageLimit, cursor: idOf('key').optional() });
export type KeyQuery = z.infer<typeof KeyQuery>;

const Count = z.int().min(1).optional();
const Usd = z.number().min(0).max(1_000_000).optional();

export const Quotas = z.strictObject({
  requests_per_minute: Count.describe('Model calls a minute. Further calls wait'),
  tokens_per_minute: Count.describe('Tokens a minute. Further model calls wait'),
  usd_per_day: Usd.describe('Dollars a day (UTC). Beyond it, runs wait for `budget`'),
  usd_per_month: Usd.describe('Dollars a month (UTC). Beyond it, runs wait for `budget`'),
  concurrent_runs: Count.describe(
    'Runs that have started and not ended. Further runs stay `queued`, and start in order',
  ),
  submissions_per_minute: Count.describe('Submissions and replays a minute. Further ones get 429'),
  queued_runs: Count.describe('Runs that are `queued`. Further submissions and replays get 429'),
});
export type Quotas = z.infer<typeof Quotas>;

export function capsDollars(quotas: Quotas): boolean {
  return quotas.usd_per_day !== undefined || quotas.usd_per_month !== undefined;
}

export const UsageQuery = TenantQuery.extend({
  agent: Name.optional(),
  model: z.string().max(256).optional(),
  from: z.iso.date().optional().describe('The first day, in UTC'),
  to: z.iso.date().optional().describe('The last day'),
  limit: PageLimit,
  cursor: z.coerce.number().int().min(0).default(0),
});
export type UsageQuery = z.infer<typeof UsageQuery>;

export const Usage = z.object({
  day: z.string(),
  tenant: z.string(),
  agent: z.string(),
  model: z.string(),
  rehearsal: z.boolean().describe('Rehearsals and backtests have rows of their own'),
  model_calls: z.int(),
  input_tokens: z.int(),
  output_tokens: z.int(),
  cost_usd: z.number(),
  unpriced_calls: z.int().describe('Calls whose cost is not in `cost_usd`, as the model has no price'),
});
export type Usage = z.infer<typeof Usage>;

export const AuditType = z.enum([
  'verdict',
  'grant.withdrawn',
  'budget.changed',
  'mode.changed',
  'thread.deleted',
  'memory.changed',
  'run.replayed',
  'run.cancelled',
  'feedback.given',
  'backtest.created',
  'backtest.cancelled',
  'backtest.deleted',
  'pause.created',
  'pause.lifted',
  'signal.sent',
  'callback.received',
  'key.created',
  'key.revoked',
  'token.created',
  'webhook.created',
  'webhook.deleted',
  'schedule.saved',
  'schedule.deleted',
  'run.deleted',
  'agent.saved',
  'agent.deleted',
  'secret.set',
  'secret.deleted',
  'skill.installed',
  'skill.deleted',
  'vault.rotated',
]);
export type AuditType = z.infer<typeof AuditType>;

export const VerdictSource = z.enum([
  'policy',
  'rule',
  'judge',
  'person',
  'timeout',
  'middleware',
  'allowance',
]);
export type VerdictSource = z.infer<typeof VerdictSource>;

export const AuditEntry = z.object({
  id: z.int(),
  at: Timestamp,
  tenant: z.string(),
  type: AuditType,
  run_id: z.string().nullable(),
  source: VerdictSource.nullable(),
  key: z.string().nullable().describe('The name of the API key that did it'),
  key_id: z.string().nullable(),
  data: JsonObject,
});
export type AuditEntry = z.infer<typeof AuditEntry>;

export const AuditQuery = TenantQuery.extend({
  type: AuditType.optional(),
  source: VerdictSource.optional(),
  run_id: idOf('run').optional(),
  key: Name.optional(),
  key_id: Name.optional(),
  since: z.iso.datetime({ offset: true }).optional(),
  limit: PageLimit,
  cursor: z.coerce.number().int().min(0).optional(),
});
export type AuditQuery = z.infer<typeof AuditQuery>;

export const Identity = z.object({
  tenant: z.string(),
  key: z.string().describe('Its name'),
  roles: z.array(Role),
});
export type Identity = z.infer<typeof Identity>;

export const Token = z.object({ token: z.string(), expires_at: Timestamp });
export type Token = z.infer<typeof Token>;
