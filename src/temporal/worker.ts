import { Worker } from '@temporalio/worker';
import { type Activities, taskQueueOf } from '../domain/control.js';
import { WORKFLOW_BUNDLE_PATH } from './bundle.js';
import type { TemporalLink } from './link.js';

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
    maxHeartbeatThrottleInterval: '5s',
    // A parked run needs no memory here: it is replayed when its signal comes.
    maxCachedWorkflows: 500,
    // How long a dead worker's runs wait before another takes them.
    stickyQueueScheduleToStartTimeout: '1s',
    shutdownGraceTime: Math.max(1, drainMs),
  });
}
