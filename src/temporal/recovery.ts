import { ApplicationFailure } from '@temporalio/common';
import type { Logger } from 'pino';
import type { Store } from '../store/store.js';
import type { TemporalLink } from './link.js';

/** A run that was parked for longer than this before the service stopped had no activity open. */
const PARKED_AFTER_MS = 30_000;
const RUNS_AT_ONCE = 16;

/**
 * Tells Temporal that every open attempt is dead, which it would otherwise learn 15 s later from the
 * missing heartbeats. Only for a service that is its server's one worker, and before it polls.
 */
export async function failDeadAttempts(link: TemporalLink, store: Store, log: Logger): Promise<void> {
  const live = store.db.selectFrom('runs').where('ended_at', 'is', null);
  const { latest } = await live
    .select((eb) => eb.fn.max<number | null>('updated_at').as('latest'))
    .executeTakeFirstOrThrow();
  const runs = await live
    .select('id')
    .where((eb) =>
      eb.or([
        eb('status', '!=', 'waiting'),
        eb('working_since', 'is not', null),
        eb('updated_at', '>', (latest ?? 0) - PARKED_AFTER_MS),
      ]),
    )
    .execute();

  for (let from = 0; from < runs.length; from += RUNS_AT_ONCE) {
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
