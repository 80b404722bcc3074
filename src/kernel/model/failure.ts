import { backoffMs } from '../../domain/backoff.js';
import { tokensOf } from '../../domain/budget.js';
import type { ModelVerdict } from '../../domain/control.js';
import { cutMiddle } from '../../domain/text.js';
import type { ModelReply } from '../../domain/transcript.js';
import type { ModelFailure } from '../../platform/models/provider.js';
import { isLostCall } from '../../platform/models/providers.js';
import type { Log } from '../../platform/service/log.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import type { Retry } from '../journal/attempt.js';
import { addMessage } from '../journal/messages.js';
import { countMistake, failRun, recoveryOf, remember } from '../journal/progress.js';
import { weightOf } from '../journal/size.js';
import { releaseStep } from '../journal/steps.js';
import type { Charge } from '../money/ledger.js';
import type { ClaimedModelStep } from './claim.js';
import { modelsOf } from './fallback.js';
import { canShrink } from './prompt.js';
import { blamesStoredItem, withholdImages, withholdNextGuess } from './refused-items.js';
import { recordRatings } from './risk-judge.js';
import { recordCompaction } from './summary.js';

const MAX_ERROR_CHARS = 2000;
/** With a fallback at hand, this many failures in a row, or a longer wait than this, are an outage. */
const FAILURES_BEFORE_FALLBACK = 3;
const LONGEST_WAIT_BEFORE_FALLBACK_MS = 30_000;
const MAX_JUDGE_TRIES = 2;
/** These failures say nothing about the request, and the operator can fix them. */
const FAULTS_OF_ACCESS = ['provider_auth', 'provider_quota', 'provider_missing', 'model_not_found'];
const MAX_BAD_CALLS = 4;
const AT_ONCE_MS = 1;
/** Once a step's lost calls have cost a whole reservation, the waits after further ones are 4 s, 32 s, 4 min and so on. */
const FIRST_COSTLY_WAIT_MS = 4000;
const COSTLY_WAIT_FACTOR = 8;

interface FailedAttempt extends ClaimedModelStep {
  failure: ModelFailure;
  partial: ModelReply | null;
  charge: Charge;
  retryForMs: number;
}

/** Records a failed call, whose reservation is already settled, and decides what is tried next. */
export async function commitFailure(
  judging: Judging & { log: Log },
  change: RunChange,
  row: StepRow,
  failed: FailedAttempt,
): Promise<ModelVerdict | Retry> {
  const { config, log } = judging;
  const { failure, partial, call } = failed;
  const error = {
    code: failure.code,
    message: cutMiddle(config.secrets.redact(failure.message), MAX_ERROR_CHARS),
  };
  // Only the program that made an inner call can shorten its conversation.
  if (failed.purpose === 'cli' && failure.code === 'context_overflow') {
    await releaseStep(change, row, { status: 'failed', error: pack(error) });
    change.emit('model.failed', { step: row.step, error, retry_in_ms: null });
    return { kind: 'unfinished', nextStep: row.step + 1 };
  }
  // Counted here and not by a Temporal timeout, which would run on while the service itself is down.
  // It starts at the first failure, however long the model had worked before that.
  const outageMs = row.outage_ms === 0 ? 0 : row.outage_ms + Math.max(0, change.now - failed.claimedAt);
  remember(change, { failures: (recoveryOf(change).failures ?? 0) + 1 });
  const leastWaitMs = isLostCall(failed) ? noteLoss(change, failed) : 0;
  const afterMs =
    failed.purpose === 'judge'
      ? retryOfJudge(change, failed)
      : ((call.compaction ? undefined : await repairRequest(change, failed, error.message)) ??
        retryThroughOutage(change, failed, { outageMs, leastWaitMs }));

  change.emit('model.failed', { step: row.step, error, retry_in_ms: afterMs ?? null });
  log.warn(
    { run_id: row.run_id, step: row.step, model: failed.model.name, error, retry_in_ms: afterMs },
    'a model call failed',
  );
  if (afterMs === undefined && failed.purpose === 'judge')
    return recordRatings(change, judging, row, { error });
  if (afterMs === undefined && call.compaction && isRefusedSummary(failed))
    return recordCompaction(change, row, call.compaction, { error });
  await releaseStep(change, row, {
    status: afterMs === undefined ? 'failed' : 'pending',
    reply: partial && pack(partial),
    error: pack(error),
    outage_ms: outageMs + (afterMs ?? 0),
  });
  if (afterMs === undefined) return failRun(change, error);
  change.update({ retrying: pack(error) });
  return { kind: 'retry', afterMs, cause: error.code };
}

/**
 * Whether asking again would get no summary either. The plain one that then stands in loses context for good, so it is
 * not for an outage or a bad key, nor for a fallback's refusal while the first model may still hold the whole context.
 */
function isRefusedSummary({ failure, model, definition }: FailedAttempt): boolean {
  if (failure.code === 'denied_by_middleware') return true;
  return (
    !failure.isTransient && !FAULTS_OF_ACCESS.includes(failure.code) && model.name === definition.model.name
  );
}

/** Has the provider checked before the next call. Returns the least wait, for one that passes the check and still loses calls. */
function noteLoss(change: RunChange, { model, reservation, charge }: FailedAttempt): number {
  const { suspects = [], losses = { reservations: 0, beyondOne: 0 } } = recoveryOf(change);
  const share = model.price
    ? charge.nanos / Math.max(1, reservation.nanos)
    : (charge.input_tokens + charge.output_tokens) / tokensOf(reservation);
  const beyondOne = losses.beyondOne + (losses.reservations >= 1 && share > 0 ? 1 : 0);
  remember(change, {
    suspects: [...new Set([...suspects, model.provider])],
    losses: { reservations: losses.reservations + share, beyondOne },
  });
  return beyondOne > losses.beyondOne ? FIRST_COSTLY_WAIT_MS * COSTLY_WAIT_FACTOR ** (beyondOne - 1) : 0;
}

