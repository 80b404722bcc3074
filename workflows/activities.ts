import { ActivityCancellationType, proxyActivities } from '@temporalio/workflow';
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

export const { settleApproval, finalize } = proxyActivities<Activities>({
  startToCloseTimeout: '15s',
  retry,
});
