import type { Approval, RecordedDecision } from '../domain/approval.js';
import type { Gate } from '../domain/control.js';
import { timestamp } from '../domain/scalars.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow, StepRow } from '../store/tables.js';
import { audit } from '../tenants/audit.js';
import { grantToRepeat } from './repeats.js';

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

/** The only way out of `pending`, and it opens once. */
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
    detail: unpack(row.detail),
    diff: unpack(row.diff),
    calls: unpack(row.calls),
    already_made: made && { run_id: made.run_id, step: made.step },
    approvers: unpack(row.approvers),
    decision: decision?.decision ?? null,
    edited_arguments: decision?.decision === 'approve' ? (decision.arguments ?? null) : null,
    answer: decision?.decision === 'answer' ? decision.answer : null,
    reason: decision?.reason ?? null,
    actor: decision?.actor ?? recorded?.key ?? null,
    key: recorded?.key ?? null,
    via: recorded?.via ?? null,
    created_at: timestamp(row.created_at),
    expires_at: timestamp(row.expires_at),
    decided_at: timestamp(row.decided_at),
  };
}
