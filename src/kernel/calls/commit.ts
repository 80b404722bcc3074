// The transaction that records how an attempt at a call ended.
import { backoffMs } from '../../domain/backoff.js';
import type { ToolVerdict } from '../../domain/control.js';
import type { Effect } from '../../domain/definition.js';
import { hasEnded } from '../../domain/run.js';
import { isFinished } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import type { Log } from '../../platform/service/log.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack } from '../../platform/store/tables.js';
import { approvalOf, closeApproval } from '../approvals/approvals.js';
import { askOutcome } from '../approvals/ask.js';
import { type Retry, retryNow } from '../journal/attempt.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { openInnerCalls } from '../journal/keyed-calls.js';
import { reasonToStop, refreshWaiting } from '../journal/progress.js';
import { getStep, holdsClaim, parkStep, recordResult, releaseStep } from '../journal/steps.js';
import { auditVerdict } from '../policy/authority.js';
import type { CallEnding, ClaimedToolStep, Park } from './executor.js';

/** How often a call that is safe to repeat is tried before the model is told that it failed. */
const MAX_SAFE_ATTEMPTS = 3;
const MAX_DETAIL_CHARS = 2000;

export async function commitToolStep(
  change: RunChange,
  { deltas, log }: { deltas: DeltaWriter; log: Log },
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
    await parkStep(change, row, { in_doubt });
    const { code, publicMessage: message } = ending.fault;
    log.warn({ run_id: row.run_id, step: row.step }, `${ending.fault.message} The step waits.`);
    change.update({ retrying: pack({ code, message }) });
    change.emit('tool.retrying', { step: row.step, tool: tool.name, detail: message });
    return { kind: 'retry', afterMs: backoffMs(row.pauses + 1), cause: code };
  }
  if (change.run.retrying !== null) change.update({ retrying: null });
  if (ending.kind === 'parked') return park(change, row, claimed, ending);
  if (ending.kind === 'changed') return judgeAnew(change, row, claimed.earlierDoubt);
  // Code that died while it waited for its inner calls has left them open too.
  const mayHaveInnerCalls = tool.workspace === 'runs_code' && ending.kind !== 'interrupted';
  if (mayHaveInnerCalls && (await openInnerCalls(change.db, claim)).steps.length > 0)
    return park(change, row, claimed, { kind: 'parked', reason: 'inner_calls' });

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
  if (ending.warning) {
    const { code, message } = ending.warning;
    change.emit('warning', { step: row.step, code, message: cutMiddle(message, MAX_DETAIL_CHARS) });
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

/** Parks the step, and tells the workflow what to wait for before it claims the step again. */
async function park(
  change: RunChange,
  row: StepRow,
  claimed: ClaimedToolStep,
  why: Park,
): Promise<ToolVerdict | Retry> {
  const stopped = reasonToStop(change.run);
  switch (why.reason) {
    case 'child_run': {
      const child = stopped ? undefined : await why.start(change, row);
      await parkStep(change, row, { child_run_id: child?.runId });
      return child ? { kind: 'delegated', child } : (stopped ?? retryNow('interrupted'));
    }
    case 'inner_calls':
      await parkStep(change, row, { in_doubt: claimed.earlierDoubt });
      return { kind: 'suspended', ...(await openInnerCalls(change.db, claimed.claim)) };
    case 'poll':
      await parkStep(change, row, { in_doubt: 'read' });
      // A retry of the activity holds no worker, and adds nothing to Temporal's history.
      return stopped ?? { kind: 'retry', afterMs: why.afterMs, cause: why.cause };
  }
}

/** For a call whose tool has been edited since it was judged. */
async function judgeAnew(
  change: RunChange,
  row: StepRow,
  doubt: Effect | null,
): Promise<ToolVerdict | Retry> {
  // A call that may have gone out must not go out again under its key with other arguments.
  if (doubt === 'idempotent' || doubt === 'external') {
    const text = 'The tool was changed before the call could be sent again.';
    await recordResult(change, row, { status: 'failed', text, doubt });
    return { kind: 'done' };
  }
  await releaseStep(change, row, {
    status: 'pending',
    in_doubt: doubt,
    arguments: null,
    given: row.given ?? row.arguments,
    approval_id: null,
    waived: 0,
  });
  return retryNow('tool_changed');
}

async function settleByLateResult(change: RunChange, row: StepRow): Promise<void> {
  const approval = await approvalOf(change, row);
  if (approval?.status !== 'pending') return;
  const decision = { decision: 'done' as const, reason: 'The call’s own result arrived.' };
  await closeApproval(change, approval.id, { decision, via: 'late_result', key: null });
  await refreshWaiting(change);
  await change.tellWorkflow({ kind: 'decision', approvalId: approval.id });
}
