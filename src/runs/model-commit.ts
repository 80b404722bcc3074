import { looksTruncated } from '../context/size.js';
import type { ModelVerdict } from '../domain/control.js';
import { nanosToUsd, promptTokens } from '../domain/money.js';
import type { ModelReply } from '../domain/transcript.js';
import type { ModelResult } from '../models/provider.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { judgeReply, readOutput } from './answer.js';
import { type Retry, retryNow } from './attempt.js';
import { getStep, holdsClaim, releaseStep } from './journal.js';
import { NO_CHARGE, chargeFor, chargeForFailure, settle } from './ledger.js';
import { addMessage } from './messages.js';
import type { ClaimedModelStep } from './model-claim.js';
import { commitFailure } from './model-failure.js';
import { doom, reasonToStop } from './progress.js';
import { recoveryOf, remember } from './recovery.js';
import type { Services } from './services.js';
import { recordCompaction } from './summary-commit.js';
import { type VettedReply, openCalls, verdictOfTurn, vetReply } from './turn.js';
import { auditVerdict } from './authority.js';
import { recordRatings } from './risk-judge.js';
import type { Checked } from '../domain/refusal.js';

interface EndedAttempt extends ClaimedModelStep {
  result: ModelResult;
  wasAborted: boolean;
  retryForMs: number;
}

export async function commitModelStep(
  services: Services,
  change: RunChange,
  ended: EndedAttempt,
): Promise<ModelVerdict | Retry> {
  const { claim, result } = ended;
  const row = await getStep(change, claim.step);
  // Whoever took the claim away has charged its reservation.
  if (!holdsClaim(row, claim)) return reasonToStop(change.run) ?? retryNow('overtaken');
  // First, since a check by a user's schema starts the transaction again.
  const checked =
    result.ok && ended.purpose === 'turn' ? await checkTurn(services, change, ended, result.reply) : {};
  services.deltas.emitPending(change, claim);
  remember(change, { crashes: undefined });
  if (result.ok) return commitReply(services, change, row, { ...ended, ...checked, reply: result.reply });

  const { partial } = result;
  // A whole reply that a hook has refused still has its usage.
  const charge = !partial
    ? NO_CHARGE
    : partial.stop === 'cut_off'
      ? chargeForFailure(result.known ?? {}, ended.allowance)
      : chargeFor(partial, ended.model, ended.allowance);
  await settle(change, claim, charge);
  if (result.failure.code === 'denied_by_middleware') {
    await auditVerdict(change, row, {
      kind: 'deny',
      source: 'middleware',
      reason: services.config.secrets.redact(result.failure.message),
    });
  }
  if (!ended.wasAborted) return commitFailure(services, change, row, { ...ended, ...result, charge });
  await releaseStep(change, row, { status: 'pending', reply: result.partial && pack(result.partial) });
  return reasonToStop(change.run) ?? retryNow('interrupted');
}

interface CheckedTurn {
  calls?: VettedReply;
  answer?: Checked<unknown>;
}

async function checkTurn(
  services: Services,
  change: RunChange,
  { definition: { output_schema: schema }, tenant }: ClaimedModelStep,
  reply: ModelReply,
): Promise<CheckedTurn> {
  if (reply.calls.length > 0) return { calls: await vetReply(services, change, reply) };
  if (!schema || reply.stop !== 'end') return {};
  return { answer: change.tx.outside('answer', () => readOutput(reply.text, schema, tenant)) };
}

async function commitReply(
  services: Services,
  change: RunChange,
  row: StepRow,
  ended: ClaimedModelStep & CheckedTurn & { reply: ModelReply },
): Promise<ModelVerdict> {
  const { claim, model, call, allowance, reply } = ended;
  const charge = chargeFor(reply, model, allowance);
  await settle(change, claim, charge);
  if (charge.nanos > allowance.nanos) {
    services.log.warn(
      { run_id: claim.runId, step: row.step, allowance, charge },
      'the provider reported more than the call was allowed',
    );
  }
  noteRecovery(change, ended);
  warnIfTruncated(services, change, ended);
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
      : recordRatings(change, services, row, { reply });
  }

  // What a reply to a coding CLI leads to is for the CLI to say.
  const isOurs = ended.purpose === 'turn';
  const { error, notice, output } = isOurs ? judgeReply(change, ended) : {};
  if (error) {
    await releaseStep(change, row, { status: 'failed', reply: pack(reply), error: pack(error) });
    change.emit('model.failed', { step: row.step, error, retry_in_ms: null });
    return doom(change, error);
  }
  await releaseStep(change, row, {
    status: 'completed',
    reply: pack(reply),
    error: null,
    output: output && pack(output.value),
  });
  remember(change, { failures: undefined, spent: undefined });
  change.update({ turns: change.run.turns + 1, retrying: null });
  change.emit('model.completed', completed);
  if (!isOurs) return { kind: 'unfinished', nextStep: row.step + 1 };
  if (notice) await addMessage(change, 'notice', notice);
  if (ended.calls) await openCalls(services, change, row.step, ended.calls);
  return verdictOfTurn(change, row.step, reply);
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
  { log }: Services,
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
