import {
  CancellationScope,
  CancelledFailure,
  allHandlersFinished,
  condition,
  continueAsNew,
  workflowInfo,
} from '@temporalio/workflow';
import type { Direction, ModelVerdict, OpenCall, Parked, RunInput } from '../src/domain/control.js';
import { callModel, direct } from './activities.js';
import { Calls } from './calls.js';
import { Parking, THE_RUN } from './parking.js';

/** A worker that takes a run over replays its history first, so that is kept short. */
const MAX_HISTORY_EVENTS = 2000;
/** A new history cannot take open calls along. Past this, no more are started until those have ended. */
const MAX_EVENTS_WHILE_BUSY = 8000;

const isHistoryFull = () => workflowInfo().historyLength >= MAX_EVENTS_WHILE_BUSY;

/** Histories from version 0.1 call every reason for parking `out_of_budget`. */
function upgraded<Verdict extends { kind: string }>(verdict: Verdict): Verdict {
  return verdict.kind === 'out_of_budget' ? { ...verdict, kind: 'parked', reason: 'budget' } : verdict;
}

/** What a strategy can do. */
export class Run {
  readonly #input: RunInput;
  readonly #calls: Calls;
  /** The next model step. */
  #step: number;
  readonly #parking = new Parking();
  #endedWhenAsked = 0;

  constructor(input: RunInput) {
    this.#input = input;
    this.#step = input.step;
    this.#calls = new Calls(input, this.#parking);
  }

  async askModel(): Promise<ModelVerdict> {
    this.#parking.reset(THE_RUN);
    const verdict = await callModel.executeWithOptions({ summary: `${this.#step}: model` }, [
      { runId: this.#input.runId, step: this.#step },
    ]);
    if ('nextStep' in verdict) this.#step = verdict.nextStep;
    return upgraded(verdict);
  }

  async askProgram(): Promise<Direction> {
    this.#parking.reset(THE_RUN);
    this.#endedWhenAsked = this.#calls.ended;
    return upgraded(await direct({ runId: this.#input.runId }));
  }

  park(verdict: Parked): Promise<void> {
    return this.#parking.hold(THE_RUN, verdict);
  }

  /** Returns once every call has a result or the run has been told to stop, which `askModel` then reports. */
  async callTools({ calls, onlyReads }: { calls: OpenCall[]; onlyReads?: boolean }): Promise<void> {
    this.#calls.start(calls, { onlyReads });
    await this.#calls.drain();
  }

  /** Calls that are already under way go on. One that has ended since `askProgram` began counts. */
  async callToolsUntilOneEnds(calls: OpenCall[]): Promise<void> {
    this.#calls.start(calls, { isPutOff: isHistoryFull });
    await condition(() => this.#calls.ended > this.#endedWhenAsked || this.#calls.isIdle);
  }

  /**
   * Starts a new history if this one is long. Nothing need be carried into it: a top-up is in the store,
   * and a decision that is unread when no call is open can only be stale.
   */
  async checkpoint(): Promise<void> {
    if (!this.#calls.isIdle && !isHistoryFull()) return;
    await this.#calls.drain();
    const { continueAsNewSuggested, historyLength } = workflowInfo();
    if (!continueAsNewSuggested && historyLength < MAX_HISTORY_EVENTS) return;
    while (!allHandlersFinished()) await condition(allHandlersFinished);
    // A request to cancel does not pass to the new history.
    if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('Workflow cancelled');
    await continueAsNew({ ...this.#input, step: this.#step } satisfies RunInput);
  }

  /** However the run ends, no step may still be writing when it is finalized. */
  windDown(): Promise<void> {
    return this.#calls.windDown();
  }
}
