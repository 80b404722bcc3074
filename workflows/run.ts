import {
  CancellationScope,
  CancelledFailure,
  condition,
  continueAsNew,
  defineSignal,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import {
  type Direction,
  type ModelVerdict,
  type OpenCall,
  type Parked,
  type RunInput,
  WAKE_SIGNAL,
} from '../src/domain/control.js';
import { callModel, direct } from './activities.js';
import { Calls } from './calls.js';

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
  #isWoken = false;
  #endedWhenAsked = 0;

  constructor(input: RunInput) {
    this.#input = input;
    this.#step = input.step;
    this.#calls = new Calls(input);
    setHandler(defineSignal(WAKE_SIGNAL), () => void (this.#isWoken = true));
  }

  async askModel(): Promise<ModelVerdict> {
    // Reset before the call, since a wake-up can arrive before the verdict that parks the run.
    this.#isWoken = false;
    const verdict = await callModel.executeWithOptions({ summary: `${this.#step}: model` }, [
      { runId: this.#input.runId, step: this.#step },
    ]);
    if ('nextStep' in verdict) this.#step = verdict.nextStep;
    return upgraded(verdict);
  }

  async askProgram(): Promise<Direction> {
    this.#isWoken = false;
    this.#endedWhenAsked = this.#calls.ended;
    return upgraded(await direct({ runId: this.#input.runId }));
  }

  async park({ retryAfterMs }: Parked): Promise<void> {
    const isWoken = () => this.#isWoken;
    await (retryAfterMs === undefined ? condition(isWoken) : condition(isWoken, retryAfterMs));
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
    // A request to cancel does not pass to the new history.
    if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('Workflow cancelled');
    await continueAsNew({ ...this.#input, step: this.#step } satisfies RunInput);
  }

  /** However the run ends, no step may still be writing when it is finalized. */
  windDown(): Promise<void> {
    return this.#calls.windDown();
  }
}
