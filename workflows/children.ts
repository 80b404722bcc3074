import {
  CancellationScope,
  ChildWorkflowCancellationType,
  type ChildWorkflowHandle,
  ParentClosePolicy,
  startChild,
  type Workflow,
  workflowInfo,
} from '@temporalio/workflow';
import { DECIDE_SIGNAL, type RunInput, taskQueueOf, WORKFLOW_TYPE } from '../src/domain/control.js';
import { finalize } from './activities.js';
import { Slots } from './slots.js';

const MAX_AT_ONCE = 8;

const ENDED_FROM_OUTSIDE = { code: 'workflow_ended', message: 'Its workflow was ended from outside.' };

/** A run's sub-agents. */
export class Children {
  readonly #slots = new Slots(MAX_AT_ONCE);
  readonly #live = new Set<ChildWorkflowHandle<Workflow>>();

  /** Returns once the child's run has ended, however that was. The store says how. */
  run(input: RunInput): Promise<void> {
    return this.#slots.use(() =>
      this.#execute(input).catch(async (error: unknown) => {
        if (CancellationScope.current().consideredCancelled) throw error;
        // This changes nothing if the child has finalized itself.
        await finalize({ runId: input.runId, outcome: { status: 'failed', error: ENDED_FROM_OUTSIDE } });
      }),
    );
  }

  /** An approval shows on the root run, so that is where a decision may be signalled. */
  passOn(decision: unknown): void {
    for (const child of this.#live) child.signal(DECIDE_SIGNAL, decision).catch(() => undefined);
  }

  async #execute(input: RunInput): Promise<void> {
    const child = await startChild(WORKFLOW_TYPE, {
      workflowId: input.runId,
      args: [input],
      taskQueue: taskQueueOf(workflowInfo().taskQueue, input.pool),
      staticSummary: input.agent,
      // The store says whether a child is still to run, and it may have had an earlier workflow.
      workflowIdReusePolicy: 'ALLOW_DUPLICATE',
      parentClosePolicy: ParentClosePolicy.REQUEST_CANCEL,
      cancellationType: ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
    });
    this.#live.add(child);
    await child.result().finally(() => this.#live.delete(child));
  }
}
