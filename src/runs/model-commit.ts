import type { ModelVerdict, RunError } from '../domain/control.js';
import { nanosToUsd } from '../domain/money.js';
import { cutMiddle } from '../domain/text.js';
import type { ModelReply } from '../domain/transcript.js';
import type { ModelResult } from '../models/provider.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { type Retry, backoffMs, retryNow } from './attempt.js';
import { getStep, holdsClaim, releaseStep } from './journal.js';
import { NO_CHARGE, chargeFor, settle, wholeOf } from './ledger.js';
import { NOTICES, addMessage } from './messages.js';
import type { ClaimedModelStep } from './model-claim.js';
import { doom, reasonToStop } from './progress.js';
import type { Services } from './services.js';
import { openCalls, verdictOfTurn } from './turn.js';
import { authorityOf } from './definitions.js';

const MAX_ERROR_CHARS = 2000;
const MAX_TRUNCATED_IN_A_ROW = 3;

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
  const row = await getStep(change, ended.claim.step);
  // Whoever took the claim away has charged its reservation.
  if (!holdsClaim(row, ended.claim)) return reasonToStop(change.run) ?? retryNow('overtaken');
  services.deltas.emitPending(change, ended.claim);
  const { result } = ended;
  return result.ok
    ? commitReply(services, change, row, { ...ended, result })
    : commitFailure(services, change, row, { ...ended, result });
}

async function commitReply(
  { config, log }: Services,
  change: RunChange,
  row: StepRow,
  ended: EndedAttempt & { result: { ok: true } },
): Promise<ModelVerdict> {
  const { claim, definition, allowance } = ended;
  const { reply } = ended.result;
  const charge = chargeFor(reply, definition.model.price, allowance);
  await settle(change, claim, charge);
  if (charge.nanos > allowance.nanos) {
    log.warn(
      { run_id: claim.runId, step: row.step, allowance, charge },
      'the provider reported more than the call was allowed',
    );
  }

  const error = await faultOfReply(change, reply, ended);
  if (error) {
    await releaseStep(change, row, { status: 'failed', reply: pack(reply), error: pack(error) });
    change.emit('model.failed', { step: row.step, error, retry_in_ms: null });
    return doom(change, error);
  }

  await releaseStep(change, row, { status: 'completed', reply: pack(reply), error: null });
  change.update({ turns: change.run.turns + 1, retrying: null });
  change.emit('model.completed', {
    step: row.step,
    stop: reply.stop,
    calls: reply.calls.length,
    cost_usd: nanosToUsd(charge.nanos),
  });
  if (isCutAnswer(reply)) await addMessage(change, 'truncated', NOTICES.truncated);
  await openCalls(
    change,
    { step: row.step, reply, definition: await authorityOf(change.db, change.run) },
    config.tools,
  );
  return verdictOfTurn(change, row.step, reply.calls);
}

function isCutAnswer(reply: ModelReply): boolean {
  return reply.stop === 'length' && reply.calls.length === 0;
}

/** Nobody is watching, so a refusal or half an answer must not pass for a completed run. */
async function faultOfReply(
  change: RunChange,
  reply: ModelReply,
  ended: EndedAttempt,
): Promise<RunError | undefined> {
  if (reply.stop === 'refusal') {
    return {
      code: 'model_refused',
      message: cutMiddle(reply.text, MAX_ERROR_CHARS) || 'The provider’s filter stopped the reply.',
    };
  }
  const { name, max_output_tokens: cap } = ended.definition.model;
  // A cap that the budget lowered is the budget's affair: the next call pauses or fails on it.
  if (!isCutAnswer(reply) || ended.allowance.outputTokens < cap) return undefined;
  const justBefore = await change.db
    .selectFrom('messages')
    .select('step')
    .where('run_id', '=', change.run.id)
    .where('kind', '=', 'truncated')
    .where('step', '>', ended.claim.step - MAX_TRUNCATED_IN_A_ROW + 1)
    .execute();
  if (justBefore.length + 1 < MAX_TRUNCATED_IN_A_ROW) return undefined;
  const message = `${MAX_TRUNCATED_IN_A_ROW} answers in a row were cut off at ${cap} tokens. Raise max_output_tokens of "${name}" and replay.`;
  return { code: 'output_truncated', message };
}

async function commitFailure(
  { config, log }: Services,
  change: RunChange,
  row: StepRow,
  ended: EndedAttempt & { result: { ok: false } },
): Promise<ModelVerdict | Retry> {
  const { claim, allowance } = ended;
  const { failure, partial } = ended.result;
  await settle(change, claim, partial ? wholeOf(allowance) : NO_CHARGE);
  const reply = partial && pack(partial);
  if (ended.wasAborted) {
    await releaseStep(change, row, { status: 'pending', reply });
    return reasonToStop(change.run) ?? retryNow('interrupted');
  }

  // Counted here and not by a Temporal timeout, which would run on while the service itself is down.
  const afterMs = Math.max(failure.retryAfterMs ?? 0, backoffMs(claim.epoch));
  // It starts at the first failure, however long the model had worked before that.
  const outageMs = row.outage_ms === 0 ? 0 : row.outage_ms + Math.max(0, change.now - ended.claimedAt);
  const willRetry = failure.isTransient && outageMs + (failure.retryAfterMs ?? 0) < ended.retryForMs;
  const error = {
    code: failure.code,
    message: cutMiddle(config.secrets.redact(failure.message), MAX_ERROR_CHARS),
  };
  const retry_in_ms = willRetry ? afterMs : null;
  await releaseStep(change, row, {
    status: willRetry ? 'pending' : 'failed',
    reply,
    error: pack(error),
    outage_ms: outageMs + (retry_in_ms ?? 0),
  });
  change.emit('model.failed', { step: row.step, error, retry_in_ms });
  change.update({ retrying: willRetry ? pack(error) : null });
  log.warn({ run_id: claim.runId, step: row.step, error, retry_in_ms }, 'a model call failed');
  return willRetry ? { kind: 'retry', afterMs, cause: error.code } : doom(change, error);
}
