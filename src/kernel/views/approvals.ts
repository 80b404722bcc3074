import type { Approval, ApprovalQuery } from '../../domain/approval.js';
import { type Page, pageOf } from '../../domain/page.js';
import type { TokenTerms } from '../../domain/token.js';
import type { ApprovalRow, Db } from '../../platform/store/tables.js';
import { viewApproval } from '../approvals/approvals.js';
import { runsBelow } from '../journal/tree.js';
import { runsOfSubject } from '../tenants/subjects.js';

/** Oldest first, as an inbox is worked. With a token, only those of its own runs. */
export async function listApprovals(
  db: Db,
  tenant: string,
  filter: ApprovalQuery,
  view: (row: ApprovalRow) => Approval | Promise<Approval> = viewApproval,
  token?: TokenTerms,
): Promise<Page<Approval>> {
  let query = db.selectFrom('approvals').selectAll().where('tenant', '=', tenant);
  if (token) query = query.where('run_id', 'in', runsOfSubject(db, tenant, token));
  for (const column of ['status', 'kind'] as const) {
    const wanted = filter[column];
    if (wanted !== undefined) query = query.where(column, '=', wanted);
  }
  if (filter.run_id) {
    const run = await db
      .selectFrom('runs')
      .select(['id', 'root_run_id'])
      .where('id', '=', filter.run_id)
      .executeTakeFirst();
    if (!run) return { data: [], next_cursor: null };
    const own = db.selectFrom('runs').select('id').where('id', '=', run.id);
    query = query.where('run_id', 'in', own.unionAll(runsBelow(db, run).select('id')));
  }
  if (filter.cursor) query = query.where('id', '>', filter.cursor);
  const rows = await query
    .orderBy('id')
    .limit(filter.limit + 1)
    .execute();
  const approvals = [];
  for (const row of rows) approvals.push(await view(row));
  return pageOf(approvals, filter.limit, (last) => last.id);
}
