import { ActivityCancellationType, proxyActivities, proxyLocalActivities } from '@temporalio/workflow';
import type { Activities } from '../src/domain/control.js';

// Without a limit on attempts or on the total: a step decides for itself when to give up, and an
// outage of the store or of the workers must not end a run.
const retry = { initialInterval: '500ms', maximumInterval: '15s' } as const;

export const { callModel, callTool, direct } = proxyActivities<Activities>({
  // Steps keep their own deadlines. It is the heartbeat that finds a dead worker.
  startToCloseTimeout: '48h',
  // At 5 s, busy cores gave false timeouts.
  heartbeatTimeout: '15s',
  // Otherwise the run would be finalized while its step is still writing.
  cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
  retry,
});

export const { attemptDelivery, startScheduledRun, cancelScheduledRun } = proxyActivities<Activities>({
  startToCloseTimeout: '1m',
  retry,
});

// A local activity saves two trips to the server, but holds up its workflow's signals and other commands.
// Its result may be lost in a crash, so only what the journal makes safe to repeat is run this way.

export const { settleApproval, takeSignal, finalize } = proxyLocalActivities<Activities>({
  startToCloseTimeout: '15s',
  retry,
  // Longer waits are timers, which hold nothing.
  localRetryThreshold: '600ms',
});

export const { readNow } = proxyLocalActivities<Activities>({
  startToCloseTimeout: '48h',
  cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
  retry: { maximumAttempts: 1 },
});
