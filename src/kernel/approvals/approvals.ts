import { isDeepStrictEqual } from 'node:util';
import { APPROVAL_KINDS, type Approval, type RecordedDecision } from '../../domain/approval.js';
import type { Gate } from '../../domain/control.js';
import { Refusal } from '../../domain/refusal.js';
import { idOf, timestamp } from '../../domain/scalars.js';
import type { Accepted } from '../../domain/tool-schema.js';
import { marksOfDecision } from '../../platform/store/correction-marks.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, type Db, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { refreshWaiting } from '../journal/progress.js';
import type { ToolResult } from '../journal/steps.js';
import type { RunAuthority } from '../policy/authority.js';
import { grantToRepeat } from '../policy/grants.js';
import { audit } from '../tenants/audit.js';

export function gateOf(approval: ApprovalRow): Gate {
  return { approvalId: approval.id, expiresAt: approval.expires_at };
}

export async function approvalOf(
  change: RunChange,
  { approval_id: id }: StepRow,
): Promise<ApprovalRow | undefined> {
  return id === null
    ? undefined
    : change.db.selectFrom('approvals').selectAll().where('id', '=', id).executeTakeFirst();
}

/** The only way for an approval to leave `pending`. A second call changes nothing. */
export async function closeApproval(
  change: RunChange,
  id: string,
  how: RecordedDecision | 'expired' | 'cancelled',
): Promise<void> {
  const status = typeof how === 'string' ? how : 'decided';
  const closed = await change.db
    .updateTable('approvals')
    .set({ status, decision: typeof how === 'string' ? null : pack(how), decided_at: change.now })
    .where('id', '=', id)
    .where('status', '=', 'pending')
    .returningAll()
    .executeTakeFirst();
  if (!closed) return;
  change.emitUpwards(`approval.${status}`, viewApproval(closed));
  if (how === 'cancelled' || (how !== 'expired' && how.via === 'late_result')) return;

  const marks = how !== 'expired' && marksOfDecision(how.decision, unpack(closed.arguments));
  if (marks && closed.kind === 'tool_call') change.root.update(marks);
  const { decision, actor, reason, edited_arguments, via } = viewApproval(closed);
  const isGrant = how !== 'expired' && how.decision.decision === 'approve' && how.decision.for_rest_of_run;
  for (const { step, tool } of unpack(closed.calls) ?? [closed]) {
    const entry = { ...change.owner, type: 'verdict' as const, by: how === 'expired' ? undefined : how };
    const data = {
      step,
      tool,
      verdict: decision ?? 'deny',
      approval_id: id,
      actor,
      via,
      reason,
      edited_arguments,
    };
    await audit(change.db, { ...entry, source: how === 'expired' ? 'timeout' : 'person', data });
    const granted = unpack(change.root.run.granted) ?? [];
    const grants = [tool, ...(closed.already_made ? [grantToRepeat(tool)] : [])].filter(
      (each) => !granted.includes(each),
    );
    if (!isGrant || grants.length === 0) continue;
    change.root.update({ granted: pack([...granted, ...grants]) });
    await audit(change.db, {
      ...entry,
      source: 'rule',
      data: { ...data, verdict: 'allow', reason: 'allowed for the rest of the run' },
    });
  }
}

