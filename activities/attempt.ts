import { ApplicationFailure, Context } from '@temporalio/activity';
import { ActivityNotFoundError } from '@temporalio/client';
import { ApplicationFailureCategory } from '@temporalio/common';
import { LRUCache } from 'lru-cache';
import { MAX_LOCAL_ATTEMPTS, type StepRef } from '../src/domain/control.js';
import { type Retry, retryNow } from '../src/kernel/index.js';
import type { Log } from '../src/platform/service/log.js';

const HEARTBEAT_EVERY_MS = 5000;
const ASK_TIMEOUT_MS = 2000;

/**
 * Runs a step under a heartbeat from entry to exit, and turns its wish for a retry into Temporal's.
 * `lapsed` aborts when a freeze has made Temporal give up on this attempt, sooner than `signal` can.
 */
export async function asAttempt<Verdict extends { kind: string }>(
  log: Log,
  step: (signal: AbortSignal, lapsed: AbortSignal) => Promise<Verdict | Retry>,
): Promise<Verdict> {
  const context = Context.current();
  const lapse = new AbortController();
  let beatAt = performance.now();
  const heart = setInterval(() => {
    if (performance.now() - beatAt > (context.info.heartbeatTimeoutMs ?? Infinity)) lapse.abort();
    beatAt = performance.now();
    context.heartbeat();
  }, HEARTBEAT_EVERY_MS);
  const verdict = await withErrorsKeptOut(log, async () => {
    if (await lapsedOnItsWay(context)) lapse.abort();
    return step(context.cancellationSignal, lapse.signal);
  }).finally(() => clearInterval(heart));
  if (!isRetry(verdict)) return verdict;
  throw ApplicationFailure.create({
    message: `The step will be tried again (${verdict.cause})`,
    type: verdict.cause,
    nextRetryDelay: verdict.afterMs,
    category: ApplicationFailureCategory.BENIGN,
  });
}

/** A frozen worker's open polls still take tasks. An old task may also just have queued, so Temporal is asked. */
async function lapsedOnItsWay({ info, client }: Context): Promise<boolean> {
  if (Date.now() - info.currentAttemptScheduledTimestampMs < HEARTBEAT_EVERY_MS) return false;
  return client
    .withDeadline(Date.now() + ASK_TIMEOUT_MS, () => client.activity.heartbeat(info.taskToken))
    .then(
      () => false,
      (error: unknown) => error instanceof ActivityNotFoundError,
    );
}

/**
 * Each local activity holds one of the worker's slots for workflows, so slow ones must not take them all.
 * What is over the limit, fails, or needs another try is handed back to be an ordinary activity.
 */
export function asLocalAttempts<Verdict extends { kind: string }>(
  drained: AbortSignal,
  step: (ref: StepRef, signal: AbortSignal) => Promise<Verdict | Retry>,
) {
  const running = new Set<AbortController>();
  // A stall that times out its workflow task ends an attempt. A slow read might never outlast such stalls.
  const tried = new LRUCache<string, true>({ max: 10_000 });
  drained.addEventListener('abort', () => running.forEach((attempt) => attempt.abort()));
  return async (ref: StepRef): Promise<Verdict | { kind: 'later'; afterMs: number }> => {
    const key = `${ref.runId} ${ref.step}`;
    if (drained.aborted || running.size >= MAX_LOCAL_ATTEMPTS || tried.has(key))
      return { kind: 'later', afterMs: 0 };
    tried.set(key, true);
    // `AbortSignal.any` would leave something in `drained` for every attempt.
    const attempt = new AbortController();
    Context.current().cancellationSignal.addEventListener('abort', () => attempt.abort());
    running.add(attempt);
    const verdict = await step(ref, attempt.signal)
      .catch(() => retryNow('internal_error'))
      .finally(() => running.delete(attempt));
    return isRetry(verdict) ? { kind: 'later', afterMs: verdict.afterMs } : verdict;
  };
}

function isRetry(verdict: { kind: string }): verdict is Retry {
  return verdict.kind === 'retry';
}

/** An error's message may quote a prompt or a row, so it goes to our log and not into Temporal's history. */
export async function withErrorsKeptOut<T>(log: Log, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    const { activityType, workflowExecution } = Context.current().info;
    log.error(
      { err: error, run_id: workflowExecution?.workflowId, activity: activityType },
      'an activity failed and will be retried',
    );
    throw ApplicationFailure.create({
      message: 'See the worker’s log for the cause',
      type: 'internal_error',
      category: ApplicationFailureCategory.BENIGN,
    });
  }
}
