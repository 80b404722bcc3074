import type { ModelVerdict } from '../../domain/control.js';
import { nanosToUsd, promptTokens } from '../../domain/money.js';
import type { Checked } from '../../domain/refusal.js';
import type { ModelReply } from '../../domain/transcript.js';
import { readOutput } from '../../platform/checks/output.js';
import type { ModelResult } from '../../platform/models/provider.js';
import type { Log } from '../../platform/service/log.js';
import type { FirstReads, RunChange } from '../../platform/store/store.js';
import { type StepRow, pack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import { type Retry, retryNow } from '../journal/attempt.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { addMessage } from '../journal/messages.js';
import { failRun, reasonToStop, recoveryOf, remember } from '../journal/progress.js';
import { looksTruncated } from '../journal/size.js';
import { type Claim, STEP, getStep, holdsClaim, releaseStep } from '../journal/steps.js';
import { HELD_BY_ATTEMPT, NO_CHARGE, chargeFor, chargeForFailure, settle } from '../money/ledger.js';
import { auditVerdict } from '../policy/authority.js';
import { queueLaterInputs } from '../rehearsal/later-inputs.js';
import { judgeReply } from './answer.js';
import type { ClaimedModelStep } from './claim.js';
import { commitFailure } from './failure.js';
import { recordRatings } from './risk-judge.js';
import { recordCompaction } from './summary.js';
import { type VettedReply, openCalls, verdictOfTurn, vetReply } from './turn.js';

export interface Committing extends Judging {
  deltas: DeltaWriter;
  log: Log;
}

export interface EndedAttempt extends ClaimedModelStep {
  result: ModelResult;
  wasAborted: boolean;
  retryForMs: number;
}

export function readsOfModelCommit({ runId, step, epoch }: Claim): FirstReads {
  return (db) => [STEP.with(db, runId, step), HELD_BY_ATTEMPT.with(db, runId, step, epoch)];
}

export async function commitModelStep(
  committing: Committing,
  change: RunChange,
  ended: EndedAttempt,
): Promise<ModelVerdict | Retry> {
  const { claim, result } = ended;
  const row = await getStep(change, claim.step);
  // Whoever took the claim away has charged its reservation.
  if (!holdsClaim(row, claim)) return reasonToStop(change.run) ?? retryNow('overtaken');
  // First, since a check by a user's schema starts the transaction again.
  const checked =
    result.ok && ended.purpose === 'turn' ? await checkTurn(committing, change, ended, result.reply) : {};
  committing.deltas.emitPending(change, claim);
  remember(change, { crashes: undefined });
  if (result.ok) return commitReply(committing, change, row, { ...ended, ...checked, ...result });

  const { partial } = result;
  // A whole reply that a hook has refused still has its usage.
  const charge = !partial
    ? NO_CHARGE
    : partial.stop === 'cut_off'
      ? chargeForFailure(result.known ?? {}, ended.reservation)
      : chargeFor(partial, ended.model, ended.reservation);
  await settle(change, claim, charge);
  if (result.failure.code === 'denied_by_middleware') {
    await auditVerdict(change, row, {
      kind: 'deny',
      source: 'middleware',
      reason: committing.config.secrets.redact(result.failure.message),
    });
  }
  if (!ended.wasAborted) return commitFailure(committing, change, row, { ...ended, ...result, charge });
  await releaseStep(change, row, { status: 'pending', reply: result.partial && pack(result.partial) });
  return reasonToStop(change.run) ?? retryNow('interrupted');
}

interface CheckedTurn {
  calls?: VettedReply;
  answer?: Checked<unknown>;
}

async function checkTurn(
  committing: Committing,
  change: RunChange,
  { definition: { output_schema: schema }, tenant }: ClaimedModelStep,
  reply: ModelReply,
): Promise<CheckedTurn> {
  if (reply.calls.length > 0) return { calls: await vetReply(committing, change, reply) };
  if (!schema || reply.stop !== 'end') return {};
  return { answer: change.tx.outside('answer', () => readOutput(reply.text, schema, tenant)) };
}

async function commitReply(
  committing: Committing,
  change: RunChange,
  row: StepRow,
  ended: ClaimedModelStep & CheckedTurn & { reply: ModelReply; isRewritten?: boolean },
): Promise<ModelVerdict> {
  const { claim, model, call, reservation, reply } = ended;
  const charge = chargeFor(reply, model, reservation);
  await settle(change, claim, charge);
  if (charge.nanos > reservation.nanos) {
    committing.log.warn(
      { run_id: claim.runId, step: row.step, reservation, charge },
      'the provider reported more than the call was allowed',
    );
  }
  noteRecovery(change, ended);
  warnIfTruncated(committing, change, ended);
  const completed = {
    step: row.step,
    stop: reply.stop,
    calls: reply.calls.length,
    cost_usd: nanosToUsd(charge.nanos),
  };
  if (ended.purpose === 'summary' || ended.purpose === 'judge') {
    change.emit('model.completed', completed);
    return call.compaction
      ? recordCompaction(change, row, call.compaction, { reply })
      : recordRatings(change, committing, row, { reply });
  }

  // The program that made an inner call decides what its reply leads to.
  const isOurs = ended.purpose === 'turn';
  const { error, notice, output } = isOurs ? judgeReply(change, ended) : {};
  if (error) {
    await releaseStep(change, row, { status: 'failed', reply: pack(reply), error: pack(error) });
    change.emit('model.failed', { step: row.step, error, retry_in_ms: null });
    return failRun(change, error);
  }
  await releaseStep(change, row, {
    status: 'completed',
    reply: pack(reply),
    is_verbatim: ended.isRewritten ? 0 : 1,
    error: null,
    output: output && pack(output.value),
  });
  remember(change, { failures: undefined, spent: undefined });
  change.update({ turns: change.run.turns + 1, retrying: null });
  change.emit('model.completed', completed);
  if (!isOurs) return { kind: 'unfinished', nextStep: row.step + 1 };
  if (notice) await addMessage(change, 'notice', notice);
  if (ended.calls) await openCalls(committing, change, row.step, ended.calls);
  else if (!notice && reply.stop === 'end') await queueLaterInputs(change, { wouldEnd: true });
  return verdictOfTurn(change, committing.config, row.step, reply);
}

/** The model has answered, which ends whatever its step was doing to get past failures. */
function noteRecovery(change: RunChange, { claim, model }: ClaimedModelStep): void {
  const { suspects, guesses } = recoveryOf(change);
  if (guesses?.model === model.name) {
    const message = `The provider of "${model.name}" refused an image or some earlier reasoning, so the run goes on without it.`;
    change.emit('warning', { step: claim.step, code: 'item_withheld', message });
  }
  remember(change, {
    suspects: suspects?.filter((provider) => provider !== model.provider),
    losses: undefined,
    guesses: undefined,
  });
}

function warnIfTruncated(
  { log }: Committing,
  change: RunChange,
  { claim, model, call, reply }: ClaimedModelStep & { reply: ModelReply },
): void {
  if (
    !reply.usage ||
    !looksTruncated(call.size, promptTokens(reply.usage)) ||
    recoveryOf(change).hasWarnedOfTruncation
  )
    return;
  remember(change, { hasWarnedOfTruncation: true });
  const message =
    `"${model.name}" counted ${promptTokens(reply.usage)} tokens in a prompt of ${call.size.bytes} bytes, so its server may have dropped most of it. ` +
    'Raise the server’s context length (for Ollama, OLLAMA_CONTEXT_LENGTH), and set context_window to match.';
  change.emit('warning', { step: claim.step, code: 'prompt_truncated', message });
  log.warn({ run_id: claim.runId, step: claim.step }, message);
}