export function viewApproval(row: ApprovalRow): Approval {
  const recorded = row.status === 'decided' ? unpack(row.decision) : null;
  const decision = recorded?.decision;
  const made = unpack(row.already_made);
  return {
    id: row.id,
    run_id: row.run_id,
    step: row.step,
    kind: row.kind,
    status: row.status,
    tool: row.tool,
    arguments: unpack(row.arguments),
    agent: row.agent,
    task: unpack(row.task) ?? '',
    said: unpack(row.said),
    why: unpack(row.why ?? row.detail) ?? '',
    detail: unpack(row.detail),
    shown: unpack(row.shown),
    preview: unpack(row.preview),
    diff: unpack(row.diff),
    calls: unpack(row.calls)?.map((call) => ({ shown: null, preview: null, ...call })) ?? null,
    already_made: made && { run_id: made.run_id, step: made.step },
    allowances: unpack(row.allowances),
    approvers: unpack(row.approvers),
    stored_decision: (row.status === 'pending' && unpack(row.decision)?.decision.decision) || null,
    decision: decision?.decision ?? null,
    edited_arguments: decision?.decision === 'approve' ? (decision.arguments ?? null) : null,
    answer: decision?.decision === 'answer' ? decision.answer : null,
    reason: decision?.reason ?? null,
    actor: decision?.actor ?? recorded?.token?.subject ?? recorded?.key ?? null,
    key: recorded?.key ?? null,
    via: recorded?.via ?? null,
    created_at: timestamp(row.created_at),
    expires_at: timestamp(row.expires_at),
    decided_at: timestamp(row.decided_at),
  };
}

export async function findApproval(db: Db, tenant: string, id: string): Promise<ApprovalRow> {
  const query = db.selectFrom('approvals').selectAll().where('id', '=', id).where('tenant', '=', tenant);
  const approval = idOf('apr').safeParse(id).success ? await query.executeTakeFirst() : undefined;
  if (!approval) throw new Refusal('not_found', `There is no approval "${id}".`);
  return approval;
}

/** The arguments that were approved. `own` is what the step holds, and also says what those were parsed from. */
export function approvedArguments(approval: ApprovalRow, step: number, own: Accepted): Accepted {
  const recorded = unpack(approval.decision);
  const edited = recorded?.decision.decision === 'approve' ? recorded.decision.arguments : undefined;
  if (edited) return { arguments: edited, given: recorded?.given };
  const shown =
    unpack(approval.calls)?.find((call) => call.step === step)?.arguments ?? unpack(approval.arguments);
  return isDeepStrictEqual(shown, own.arguments) ? own : { arguments: shown };
}

/** The result that a closed approval gives its call, unless it lets the call be sent. */
export function resultOfApproval(approval: ApprovalRow, { tools }: RunAuthority): ToolResult | undefined {
  const decision = unpack(approval.decision)?.decision;
  const { whenExpired = '', whenDone } = APPROVAL_KINDS[approval.kind];
  if (!decision) return { status: 'denied', text: whenExpired };
  const reason = decision.reason ? ` Reason: ${decision.reason}` : '';
  switch (decision.decision) {
    case 'approve':
    case 'retry':
      return undefined;
    case 'deny':
      return { status: 'denied', text: `Not run: a person denied this call.${reason}` };
    case 'answer':
      return { status: 'completed', text: decision.answer };
    case 'done': {
      const { result = whenDone } = decision;
      const ranCode = tools.some(
        ({ name, workspace }) => name === approval.tool && workspace === 'runs_code',
      );
      const undone = ranCode ? '\nIts changes to the files of the workspace were not kept.' : '';
      return {
        status: 'completed',
        text: (typeof result === 'string' ? result : JSON.stringify(result)) + undone,
      };
    }
    case 'abandon':
      return {
        status: 'failed',
        text: `The call was cut off, and a person chose not to repeat it.${reason}`,
      };
  }
}

/** Closes the question of a call's outcome, if one is open, since the call's own result has come after all. */
export async function settleByLateResult(change: RunChange, row: StepRow): Promise<void> {
  const approval = await approvalOf(change, row);
  if (approval?.status !== 'pending') return;
  const decision = { decision: 'done' as const, reason: 'The call’s own result arrived.' };
  await closeApproval(change, approval.id, { decision, via: 'late_result', key: null });
  await refreshWaiting(change);
  await change.tellWorkflow({ kind: 'decision', approvalId: approval.id });
}

/** A person's `retry` is good for one sending. After an attempt that sent nothing, it still stands. */
export async function renewRetry({ db }: RunChange, { approval_id: id, epoch }: StepRow): Promise<void> {
  if (id === null) return;
  await db
    .updateTable('approvals')
    .set({ epoch })
    .where((eb) => eb.and({ id, kind: 'unknown_outcome', epoch: epoch - 1 }))
    .execute();
}
