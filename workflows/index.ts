import {
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  ContinueAsNew,
  TemporalFailure,
  rootCause,
} from '@temporalio/workflow';
import { type Loop, type Outcome, RUN_FAILED, type RunInput } from '../src/domain/control.js';
import { finalize } from './activities.js';
import { skipPromiseStacks } from './promise-stacks.js';
import { Run } from './run.js';
import { passOnSignals } from './signals.js';
import { directed } from './strategies/directed.js';
import { react } from './strategies/react.js';
import { single } from './strategies/single.js';

export { deliverWebhook } from './deliver-webhook.js';
export { scheduledRun } from './scheduled-run.js';

const STRATEGIES: Record<Loop, (run: Run) => Promise<Outcome>> = { react, single, directed };

/** The workflow of one run. A change to the commands that it issues must go through `patched()`. */
export async function agentRun(input: RunInput): Promise<void> {
  skipPromiseStacks();
  const run = new Run(input);
  passOnSignals(input.runId);
  const outcome = await STRATEGIES[input.strategy](run).catch(outcomeOfError);
  await run.windDown();
  await CancellationScope.nonCancellable(() => finalize({ runId: input.runId, outcome }));
  // The workflow fails or is cancelled too, so that Temporal's own tools show how the run ended.
  if (outcome.status === 'failed') throw ApplicationFailure.nonRetryable(RUN_FAILED);
  if (outcome.status === 'cancelled' && CancellationScope.current().consideredCancelled) {
    throw new CancelledFailure('The run was cancelled');
  }
}

function outcomeOfError(error: unknown): Outcome {
  // Anything else is a bug here. It fails only the workflow task, so the run goes on once it is mended.
  if (error instanceof ContinueAsNew || !(error instanceof TemporalFailure)) throw error;
  if (CancellationScope.current().consideredCancelled) return { status: 'cancelled' };
  return { status: 'failed', error: { code: 'internal_error', message: rootCause(error) ?? error.message } };
}
