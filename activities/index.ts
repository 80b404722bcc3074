import { Injectable } from '@nestjs/common';
import { Context } from '@temporalio/activity';
import type { Activities, StepRef } from '../src/domain/control.js';
import type { WorkerPlugin } from '../src/features/shared/feature.js';
import { DirectedRuns } from '../src/features/strategies/direct.js';
import { Telemetry } from '../src/features/telemetry/telemetry.js';
import { Decisions, Finalizer, type IsCurrent, ModelSteps, ToolSteps } from '../src/kernel/index.js';
import { Log } from '../src/platform/service/log.js';
import { scope } from '../src/platform/service/scope.js';
import { Store } from '../src/platform/store/store.js';
import { asAttempt, asLocalAttempts, withErrorsKeptOut } from './attempt.js';

/** Adapts the kernel's steps, and the features' own activities, to Temporal. */
@Injectable()
export class RunActivities {
  constructor(
    private readonly modelSteps: ModelSteps,
    private readonly toolSteps: ToolSteps,
    private readonly directedRuns: DirectedRuns,
    private readonly decisions: Decisions,
    private readonly finalizer: Finalizer,
    private readonly store: Store,
    private readonly telemetry: Telemetry,
    private readonly log: Log,
  ) {}

  /** `drained` aborts when a shutdown will wait no longer. The SDK then cancels all but local activities. */
  forWorker(plugins: WorkerPlugin[], pool: string, drained: AbortSignal): Partial<Activities> {
    const { toolSteps, log } = this;
    const ofRun =
      <Input extends { runId: string }, Output>(work: (input: Input) => Promise<Output>) =>
      async (input: Input): Promise<Output> => {
        const waitedMs = Date.now() - Context.current().info.currentAttemptScheduledTimestampMs;
        this.telemetry.metrics.taskDelay.observe({ pool }, Math.max(0, waitedMs) / 1000);
        const { trace } = await withErrorsKeptOut(log, () => this.store.identityOf(input.runId));
        return scope.run({ runId: input.runId, trace }, () => work(input));
      };
    const ofFeatures = plugins
      .flatMap(({ activities = {} }) => Object.entries<(input: never) => Promise<unknown>>(activities))
      .map(([name, work]) => [name, (input: never) => withErrorsKeptOut(log, () => work(input))] as const);
    return {
      ...Object.fromEntries(ofFeatures),
      callModel: ofRun((step) => asAttempt(log, (...attempt) => this.#callModel(step, ...attempt))),
      callTool: ofRun((step) => asAttempt(log, (...attempt) => toolSteps.run(step, ...attempt))),
      readNow: asLocalAttempts(drained, (step, ...attempt) =>
        ofRun(() => withErrorsKeptOut(log, () => toolSteps.run(step, ...attempt)))(step),
      ),
      direct: ofRun(({ runId }) => asAttempt(log, () => this.directedRuns.direct(runId))),
      settleApproval: ofRun((settlement) => withErrorsKeptOut(log, () => this.decisions.settle(settlement))),
      finalize: ofRun(({ runId, outcome }) =>
        withErrorsKeptOut(log, () => this.finalizer.finalize(runId, outcome)),
      ),
    };
  }

  /**
   * An answer ends its run, so that is recorded here, and whoever waits for it need not wait for Temporal too. The
   * workflow still finalizes the run, which changes nothing unless this has failed.
   */
  async #callModel(ref: StepRef, signal: AbortSignal, isCurrent: IsCurrent) {
    const verdict = await this.modelSteps.run(ref, signal, isCurrent);
    // A sub-agent's parent waits for its workflow in any case.
    if (verdict.kind === 'answer' && (await this.store.identityOf(ref.runId)).lineage.length === 0)
      await this.finalizer
        .finalize(ref.runId, { status: 'completed', step: verdict.step })
        .catch((error: unknown) =>
          this.log.warn({ err: error, run_id: ref.runId }, 'the run is left for its workflow to end'),
        );
    return verdict;
  }
}