// Each of these returns the wait before another attempt, or nothing if it has no more to try.

/** A rating is not worth waiting out an outage for, since a person can be asked instead. */
function retryOfJudge(change: RunChange, { failure }: FailedAttempt): number | undefined {
  const waitMs = Math.max(failure.retryAfterMs ?? 0, backoffMs(1));
  const isWorthIt =
    failure.isTransient &&
    (recoveryOf(change).failures ?? 0) < MAX_JUDGE_TRIES &&
    waitMs <= LONGEST_WAIT_BEFORE_FALLBACK_MS;
  return isWorthIt ? waitMs : undefined;
}

/** Changes the next request, if the failure is a fault of this one. */
async function repairRequest(
  change: RunChange,
  { failure, call, model, claim }: FailedAttempt,
  message: string,
): Promise<number | undefined> {
  const { overflowedAt, refusedSchema = [], refusedTools } = recoveryOf(change);
  const isRejected = failure.code === 'provider_rejected';
  const request = { model: model.name, transcript: call.prompt.transcript, message };
  const refused = isRejected ? toolBlamedIn(message, call.prompt.tools) : undefined;
  const weight = weightOf(call.size);
  if (
    failure.code === 'context_overflow' &&
    weight < (overflowedAt?.[model.name] ?? Infinity) &&
    canShrink(call)
  ) {
    remember(change, { overflowedAt: { ...overflowedAt, [model.name]: weight } });
  } else if (failure.code === 'bad_tool_call' && countMistake(change, 'bad_tool_call') < MAX_BAD_CALLS) {
    await addMessage(
      change,
      'notice',
      `[Perdure] Your last tool call was malformed, and was not run: ${message}\nMake it again, in the right form.`,
    );
  } else if (refused) {
    remember(change, {
      refusedTools: { ...refusedTools, [model.name]: [...(refusedTools?.[model.name] ?? []), refused] },
    });
    change.emit('warning', {
      step: claim.step,
      code: 'tool_dropped',
      message: `"${model.name}" is not offered ${refused}, as its provider refuses the schema: ${message}`,
    });
  } else if (failure.missingImages) {
    withholdImages(change, model.name, failure.missingImages);
  } else if (isRejected && call.prompt.outputSchema && !blamesStoredItem(request)) {
    // Providers take only parts of JSON Schema. The instructions and our own check still apply.
    remember(change, { refusedSchema: [...refusedSchema, model.name] });
  } else if (!isRejected || !(await withholdNextGuess(change, request))) {
    return undefined;
  }
  remember(change, { failures: undefined });
  return AT_ONCE_MS;
}

/** Providers point at the tool by its name or by its place in the list. */
function toolBlamedIn(message: string, tools: { name: string }[]): string | undefined {
  if (!/schema|parameters/i.test(message) || /response_format|output_config|text\.format/.test(message))
    return undefined;
  const quoted = [...message.matchAll(/(?:function|tool)\W+([\w-]+)/gi)].map(([, name]) => name);
  const index = /function_?declarations\[(\d+)/i.exec(message) ?? /\btools[.[](\d+)/.exec(message);
  return (tools.find(({ name }) => quoted.includes(name)) ?? tools[Number(index?.[1])])?.name;
}

/** Waits through an outage or a spent quota, or moves on to the next model, until all have been given up. */
function retryThroughOutage(
  change: RunChange,
  { failure, model, definition, claim, retryForMs }: FailedAttempt,
  { outageMs, leastWaitMs }: { outageMs: number; leastWaitMs: number },
): number | undefined {
  const { failures = 1, spent: spentBefore = [] } = recoveryOf(change);
  // A fallback that is itself unusable must not end a run whose first model may yet come back.
  const isSetBack =
    failure.isTransient || failure.code === 'provider_quota' || model.name !== definition.model.name;
  if (!isSetBack || failure.code === 'denied_by_middleware') return undefined;

  const { retryAfterMs = 0 } = failure;
  const isSpent = !failure.isTransient || outageMs + retryAfterMs >= retryForMs;
  const spent = isSpent ? [...spentBefore, model.name] : spentBefore;
  const names = modelsOf(change, definition).map(({ name }) => name);
  const at = names.indexOf(model.name);
  const next = [...names.slice(at + 1), ...names.slice(0, Math.max(at, 0))].find(
    (name) => !spent.includes(name),
  );
  const waitMs = Math.max(retryAfterMs, backoffMs(claim.epoch), Math.min(leastWaitMs, retryForMs - outageMs));
  const isOutage =
    isSpent || failures >= FAILURES_BEFORE_FALLBACK || retryAfterMs > LONGEST_WAIT_BEFORE_FALLBACK_MS;
  if (next === undefined || !isOutage) return isSpent ? undefined : waitMs;

  remember(change, {
    spent,
    failures: undefined,
    fallback: next === definition.model.name ? undefined : { model: next, since: change.now },
  });
  // Going round again means that every model has failed, so there is no hurry.
  return names.indexOf(next) > at ? AT_ONCE_MS : isSpent ? backoffMs(claim.epoch) : waitMs;
}
