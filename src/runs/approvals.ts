import type { Approval, ApprovalKind, RecordedDecision } from '../domain/approval.js';
import type { Gate } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { durationMs, newId, timestamp } from '../domain/scalars.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow, StepRow } from '../store/tables.js';

interface Request {
  row: StepRow;
  arguments: JsonObject;
  /** How the call was cut off, if it is its outcome that a person must settle. */
  cutOff?: string;
}

/** The caller refreshes the run's status, once it has opened or closed all that it means to. */
export async function askApproval(
  change: RunChange,
  definition: AgentDefinition,
  request: Request,
): Promise<Gate> {
  const { row, cutOff } = request;
  const tool = unpack(row.name);
  const isQuestion = definition.tools.some(({ name, source }) => name === tool && source.type === 'human');
  const kind: ApprovalKind = cutOff !== undefined ? 'unknown_outcome' : isQuestion ? 'question' : 'tool_call';
  const { timeout } = definition.approval;
  const approval: ApprovalRow = {
    id: newId('apr'),
    ...change.owner,
    step: row.step,
    epoch: row.epoch,
    kind,
    status: 'pending',
    tool,
    arguments: pack(request.arguments),
    detail: cutOff === undefined ? null : pack(cutOff),
    decision: null,
    created_at: change.now,
    // No lapse of time tells whether a call went through, and the model might answer a denial by repeating it.
    expires_at: timeout === undefined || kind === 'unknown_outcome' ? null : change.now + durationMs(timeout),
    decided_at: null,
  };
  await change.db.insertInto('approvals').values(approval).execute();
  change.emit('approval.requested', viewApproval(approval));
  return gateOf(approval);
}

export function gateOf(approval: ApprovalRow): Gate {
  return { approvalId: approval.id, expiresAt: approval.expires_at };
}

export function latestApproval(change: RunChange, step: number): Promise<ApprovalRow | undefined> {
  return change.db
    .selectFrom('approvals')
    .selectAll()
    .where('run_id', '=', change.run.id)
    .where('step', '=', step)
    .orderBy('epoch', 'desc')
    .limit(1)
    .executeTakeFirst();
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
  if (closed) change.emit(`approval.${status}`, viewApproval(closed));
}

export function viewApproval(row: ApprovalRow): Approval {
  const recorded = row.status === 'decided' ? unpack(row.decision) : null;
  const decision = recorded?.decision;
  return {
    id: row.id,
    run_id: row.run_id,
    step: row.step,
    kind: row.kind,
    status: row.status,
    tool: row.tool,
    arguments: unpack(row.arguments),
    detail: unpack(row.detail),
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
