// The transaction that records how an attempt at a call ended.
import { backoffMs } from '../../domain/backoff.js';
import type { Parked, ToolVerdict } from '../../domain/control.js';
import { type Effect, isOutside } from '../../domain/definition.js';
import { NO_ANSWER } from '../../domain/rehearsal.js';
import { hasEnded } from '../../domain/run.js';
import { isFinished } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import type { Log } from '../../platform/service/log.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack } from '../../platform/store/tables.js';
import { renewRetry, settleByLateResult } from '../approvals/approvals.js';
import { askOutcome } from '../approvals/ask.js';
import { type Retry, retryNow } from '../journal/attempt.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { openInnerCalls } from '../journal/keyed-calls.js';
import { reasonToStop, refreshWaiting } from '../journal/progress.js';
import {
  NO_WAIT,
  findStep,
  getStep,
  holdsClaim,
  parkStep,
  recordResult,
  releaseStep,
  writeStep,
} from '../journal/steps.js';
import { parkCall } from '../journal/waits.js';
import { giveBack } from '../money/allowances.js';
import { auditVerdict } from '../policy/authority.js';
import { placeOf } from '../rehearsal/terms.js';
import type { Vault } from '../tenants/vault.js';
import type { Endpoint } from '../tools/toolbox.js';
import {
  type CallEnding,
  type CallPlugin,
  type ClaimedToolStep,
  type ExecutorResult,
  type Park,
  type Resumption,
  executorOf,
} from './executor.js';
import { noteAnswer, noteFailure } from './outages.js';
import { MAX_DETAIL_CHARS, clearRetrying, sitOutOutage, waiterOf } from './unavailable.js';

/** How often a call that is safe to repeat is tried before the model is told that it failed. */
const MAX_SAFE_ATTEMPTS = 3;
/** For a wait that was over before it began. */
const CLAIM_AGAIN: Parked = { kind: 'parked', reason: 'time', retryAfterMs: 0 };

export async function commitToolStep(
  change: RunChange,
  {
    deltas,
    plugins,
    vault,
    log,
  }: { deltas: DeltaWriter; plugins: readonly CallPlugin[]; vault: Vault; log: Log },
  claimed: ClaimedToolStep,
  ended: CallEnding,
): Promise<ToolVerdict | Retry> {
  const { claim, tool, effect } = claimed;
  const ending = change.run.rehearsal === null ? ended : withoutWaiting(ended);
  const row = await getStep(change, claim.step);
  if (isFinished(row)) return { kind: 'done' };
  const isExternal = effect === 'external';

  // What happened outside has happened, whichever attempt did it.
  const landsLate = isExternal && ending.kind === 'returned' && !hasEnded(change.run);
  if (!holdsClaim(row, claim)) {
    if (!landsLate) return reasonToStop(change.run) ?? retryNow('overtaken');
    await settleByLateResult(change, row);
    if (row.wait !== null) await endWait(change, row);
  }
  deltas.emitPending(change, claim);
  if (isKnownUndone(claimed, ending)) await giveBack(change, row);
  const resume = async () =>
    executorOf(plugins, tool)?.resume?.(change, await getStep(change, row.step), tool);

  if (ending.kind === 'stalled') {
    const in_doubt = ending.hasStarted ? row.in_doubt : claimed.earlierDoubt;
    await parkStep(change, row, { in_doubt });
    const { code, publicMessage: message } = ending.fault;
    log.warn({ run_id: row.run_id, step: row.step }, `${ending.fault.message} The step waits.`);
    change.update({ retrying: pack({ code, message }) });
    change.emit('tool.retrying', { step: row.step, tool: tool.name, detail: message });
    return { kind: 'retry', afterMs: backoffMs(row.pauses + 1), cause: code };
  }
  const { endpoint } = claimed;
  if (ending.kind === 'unavailable' && endpoint)
    return waitForEndpoint(change, row, { ...claimed, endpoint }, ending);
  await clearRetrying(change);
  const wasAnswered = ending.kind === 'parked' || ('text' in ending && ending.kind !== 'denied');
  if (wasAnswered && endpoint?.isSuspect) await noteAnswer(change, endpoint);
  if (wasAnswered && row.outage_since !== null) await writeStep(change, row, { outage_since: null });
  if (ending.kind === 'parked') return park(change, row, claimed, ending, resume);
  if (ending.kind === 'changed') return judgeAnew(change, row, claimed.earlierDoubt);
  // Code that died while it waited for its inner calls has left them open too.
  const mayHaveInnerCalls = tool.workspace === 'runs_code' && ending.kind !== 'interrupted';
  if (mayHaveInnerCalls && (await openInnerCalls(change.db, claim)).steps.length > 0)
    return park(change, row, claimed, { kind: 'parked', reason: 'inner_calls' }, resume);

  const doubt =
    ending.kind === 'unknown' || ending.kind === 'interrupted'
      ? (row.in_doubt ?? effect)
      : claimed.earlierDoubt;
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
    // Its result may have come by another way meanwhile.
    if ((await resume())?.kind === 'resumed') return retryNow('resumed');
    const judging = { config: claimed.config, vault };
    const gate = await askOutcome(change, judging, claimed.definition, { ...claimed, row, detail });
    return { kind: 'wait', gate };
  }
  const isTransient = ['unknown', 'not_carried_out', 'unavailable'].includes(ending.kind);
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
    isVerbatim: !ending.isRewritten && !ending.isWithheld,
    // The result of a resumed call settles what its earlier claims left open.
    doubt: ending.doubt ?? (claimed.isResumed && !isTransient ? null : doubt),
    workspace: ending.workspace,
    images: ending.images,
    output: ending.report && { value: ending.report },
    canReadMore: claimed.definition.tools.some(({ name }) => name === 'read_result'),
  });
  return { kind: 'done' };
}

