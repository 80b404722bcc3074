import { type Approval, DECISIONS_BY_KIND, Decision, type RecordedDecision } from '../domain/approval.js';
import type { Settlement } from '../domain/control.js';
import { isJsonObject } from '../domain/json.js';
import { type Checked, Refusal, check, describeFields } from '../domain/refusal.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow } from '../store/tables.js';
import { closeApproval, viewApproval } from './approvals.js';
import { definitionOf } from './definitions.js';
import { reasonToStop, refreshWaiting } from './progress.js';
import { findApproval } from './read/approvals.js';
import { waitOnRun } from './read/wait.js';
import type { Caller, Services } from './services.js';

const WAIT_FOR_WORKER_MS = 5000;

/**
 * Stores a decision and signals the workflow to take it. Returns the approval, which is still
 * `pending` if no worker has done so in time. The decision stands all the same.
 */
export async function decide(
  services: Services,
  caller: Caller,
  request: { approvalId: string; decision: Decision },
): Promise<Approval> {
  const { store } = services;
  const read = (db = store.db) => findApproval(db, caller.tenant, request.approvalId);
  const { run_id: runId } = await read();

  await store.changeRun(runId, async (change) => {
    const approval = await read(change.db);
    if (approval.status !== 'pending' || approval.decision !== null) throw closed(approval);
    if (reasonToStop(change.run)) throw closed({ ...approval, status: 'cancelled' });
    if (hasExpired(approval, change.now)) throw closed({ ...approval, status: 'expired' });
    const vetted = await vetDecision(services, change, approval, request.decision);
    if (!vetted.ok) throw Refusal.ofFields(vetted.errors);
    const decision = pack<RecordedDecision>({ decision: vetted.value, via: 'api', key: caller.key });
    await change.db.updateTable('approvals').set({ decision }).where('id', '=', approval.id).execute();
    await change.tellWorkflow({ kind: 'decision', approvalId: approval.id });
  });

  const approval = await waitOnRun(store, runId, {
    read,
    until: ({ status }) => status !== 'pending',
    timeoutMs: WAIT_FOR_WORKER_MS,
  });
  if (unpack(approval.decision)?.via !== 'api') throw closed(approval);
  return viewApproval(approval);
}

function hasExpired({ expires_at }: ApprovalRow, now: number): boolean {
  return expires_at !== null && expires_at <= now;
}

function closed({ id, status, decision }: ApprovalRow): Refusal {
  const first = unpack(decision)?.decision.decision;
  const state = first ? `has already been decided ("${first}")` : `is ${status}`;
  return new Refusal('approval_closed', `${id} ${state}.`);
}

/** The workflow's half: acts on a signal or a timer. Returns whether the approval has left `pending`. */
export function settleApproval(services: Services, settlement: Settlement): Promise<boolean> {
  return services.store.changeRun(settlement.runId, async (change) => {
    const approval = await findApproval(change.db, change.run.tenant, settlement.approvalId);
    if (approval.status !== 'pending') return true;
    const isInTime = 'signal' in settlement && !hasExpired(approval, change.now);
    // A stored decision came first, whatever has woken the workflow.
    const how =
      unpack(approval.decision) ??
      (isInTime ? await readSignal(services, change, approval, settlement.signal) : 'expired');
    if (!how) return false;
    await closeApproval(change, approval.id, how);
    await refreshWaiting(change);
    return true;
  });
}

async function readSignal(
  services: Services,
  change: RunChange,
  approval: ApprovalRow,
  signal: unknown,
): Promise<RecordedDecision | undefined> {
  const { approval_id: _id, ...body } = isJsonObject(signal) ? signal : {};
  const parsed = check(Decision, body);
  const vetted = parsed.ok ? await vetDecision(services, change, approval, parsed.value) : parsed;
  if (vetted.ok) return { decision: vetted.value, via: 'signal', key: null };
  const fields = { run_id: approval.run_id, approval_id: approval.id, faults: describeFields(vetted.errors) };
  services.log.warn(fields, 'ignored a malformed decide signal');
  return undefined;
}

async function vetDecision(
  { config }: Services,
  change: RunChange,
  approval: ApprovalRow,
  decision: Decision,
): Promise<Checked<Decision>> {
  const possible = DECISIONS_BY_KIND[approval.kind];
  if (!possible.includes(decision.decision)) {
    return {
      ok: false,
      errors: [
        {
          field: 'decision',
          message: `an approval of the kind "${approval.kind}" takes: ${possible.join(', ')}`,
        },
      ],
    };
  }
  if (decision.decision !== 'approve' || !decision.arguments) return { ok: true, value: decision };

  const { tools } = await definitionOf(change.db, change.run);
  const tool = tools.find(({ name }) => name === approval.tool);
  if (!tool) throw new Error(`${approval.id} is for a tool that its run lacks`);
  const edited = config.tools.checkArguments(tool, decision.arguments);
  if (edited.ok) return { ok: true, value: { ...decision, arguments: edited.value } };
  return {
    ok: false,
    errors: edited.errors.map(({ field, message }) => ({
      field: field ? `arguments.${field}` : 'arguments',
      message,
    })),
  };
}
