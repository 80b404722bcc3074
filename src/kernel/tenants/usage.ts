import { nanosToUsd } from '../../domain/money.js';
import { type Page, pageOf } from '../../domain/page.js';
import type { Usage, UsageQuery } from '../../domain/tenancy.js';
import { addToRow } from '../../platform/store/statements.js';
import { type Db, type LedgerRow, type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { type Caller, scopeFor } from './caller.js';

/** In UTC, as `2030-01-31`. */
export function dayOf(epochMs: number): string {
  return new Date(epochMs).toISOString().slice(0, 10);
}

/** Whose usage it is, and when. A `RunChange` is one. */
export interface Account {
  db: Db;
  now: number;
  run: Pick<RunRow, 'tenant' | 'agent' | 'rehearsal' | 'purse_id'>;
}

export async function addUsage(
  change: Account,
  {
    model,
    input_tokens,
    output_tokens,
    nanos,
    unpriced,
  }: Pick<LedgerRow, 'model' | 'input_tokens' | 'output_tokens' | 'nanos' | 'unpriced'>,
  model_calls = 1,
): Promise<void> {
  const amounts = { model_calls, unpriced_calls: unpriced * model_calls, input_tokens, output_tokens, nanos };
  const { tenant, agent, rehearsal } = change.run;
  const key = {
    tenant,
    day: dayOf(change.now),
    agent,
    model,
    is_rehearsal: rehearsal === null ? 0 : 1,
  } as const;
  await addToRow(change.db, 'usage', key, amounts);
}

/** Oldest day first, so that new rows do not move a page. */
export async function listUsage(
  db: Db,
  caller: Caller,
  { from, to, agent, model, limit, cursor, tenant: named }: UsageQuery,
): Promise<Page<Usage>> {
  const tenant = scopeFor(caller, named);
  let query = db.selectFrom('usage').selectAll();
  if (tenant !== undefined) query = query.where('tenant', '=', tenant);
  if (agent !== undefined) query = query.where('agent', '=', agent);
  if (model !== undefined) query = query.where('model', '=', pack(model));
  if (from) query = query.where('day', '>=', from);
  if (to) query = query.where('day', '<=', to);
  const rows = await query
    .orderBy('day')
    .orderBy('tenant')
    .orderBy('agent')
    .orderBy('model')
    .orderBy('is_rehearsal')
    .limit(limit + 1)
    .offset(cursor)
    .execute();
  return pageOf(
    rows.map(({ nanos, is_rehearsal, ...row }) => ({
      ...row,
      model: unpack(row.model),
      rehearsal: is_rehearsal === 1,
      cost_usd: nanosToUsd(nanos),
    })),
    limit,
    () => cursor + limit,
  );
}