function withoutWaiting(ending: CallEnding): CallEnding {
  if (ending.kind !== 'parked' || ending.reason !== 'wait') return ending;
  return ending.inRehearsal ?? { kind: 'failed', text: NO_ANSWER };
}

/** A rehearsal's sub-agent does again what the sub-agent of the same call of the original did. */
async function pairWithOriginal(
  { db, tx }: RunChange,
  { counterpart }: StepRow,
  childId: string,
): Promise<void> {
  if (counterpart === null) return;
  const { run_id, step } = placeOf(counterpart);
  (await tx.lockRun(childId)).update({
    original_id: (await findStep(db, run_id, step))?.child_run_id ?? null,
  });
}

/** Parks the step, and tells the workflow what to wait for before it claims the step again. */
async function park(
  change: RunChange,
  row: StepRow,
  claimed: ClaimedToolStep,
  why: Park,
  resume: () => Promise<Resumption | undefined>,
): Promise<ToolVerdict | Retry> {
  const stopped = reasonToStop(change.run);
  switch (why.reason) {
    case 'child_run': {
      const child = stopped ? undefined : await why.start(change, row);
      if (child) await pairWithOriginal(change, row, child.runId);
      await parkStep(change, row, { child_run_id: child?.runId });
      return child ? { kind: 'delegated', child } : (stopped ?? retryNow('interrupted'));
    }
    case 'wait': {
      await parkStep(change, row, { memo: pack(why.memo) });
      if (stopped) return stopped;
      const next = await resume();
      return next?.kind === 'waiting' ? parkCall(change, row, next.wait) : CLAIM_AGAIN;
    }
    case 'inner_calls':
      await parkStep(change, row, { in_doubt: claimed.earlierDoubt });
      return { kind: 'suspended', ...(await openInnerCalls(change.db, claimed.claim)) };
    case 'poll':
      await parkStep(change, row, {});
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
  if (isOutside(doubt)) {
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

async function waitForEndpoint(
  change: RunChange,
  row: StepRow,
  { endpoint, earlierDoubt, idempotencyKey: call }: ClaimedToolStep & { endpoint: Endpoint },
  { text, doubt, retryAfterMs }: ExecutorResult,
): Promise<ToolVerdict> {
  const in_doubt = earlierDoubt === 'external' ? earlierDoubt : (doubt ?? earlierDoubt);
  await parkStep(change, row, { in_doubt });
  if (!doubt) await renewRetry(change, row);
  const waiter = waiterOf(change, row, endpoint);
  const detail = cutMiddle(text, MAX_DETAIL_CHARS);
  const setback = await noteFailure(change, waiter, { call, tries: row.pauses + 1, detail, retryAfterMs });
  return reasonToStop(change.run) ?? sitOutOutage(change, { ...row, in_doubt }, waiter, setback);
}

/** Whether no attempt at the call, this one or an earlier, can have had any effect. */
function isKnownUndone(
  { earlierDoubt, isResumed, effect, tool }: ClaimedToolStep,
  ending: CallEnding,
): boolean {
  if (earlierDoubt !== null || isResumed) return false;
  if (ending.kind === 'stalled') return !ending.hasStarted;
  if ('doubt' in ending && ending.doubt) return false;
  // Only a tool that acts outside takes care to tell a refusal from a failure halfway.
  const refusesCleanly = isOutside(effect) && tool.workspace !== 'runs_code' && !tool.isFork;
  if (ending.kind === 'failed') return refusesCleanly;
  return ['denied', 'not_carried_out', 'unavailable', 'not_started', 'changed'].includes(ending.kind);
}

async function endWait(change: RunChange, row: StepRow): Promise<void> {
  await writeStep(change, row, NO_WAIT);
  await refreshWaiting(change);
  await change.wakeWorkflow(row.step);
}
