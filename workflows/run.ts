import {
  CancellationScope,
  CancelledFailure,
  condition,
  continueAsNew,
  defineSignal,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import { BUDGET_SIGNAL, type ModelVerdict, type OpenCall, type RunInput } from '../src/domain/control.js';
import { callModel, callTool } from './activities.js';
import { Gates } from './gates.js';
import { Slots } from './slots.js';

/** A worker that takes a run over replays its history first, so that is kept short. */
const MAX_HISTORY_EVENTS = 2000;

/** What a strategy can do. */
export class Run {
  readonly #input: RunInput;
  readonly #gates: Gates;
  readonly #slots: Slots;
  /** The next model step. */
  #step: number;
  #budgetChanged = false;

  constructor(input: RunInput) {
    this.#input = input;
    this.#step = input.step;
    this.#gates = new Gates(input.runId);
    this.#slots = new Slots(input.maxParallelCalls);
    setHandler(defineSignal(BUDGET_SIGNAL), () => void (this.#budgetChanged = true));
  }

  async askModel(): Promise<ModelVerdict> {
    // Before the call: a top-up may come between its refusal and our hearing of that.
    this.#budgetChanged = false;
    const verdict = await callModel({ runId: this.#input.runId, step: this.#step });
    if ('nextStep' in verdict) this.#step = verdict.nextStep;
    return verdict;
  }

  async waitForBudget({ retryAfterMs }: { retryAfterMs?: number }): Promise<void> {
    const hasChanged = () => this.#budgetChanged;
    await (retryAfterMs === undefined ? condition(hasChanged) : condition(hasChanged, retryAfterMs));
  }

  /** Returns once every call has a result or the run has been told to stop, which `askModel` then reports. */
  async callTools(calls: OpenCall[]): Promise<void> {
    let ordered = Promise.resolve();
    const running = calls.map((call) =>
      call.isOrdered ? (ordered = ordered.then(() => this.#callTool(call))) : this.#callTool(call),
    );
    // Not `Promise.all`: after a cancel, every call must wind down before the run is finalized.
    const results = await Promise.allSettled(running);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /**
   * Call between turns, when no call or approval is open. Nothing need be carried into a new history:
   * a top-up is in the store, and a decision that is unread by now can only be stale.
   */
  async checkpoint(): Promise<void> {
    this.#gates.dropStale();
    const { continueAsNewSuggested, historyLength } = workflowInfo();
    if (!continueAsNewSuggested && historyLength < MAX_HISTORY_EVENTS) return;
    // A request to cancel does not pass to the new history.
    if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('Workflow cancelled');
    await continueAsNew({ ...this.#input, step: this.#step } satisfies RunInput);
  }

  async #callTool({ step, gate }: OpenCall): Promise<void> {
    for (;;) {
      if (gate) await this.#gates.pass(gate);
      const verdict = await this.#slots.use(() => callTool({ runId: this.#input.runId, step }));
      if (verdict.kind !== 'wait') return;
      gate = verdict.gate;
    }
  }
}
