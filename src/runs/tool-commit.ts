import type { ToolVerdict } from '../domain/control.js';
import { hasEnded } from '../domain/run.js';
import { isFinished } from '../domain/step.js';
import { cutMiddle } from '../domain/text.js';
import type { RunChange } from '../store/run-change.js';
import { approvalOf, closeApproval } from './approvals.js';
import { type Retry, backoffMs, retryNow } from './attempt.js';
import { getStep, holdsClaim, recordResult, releaseStep } from './journal.js';
import { reasonToStop, refreshWaiting } from './progress.js';
import type { ClaimedToolStep } from './tool-claim.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { Services } from './services.js';
import type { Image } from '../domain/transcript.js';
import { judgeCall } from '../domain/policy/judge-call.js';
import type { StepRow } from '../store/tables.js';
import { askOutcome } from './ask.js';
import { auditVerdict } from './authority.js';

/** How often a call that is safe to repeat is tried before the model is told that it failed. */
const MAX_SAFE_ATTEMPTS = 3;
const MAX_DETAIL_CHARS = 2000;

export type CallEnding =
  | {
      kind: 'returned' | 'failed' | 'denied' | 'not_carried_out' | 'unknown';
      text: string;
      workspace?: WorkspaceState;
      images?: Image[];
      isWithheld?: boolean;
    }
  /** By a cancel or a shutdown. */
  | { kind: 'interrupted' }
  | { kind: 'not_started' };

export async function commitToolStep(
  { deltas }: Services,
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

  const doubt = ending.kind === 'unknown' || ending.kind === 'interrupted' ? effect : claimed.earlierDoubt;
  if (ending.kind === 'interrupted' || ending.kind === 'not_started') {
    await releaseStep(change, row, { status: 'pending', in_doubt: doubt });
    return reasonToStop(change.run) ?? retryNow('interrupted');
  }
  const detail = cutMiddle(ending.text, MAX_DETAIL_CHARS);
  if (ending.kind === 'unknown' && isExternal) {
    await releaseStep(change, row, { status: 'pending' });
    const verdict = judgeCall(claimed.definition, { name: tool.name, arguments: claimed.arguments });
    return {
      kind: 'wait',
      gate: await askOutcome(change, claimed.definition, {
        row,
        arguments: claimed.arguments,
        verdict,
        detail,
      }),
    };
  }
  const isTransient = ending.kind === 'unknown' || ending.kind === 'not_carried_out';
  if (isTransient && !isExternal && claim.epoch < MAX_SAFE_ATTEMPTS) {
    await releaseStep(change, row, { status: 'pending', in_doubt: doubt });
    change.emit('tool.retrying', { step: row.step, tool: tool.name, detail });
    return { kind: 'retry', afterMs: backoffMs(claim.epoch), cause: 'tool_unavailable' };
  }

  if (ending.kind === 'denied' || ending.isWithheld)
    await auditVerdict(change, row, { kind: 'deny', source: 'middleware', reason: detail });
  await recordResult(change, row, {
    status: ending.kind === 'returned' ? 'completed' : ending.kind === 'denied' ? 'denied' : 'failed',
    text: ending.text,
    doubt,
    workspace: ending.workspace,
    images: ending.images,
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
