import { Worker } from '@temporalio/worker';
import { type Activities, MAX_LOCAL_ATTEMPTS, taskQueueOf } from '../domain/control.js';
import { WORKFLOW_BUNDLE_PATH } from './bundle.js';
import type { TemporalLink } from './link.js';

/**
 * The SDK cuts workflow code off after 5 s on the clock, to catch endless loops. A freeze looks the same,
 * and Node aborts the whole process when it is cut off amid promises. No user's code runs in a workflow.
 * The option is not in the SDK's types, so a test checks that it is still heeded.
 */
const NO_DEADLOCK_DETECTOR = { isolateExecutionTimeout: 2 ** 32 - 1 };

export function createWorker(
  link: TemporalLink,
  activities: Activities,
  { pool, drainMs }: { pool: string; drainMs: number },
): Promise<Worker> {
  return Worker.create({
    connection: link.connection,
    namespace: link.namespace,
    taskQueue: taskQueueOf(link.taskQueue, pool),
    workflowBundle: { codePath: WORKFLOW_BUNDLE_PATH },
    activities,
    // A step spends nearly all of its time waiting on a socket.
    maxConcurrentActivityTaskExecutions: 2000,
    maxConcurrentWorkflowTaskExecutions: MAX_LOCAL_ATTEMPTS + 40,
    maxConcurrentLocalActivityExecutions: MAX_LOCAL_ATTEMPTS + 40,
    maxHeartbeatThrottleInterval: '5s',
    // A parked run needs no memory here: it is replayed when its signal comes.
    maxCachedWorkflows: 500,
    // How long a dead worker's runs wait before another takes them.
    stickyQueueScheduleToStartTimeout: '1s',
    shutdownGraceTime: Math.max(1, drainMs),
    ...NO_DEADLOCK_DETECTOR,
  });
}
