import { ApplicationFailure } from '@temporalio/common';
import { Worker } from '@temporalio/worker';
import { sql } from 'kysely';
import type { Logger } from 'pino';
import type { Activities } from '../domain/control.js';
import type { Store } from '../store/store.js';
import { WORKFLOW_BUNDLE_PATH } from './bundle.js';
import type { TemporalLink } from './link.js';

export function createWorker(link: TemporalLink, activities: Activities, drainMs: number): Promise<Worker> {
  return Worker.create({
    connection: link.connection,
    namespace: link.namespace,
    taskQueue: link.taskQueue,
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

/**
 * Tells Temporal that the attempts in the store are dead, which it would otherwise learn from
 * their missing heartbeats. Only for a service that is its server's one worker, before it polls.
 */
export async function failDeadAttempts(link: TemporalLink, store: Store, log: Logger): Promise<void> {
  const attempts = await store.db
    .selectFrom('steps')
    .select(['run_id', 'task_token'])
    .where('status', '=', sql.lit('running'))
    .execute();
  const failure = ApplicationFailure.create({
    message: 'The service was restarted',
    type: 'restarted',
    nextRetryDelay: 1,
  });
  const failing = attempts.map(({ run_id, task_token }) =>
    link
      .call(async (client) => {
        await client.workflowService.resetStickyTaskQueue({
          namespace: link.namespace,
          execution: { workflowId: run_id },
        });
        await client.activity.fail(Buffer.from(task_token ?? '', 'base64'), failure);
      })
      .catch((error: unknown) => log.debug({ err: error, run_id }, 'a dead attempt is left to time out')),
  );
  await Promise.all(failing);
}
