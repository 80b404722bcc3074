import { ApplicationFailure, Context } from '@temporalio/activity';
import { ApplicationFailureCategory } from '@temporalio/common';
import type { Logger } from 'pino';
import type { Retry } from '../src/runs/attempt.js';

const HEARTBEAT_EVERY_MS = 5000;

/** Runs a step under a heartbeat from entry to exit, and turns its wish for a retry into Temporal's. */
export async function asAttempt<Verdict extends { kind: string }>(
  log: Logger,
  step: (signal: AbortSignal) => Promise<Verdict | Retry>,
): Promise<Verdict> {
  const context = Context.current();
  const heart = setInterval(() => context.heartbeat(), HEARTBEAT_EVERY_MS);
  const verdict = await withErrorsKeptOut(log, () => step(context.cancellationSignal)).finally(() =>
    clearInterval(heart),
  );
  if (!isRetry(verdict)) return verdict;
  throw ApplicationFailure.create({
    message: `The step will be tried again (${verdict.cause})`,
    type: verdict.cause,
    nextRetryDelay: verdict.afterMs,
    category: ApplicationFailureCategory.BENIGN,
  });
}

function isRetry(verdict: { kind: string }): verdict is Retry {
  return verdict.kind === 'retry';
}

/** An error's message may quote a prompt or a row, so it goes to our log and not into Temporal's history. */
export async function withErrorsKeptOut<T>(log: Logger, work: () => Promise<T>): Promise<T> {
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
