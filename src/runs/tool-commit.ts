import type { Assignment } from '../agents/assign.js';
import { startChild } from '../agents/start.js';
import type { ToolVerdict } from '../domain/control.js';
import { hasEnded } from '../domain/run.js';
import { isFinished } from '../domain/step.js';
import { cutMiddle } from '../domain/text.js';
import type { StorageFault } from '../store/faults.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import { approvalOf, closeApproval } from './approvals.js';
import { type Retry, backoffMs, retryNow } from './attempt.js';
import { getStep, holdsClaim, recordResult, releaseStep } from './journal.js';
import type { SubAgentReport } from './keyed-calls.js';
import { reasonToStop, refreshWaiting } from './progress.js';
import { openCallsOf } from './script-calls.js';
import type { ClaimedToolStep } from './tool-claim.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { Services } from './services.js';
import type { Image } from '../domain/transcript.js';
import type { Effect } from '../domain/definition.js';
import type { Blob } from '../store/blobs.js';
import type { StepRow } from '../store/tables.js';
import { askOutcome } from './ask.js';
import { auditVerdict } from './authority.js';

/** How often a call that is safe to repeat is tried before the model is told that it failed. */
const MAX_SAFE_ATTEMPTS = 3;
const MAX_DETAIL_CHARS = 2000;

/** The call goes on in a later claim: after its sub-agent, after the calls that its script waits for, after a while, or once it has been judged anew. */
export type Pause =
  | { kind: 'delegated'; assignment: Assignment }
  | { kind: 'suspended' }
  | { kind: 'remote'; afterMs: number }
  /** The tool was edited, and would not get the arguments that were judged. Nothing was run. */
  | { kind: 'changed' };

export type CallEnding =
  | {
      kind: 'returned' | 'failed' | 'denied' | 'not_carried_out' | 'unknown';
      text: string;
      workspace?: WorkspaceState;
      images?: Image[];
      isWithheld?: boolean;
      whole?: Blob;
      /** It failed, and may have had this effect all the same. */
      doubt?: Effect;
      report?: SubAgentReport;
    }
  | Pause
  /** By a cancel or a shutdown. */
  | { kind: 'interrupted' }
  /** Nothing was sent. With `hasFailed`, the cause was a fault of the service's own, which may pass. */
  | { kind: 'not_started'; hasFailed?: boolean }
  /** There is nowhere to keep its files. It is tried for as long as that lasts. */
  | { kind: 'stalled'; fault: StorageFault; hasStarted: boolean };

