import type { Approval, ApprovalCounts, ApprovalQuery } from '../../domain/approval.js';
import { type Page, pageOf } from '../../domain/page.js';
import type { TokenTerms } from '../../domain/token.js';
import type { Store } from '../../platform/store/store.js';
import type { ApprovalRow, Db } from '../../platform/store/tables.js';
import { viewApproval } from '../approvals/approvals.js';
import { isDecider, termsOfRuns } from '../approvals/deciders.js';
import { signalTokenOf } from '../approvals/signal-tokens.js';
import { runsBelow } from '../journal/tree.js';
import type { Caller } from '../tenants/caller.js';
import { runsOfSubject } from '../tenants/subjects.js';

/** Oldest first, as an inbox is worked. With a token, only those of its own runs. */
export async function listApprovals(
  db: Db,
  tenant: string,
  filter: ApprovalQuery,
  view: (rows: ApprovalRow[]) => Approval[] | Promise<Approval[]> = (rows) => rows.map(viewApproval),
  token?: TokenTerms,
): Promise<Page<Approval>> {
  let query = db.selectFrom('approvals').selectAll().where('tenant', '=', tenant);
  if (token) query = query.where('run_id', 'in', runsOfSubject(db, tenant, token));
  for (const column of ['status', 'kind', 'tool'] as const) {
    const wanted = filter[column];
    if (wanted !== undefined) query = query.where(column, '=', wanted);
  }
  if (filter.ids) query = query.where('id', 'in', filter.ids.split(','));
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
  return pageOf(await view(rows), filter.limit, (last) => last.id);
}

export async function countApprovals(db: Db, tenant: string): Promise<ApprovalCounts> {
  const rows = await db
    .selectFrom('approvals')
    .select((eb) => ['tool', eb.fn.countAll().as('pending')])
    .where((eb) => eb.and({ tenant, status: 'pending' }))
    .groupBy('tool')
    .orderBy('tool')
    .execute();
  const tools = rows.map(({ tool, pending }) => ({ tool, pending: Number(pending) }));
  return { pending: tools.reduce((sum, { pending }) => sum + pending, 0), tools };
}

/** The approvals as this caller sees them: with what it takes to decide each one that it may. */
export async function viewApprovalsFor(
  store: Store,
  caller: Caller,
  rows: ApprovalRow[],
): Promise<Approval[]> {
  const isPending = ({ status }: ApprovalRow) => status === 'pending';
  const termsByRun = await termsOfRuns(store.db, rows.filter(isPending));
  return rows.map((row) => {
    const terms = termsByRun.get(row.run_id);
    const mayAct = isPending(row) && isDecider(terms, row, caller);
    const view = { ...viewApproval(row), may_decide: mayAct && row.decision === null };
    // A signal would act as the key itself, so a browser's token never gets this. Nor can it edit a call.
    if (!mayAct || caller.token) return view;
    const isEditable = view.may_decide && row.kind === 'tool_call' && row.calls === null;
    const tool = isEditable ? terms?.definition.tools.find(({ name }) => name === row.tool) : undefined;
    return {
      ...view,
      ...(tool && { parameters: tool.parameters }),
      signal_token: signalTokenOf(store, row.id, caller.keyId),
    };
  });
}

export async function viewApprovalFor(store: Store, caller: Caller, row: ApprovalRow): Promise<Approval> {
  const [view] = await viewApprovalsFor(store, caller, [row]);
  return view as Approval;
}
