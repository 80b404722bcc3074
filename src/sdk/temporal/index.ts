import { ApplicationFailure, CancellationScope, proxyActivities, uuid4 } from '@temporalio/workflow';
import type { Submission } from '../../domain/run.js';
import type { AgentName, AnyAgents, OutputOf, TaskFor, WithAgents } from '../client/typed.js';
import type { PerdureActivities } from './activities.js';

export { type PerdureActivities, createActivities } from './activities.js';

/** How one call of an agent is made. */
export interface AgentCallOptions {
  /**
   * Calls with the same key share one run. By default each call in a workflow's execution has its own, so give one if
   * a retry of the whole workflow must not start another.
   */
  idempotencyKey?: string;
  /** Called with the run's id once it has been submitted. */
  onSubmitted?: (runId: string) => void;
}

/** A function for each of an app's agents, which resolves to the run's output. */
export type AgentProxies<Own extends WithAgents> = {
  [Name in AgentName<Own>]: (
    task: TaskFor<Own, Name>,
    options?: AgentCallOptions,
  ) => Promise<OutputOf<Own, Name>>;
};

/**
 * For workflow code. A call waits for the run to end, through approvals and restarts. If the run fails or is
 * cancelled, it throws an `ApplicationFailure` whose `type` is the run's error code, or `cancelled`.
 * @example
 * const agents = proxyAgents<typeof app>();
 * const { refunded } = await agents.support({ input: 'Order 7 is late', context: { customer } });
 */
export function proxyAgents<Own extends WithAgents = AnyAgents>({
  taskQueue,
}: {
  /** That of the worker with the activities. Default: the workflow's. */ taskQueue?: string;
} = {}): AgentProxies<Own> {
  const activities = proxyActivities<PerdureActivities>({
    taskQueue,
    startToCloseTimeout: '45s',
    retry: { maximumInterval: '30s' },
  });
  return new Proxy({} as AgentProxies<Own>, {
    get: (_, agent) =>
      // `await` looks for `then`, and must not take the proxy for a promise.
      typeof agent === 'string' && agent !== 'then'
        ? (task: Submission, options: AgentCallOptions = {}) =>
            runAgent(activities, { ...task, agent }, options)
        : undefined,
  });
}

async function runAgent(
  { perdureSubmit, perdureAwait, perdureCancel }: PerdureActivities,
  submission: Submission,
  { idempotencyKey = uuid4(), onSubmitted }: AgentCallOptions,
): Promise<unknown> {
  const scope = CancellationScope.current();
  if (scope.consideredCancelled) await scope.cancelRequested;
  // A submission that was given up on could still arrive, and its run would then be left going.
  const runId = await CancellationScope.nonCancellable(() => perdureSubmit(submission, idempotencyKey));
  onSubmitted?.(runId);
  const { status, output, error } = await perdureAwait(runId).catch(async (cause: unknown) => {
    if (scope.consideredCancelled) await CancellationScope.nonCancellable(() => perdureCancel(runId));
    throw cause;
  });
  if (status === 'completed') return output;
  throw ApplicationFailure.nonRetryable(error?.message ?? `${runId} was ${status}.`, error?.code ?? status, {
    runId,
  });
}