export async function commitToolStep(
  { deltas, config, log }: Services,
  change: RunChange,
  claimed: ClaimedToolStep,
  ending: CallEnding,
): Promise<ToolVerdict | Retry> {
  const { claim, tool, effect } = claimed;
  const row = await getStep(change, claim.step);
  if (isFinished(row)) return { kind: 'done' };
  const isExternal = effect === 'external';

  // What happened outside has happened, whichever attempt did it.
  const landsLate = isExternal && ending.kind === 'returned' && !hasEnded(change.run);
  if (!holdsClaim(row, claim)) {
    if (!landsLate) return reasonToStop(change.run) ?? retryNow('overtaken');
    await settleByLateResult(change, row);
  }
  deltas.emitPending(change, claim);

  if (ending.kind === 'stalled') {
    const in_doubt = ending.hasStarted ? effect : claimed.earlierDoubt;
    await releaseStep(change, row, { status: 'pending', pauses: row.pauses + 1, in_doubt });
    const { code, publicMessage: message } = ending.fault;
    log.warn({ run_id: row.run_id, step: row.step }, `${ending.fault.message} The step waits.`);
    change.update({ retrying: pack({ code, message }) });
    change.emit('tool.retrying', { step: row.step, tool: tool.name, detail: message });
    return { kind: 'retry', afterMs: backoffMs(row.pauses + 1), cause: code };
  }
  if (change.run.retrying !== null) change.update({ retrying: null });
  if (ending.kind === 'delegated') {
    const stopped = reasonToStop(change.run);
    const child = stopped ? undefined : await startChild(change, config, row, ending.assignment);
    await releaseStep(change, row, { status: 'pending', pauses: row.pauses + 1, child_run_id: child?.runId });
    return child ? { kind: 'delegated', child } : (stopped ?? retryNow('interrupted'));
  }
  // As a retry, since that holds no worker and adds nothing to Temporal's history.
  if (ending.kind === 'remote') {
    await releaseStep(change, row, { status: 'pending', pauses: row.pauses + 1, in_doubt: 'read' });
    return (
      reasonToStop(change.run) ?? { kind: 'retry', afterMs: ending.afterMs, cause: 'remote_agent_working' }
    );
  }
  if (ending.kind === 'changed') {
    const doubt = claimed.earlierDoubt;
    // A call that may have gone out must not go out again under its key with other arguments.
    if (doubt === 'idempotent' || doubt === 'external') {
      await recordResult(change, row, {
        status: 'failed',
        text: 'The tool was changed before the call could be sent again.',
        doubt,
      });
      return { kind: 'done' };
    }
    const unjudged = {
      arguments: null,
      given: row.given ?? row.arguments,
      approval_id: null,
      waived: 0 as const,
    };
    await releaseStep(change, row, { ...unjudged, status: 'pending', in_doubt: doubt });
    return retryNow('tool_changed');
  }
  // A script that died while it waited has left calls open too.
  const open =
    tool.workspace === 'runs_code' && ending.kind !== 'interrupted'
      ? await openCallsOf(change.db, claim)
      : { steps: [] };
  if (ending.kind === 'suspended' || open.steps.length > 0) {
    await releaseStep(change, row, {
      status: 'pending',
      pauses: row.pauses + 1,
      in_doubt: claimed.earlierDoubt,
    });
    return { kind: 'suspended', ...open };
  }

  const doubt = ending.kind === 'unknown' || ending.kind === 'interrupted' ? effect : claimed.earlierDoubt;
  if (ending.kind === 'interrupted' || ending.kind === 'not_started') {
    await releaseStep(change, row, { status: 'pending', in_doubt: doubt });
    const hasFailed = ending.kind === 'not_started' && ending.hasFailed;
    const retry: Retry = hasFailed
      ? { kind: 'retry', afterMs: backoffMs(claimed.attempt), cause: 'internal_error' }
      : retryNow('interrupted');
    return reasonToStop(change.run) ?? retry;
  }
  const detail = cutMiddle(ending.text, MAX_DETAIL_CHARS);
  if (ending.kind === 'unknown' && isExternal) {
    await releaseStep(change, row, { status: 'pending' });
    return { kind: 'wait', gate: await askOutcome(change, claimed.definition, { ...claimed, row, detail }) };
  }
  const isTransient = ending.kind === 'unknown' || ending.kind === 'not_carried_out';
  if (isTransient && !isExternal && claimed.attempt < MAX_SAFE_ATTEMPTS) {
    await releaseStep(change, row, { status: 'pending', in_doubt: doubt });
    change.emit('tool.retrying', { step: row.step, tool: tool.name, detail });
    return { kind: 'retry', afterMs: backoffMs(claimed.attempt), cause: 'tool_unavailable' };
  }

  if (ending.kind === 'denied' || ending.isWithheld)
    await auditVerdict(change, row, { kind: 'deny', source: 'middleware', reason: detail });
  if (ending.report?.conflicts.length) {
    const message = `A sub-agent's changes were not merged, as these had changed meanwhile: ${ending.report.conflicts.join(', ')}`;
    change.emit('warning', {
      step: row.step,
      code: 'merge_conflict',
      message: cutMiddle(message, MAX_DETAIL_CHARS),
    });
  }
  await recordResult(change, row, {
    status: ending.kind === 'returned' ? 'completed' : ending.kind === 'denied' ? 'denied' : 'failed',
    text: ending.text,
    whole: ending.whole,
    doubt: ending.doubt ?? doubt,
    workspace: ending.workspace,
    images: ending.images,
    output: ending.report && { value: ending.report },
    canReadMore: claimed.definition.tools.some(({ name }) => name === 'read_result'),
  });
  return { kind: 'done' };
}

async function settleByLateResult(change: RunChange, row: StepRow): Promise<void> {
  const approval = await approvalOf(change, row);
  if (approval?.status !== 'pending') return;
  const decision = { decision: 'done' as const, reason: 'The call’s own result arrived.' };
  await closeApproval(change, approval.id, { decision, via: 'late_result', key: null });
  await refreshWaiting(change);
  await change.tellWorkflow({ kind: 'decision', approvalId: approval.id });
}
