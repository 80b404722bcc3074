import { APPROVAL_KINDS, type Decision } from '../../domain/approval.js';
import { type BulkDecision, type Decided, type WhichApprovals, splitDecision } from '../../domain/bulk.js';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import type { Store } from '../../platform/store/store.js';
import { type ApprovalRow, unpack } from '../../platform/store/tables.js';
import { findApproval } from '../approvals/approvals.js';
import { type Decisions, WAIT_FOR_WORKER_MS } from '../approvals/decide.js';
import type { Caller } from '../tenants/caller.js';
import { matchesFilter } from '../views/filter.js';
import { asOutcome, mapInTurns } from './each.js';

const UNKNOWN = { run_id: null, tool: null, arguments: null, status: null };

/** Takes one decision on many approvals. Each is vetted and recorded as if it had come alone. */
export class BulkDecisions {
  constructor(
    private readonly store: Store,
    private readonly decisions: Decisions,
  ) {}

  async decideMany(caller: Caller, request: BulkDecision): Promise<Page<Decided>> {
    const { store, decisions } = this;
    const { decision, which } = splitDecision(request);
    const page = which.approval_ids
      ? { data: [...new Set(which.approval_ids)], next_cursor: null }
      : await this.#findPending(caller.tenant, which, decision);

    const recorded = await mapInTurns(page.data, async (approvalId) => {
      const row = await findApproval(store.db, caller.tenant, approvalId).catch((error: unknown) => {
        asOutcome(error);
      });
      const record = async () => {
        if (row && !which.approval_ids) requireOrdinary(row, decision);
        await decisions.record(caller, { approvalId, decision, isDryRun: which.dry_run });
      };
      return { approvalId, row, refusal: await record().then(() => null, asOutcome) };
    });
    // The workers take them side by side, so all share one deadline.
    const deadline = Date.now() + WAIT_FOR_WORKER_MS;
    const data = await mapInTurns(recorded, async ({ approvalId, row, refusal }): Promise<Decided> => {
      if (!row) return { approval_id: approvalId, ...UNKNOWN, refusal };
      const { run_id, tool, status } = row;
      const listed = {
        approval_id: approvalId,
        run_id,
        tool,
        arguments: unpack(row.arguments),
        status,
        refusal,
      };
      if (refusal ?? which.dry_run) return listed;
      return decisions.awaitWorker(row, Math.max(0, deadline - Date.now())).then(
        (taken) => ({ ...listed, status: taken.status }),
        (error: unknown) => ({ ...listed, refusal: asOutcome(error) }),
      );
    });
    return { ...page, data };
  }

  /** The open approvals of the runs that match, and of their sub-agents, that can take this decision. Oldest first. */
  async #findPending(tenant: string, which: WhichApprovals, decision: Decision): Promise<Page<string>> {
    const { db } = this.store;
    const { tool, kind, limit, cursor = '' } = which;
    const pending = db
      .selectFrom('approvals')
      .innerJoin('runs', 'runs.id', 'approvals.run_id')
      .select(['approvals.id', 'kind', 'tool', 'calls', 'already_made'])
      .select((eb) => eb.fn.coalesce('runs.root_run_id', 'runs.id').as('root_id'))
      .where('approvals.tenant', '=', tenant)
      .where('approvals.status', '=', 'pending')
      .where('decision', 'is', null)
      .where('approvals.id', '>', cursor);
    let query = db
      .selectFrom(pending.as('pending'))
      .selectAll()
      .where(await matchesFilter(this.store, tenant, which, 'pending.root_id'));
    if (kind) query = query.where('kind', '=', kind);
    if (tool) query = query.where('tool', '=', tool);
    const rows = await query
      .orderBy('id')
      .limit(limit + 1)
      .execute();
    const page = pageOf(rows, limit, ({ id }) => id);
    const isOnlyAbout = ({ calls }: Pick<ApprovalRow, 'calls'>) =>
      tool === undefined || (unpack(calls) ?? []).every((call) => call.tool === tool);
    const chosen = page.data.filter((row) => isOnlyAbout(row) && takes(row, decision));
    return { ...page, data: chosen.map(({ id }) => id) };
  }
}

/** Whoever approves by a filter has not read each warning, and would pay twice or pass a limit unawares. */
function requireOrdinary({ already_made, allowances }: ApprovalRow, { decision }: Decision): void {
  if (decision !== 'approve' || (already_made ?? allowances) === null) return;
  const warning = already_made ? 'was already made' : 'is past an allowance';
  throw new Refusal(
    'invalid_request',
    `This call ${warning}. To approve it all the same, name its approval.`,
  );
}

function takes({ kind, already_made }: Pick<ApprovalRow, 'kind' | 'already_made'>, { decision }: Decision) {
  const { decisions, ifAlreadyMade = [] } = APPROVAL_KINDS[kind];
  return decisions.includes(decision) || (already_made !== null && ifAlreadyMade.includes(decision));
}
