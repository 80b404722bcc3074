import { ApplicationFailure } from '@temporalio/common';
import { Worker } from '@temporalio/worker';
import { type Activities, MAX_LOCAL_ATTEMPTS, taskQueueOf } from '../../domain/control.js';
import type { Log } from '../../platform/service/log.js';
import type { Store } from '../../platform/store/store.js';
import type { TemporalLink } from '../../platform/temporal/link.js';
import { WORKFLOW_BUNDLE_PATH } from './bundle.js';

/**
 * The SDK cuts workflow code off after 5 s on the clock, to catch endless loops. A freeze looks the same,
 * and Node aborts the whole process when it is cut off amid promises. No user's code runs in a workflow.
 * The option is not in the SDK's types, so a test checks that it is still heeded.
 */
const NO_DEADLOCK_DETECTOR = { isolateExecutionTimeout: 2 ** 32 - 1 };

/** A step spends nearly all of its time waiting on a socket. */
const MAX_STEPS = 2000;
/**
 * Few, so that a backlog stays in Temporal's queue, where tenants take turns. Within a worker it would be served in
 * order, and its tasks would time out and be done again.
 */
const MAX_WORKFLOW_TASKS = MAX_LOCAL_ATTEMPTS + 12;

export function createWorker(
  link: TemporalLink,
  activities: Partial<Activities>,
  { pool, drainMs }: { pool: string; drainMs: number },
): Promise<Worker> {
  return Worker.create({
    connection: link.connection,
    namespace: link.namespace,
    taskQueue: taskQueueOf(link.taskQueue, pool),
    workflowBundle: { codePath: WORKFLOW_BUNDLE_PATH },
    activities,
    maxConcurrentActivityTaskExecutions: MAX_STEPS,
    maxConcurrentWorkflowTaskExecutions: MAX_WORKFLOW_TASKS,
    maxConcurrentLocalActivityExecutions: MAX_LOCAL_ATTEMPTS + 40,
    // A turn's calls then start without a trip through the server's queue. The SDK's default is 3.
    maxEagerActivityReservationsPerWorkflowTask: 8,
    maxHeartbeatThrottleInterval: '5s',
    // A parked run needs no memory here: it is replayed when its signal comes.
    maxCachedWorkflows: 500,
    // How long a dead worker's runs wait before another takes them.
    stickyQueueScheduleToStartTimeout: '1s',
    shutdownGraceTime: Math.max(1, drainMs),
    ...NO_DEADLOCK_DETECTOR,
  });
}

/** A run that was parked for longer than this before the service stopped had no activity open. */
const PARKED_AFTER_MS = 30_000;
const RUNS_AT_ONCE = 16;
/** The worker does not poll meanwhile, so any more attempts are better left to time out. */
const GIVE_UP_AFTER_MS = 3000;

/**
 * Tells Temporal that every open attempt is dead, which it would otherwise learn 15 s later from the
 * missing heartbeats. Only for a service that is its server's one worker, and before it polls.
 */
export async function failDeadAttempts(link: TemporalLink, store: Store, log: Log): Promise<void> {
  const live = store.db.selectFrom('runs').where('ended_at', 'is', null);
  const { latest } = await live
    .select((eb) => eb.fn.max<number | null>('updated_at').as('latest'))
    .executeTakeFirstOrThrow();
  const runs = await live
    .select('id')
    .where((eb) =>
      eb.or([
        eb.and([eb('status', '!=', 'waiting'), eb('wait', 'is', null)]),
        eb('working_since', 'is not', null),
        eb('updated_at', '>', (latest ?? 0) - PARKED_AFTER_MS),
      ]),
    )
    .orderBy((eb) => eb('working_since', 'is', null))
    .orderBy('updated_at', 'desc')
    .limit(MAX_STEPS)
    .execute();

  const deadline = Date.now() + GIVE_UP_AFTER_MS;
  for (let from = 0; from < runs.length && Date.now() < deadline; from += RUNS_AT_ONCE) {
    const failing = runs
      .slice(from, from + RUNS_AT_ONCE)
      .map(({ id }) =>
        failAttemptsOf(link, id).catch((error: unknown) =>
          log.debug({ err: error, run_id: id }, 'its attempts are left to time out'),
        ),
      );
    await Promise.all(failing);
  }
}

function failAttemptsOf(link: TemporalLink, workflowId: string): Promise<void> {
  const failure = ApplicationFailure.create({
    message: 'The service was restarted',
    type: 'restarted',
    nextRetryDelay: 1,
  });
  return link.call(async (client) => {
    const { raw } = await client.workflow.getHandle(workflowId).describe();
    await client.workflowService.resetStickyTaskQueue({
      namespace: link.namespace,
      execution: { workflowId },
    });
    // Asking Temporal also finds an attempt that died just before its claim or just after its commit.
    const started = (raw.pendingActivities ?? []).filter((activity) => activity.lastStartedTime);
    await Promise.all(
      started.map(({ activityId }) =>
        client.activity.fail({ workflowId, activityId: activityId ?? '' }, failure),
      ),
    );
  });
}
