import { ApplicationFailure, Context } from '@temporalio/activity';
import { ActivityCancelledError, ActivityNotFoundError } from '@temporalio/client';
import { ApplicationFailureCategory } from '@temporalio/common';
import { LRUCache } from 'lru-cache';
import { MAX_LOCAL_ATTEMPTS, type StepRef } from '../src/domain/control.js';
import { type IsCurrent, type Retry, retryNow } from '../src/kernel/index.js';
import type { Log } from '../src/platform/service/log.js';

const HEARTBEAT_EVERY_MS = 5000;
const ASK_TIMEOUT_MS = 2000;

/** Runs a step under a heartbeat from entry to exit, and turns its wish for a retry into Temporal's. */
export async function asAttempt<Verdict extends { kind: string }>(
  log: Log,
  step: (signal: AbortSignal, isCurrent: IsCurrent) => Promise<Verdict | Retry>,
): Promise<Verdict> {
  const context = Context.current();
  const heart = setInterval(() => context.heartbeat(), HEARTBEAT_EVERY_MS);
  const isCurrent = async () => (await standingOf(context)) === 'current';
  const verdict = await withErrorsKeptOut(log, async () =>
    (await lapsedOnItsWay(context)) ? retryNow('interrupted') : step(context.cancellationSignal, isCurrent),
  ).finally(() => clearInterval(heart));
  if (!isRetry(verdict)) return verdict;
  throw ApplicationFailure.create({
    message: `The step will be tried again (${verdict.cause})`,
    type: verdict.cause,
    nextRetryDelay: verdict.afterMs,
    category: ApplicationFailureCategory.BENIGN,
  });
}

/** A frozen worker's open polls still take tasks. An old task may also just have queued, so Temporal is asked. */
async function lapsedOnItsWay(context: Context): Promise<boolean> {
  const isOld = Date.now() - context.info.currentAttemptScheduledTimestampMs >= HEARTBEAT_EVERY_MS;
  return isOld && (await standingOf(context)) === 'lapsed';
}

/** Unlike the worker's own heartbeats, this one is sent at once, and its answer is awaited. */
async function standingOf({ info, client }: Context): Promise<'current' | 'lapsed' | 'unknown'> {
  try {
    await client.withDeadline(Date.now() + ASK_TIMEOUT_MS, () => client.activity.heartbeat(info.taskToken));
    return 'current';
  } catch (error) {
    // Temporal still waits for an attempt that it has asked to stop.
    if (error instanceof ActivityCancelledError) return 'current';
    return error instanceof ActivityNotFoundError ? 'lapsed' : 'unknown';
  }
}

/** Temporal knows nothing of a local attempt, so it cannot vouch for one. */
const cannotBeAsked: IsCurrent = () => Promise.resolve(false);

/**
 * Each local activity holds one of the worker's slots for workflows, so slow ones must not take them all.
 * What is over the limit, fails, finds its step held or needs another try is handed back to be an ordinary activity.
 */
export function asLocalAttempts<Verdict extends { kind: string }>(
  drained: AbortSignal,
  step: (ref: StepRef, signal: AbortSignal, isCurrent: IsCurrent) => Promise<Verdict | Retry>,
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
    const verdict = await step(ref, attempt.signal, cannotBeAsked)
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
