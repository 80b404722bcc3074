import { defineSignal, setHandler, sleep } from '@temporalio/workflow';
import { INNER_CALLS_SIGNAL, type InnerCalls, type OpenCall, type RunInput } from '../src/domain/control.js';
import { callTool, readNow } from './activities.js';
import { Children } from './children.js';
import { Gates } from './gates.js';
import type { Parking } from './parking.js';
import { Slots } from './slots.js';

interface Manner {
  isPutOff?: () => boolean;
  /** They are first tried as local activities, which is safe as nothing else is going on. */
  onlyReads?: boolean;
}

/** A run's open calls: their gates, their order, and what each waits for between attempts. */
export class Calls {
  /** How many have ended. */
  ended = 0;
  readonly #runId: string;
  readonly #children = new Children();
  readonly #gates: Gates;
  readonly #slots: Slots;
  /** Inner calls have slots of their own, since each script that waits for one holds an ordinary slot. */
  readonly #innerSlots: Slots;
  /** The end of each open call, by its step. None of these promises rejects. */
  readonly #open = new Map<number, Promise<void>>();
  /** The end of the last call that uses the workspace, and of that and all the forks since. */
  #lastOrdered: Promise<unknown> = Promise.resolve();
  #allEarlier: Promise<unknown> = Promise.resolve();
  #failure: { error: unknown } | undefined;

  constructor(
    { runId, maxParallelCalls }: RunInput,
    private readonly parking: Parking,
  ) {
    this.#runId = runId;
    this.#gates = new Gates(runId, (signal) => this.#children.passOn(signal));
    this.#slots = new Slots(maxParallelCalls);
    this.#innerSlots = new Slots(maxParallelCalls);
    setHandler(defineSignal<[unknown, unknown]>(INNER_CALLS_SIGNAL), (steps, tools) => {
      if (Array.isArray(steps) && steps.every(isStep))
        void this.#startInner({ steps, tools: Array.isArray(tools) && tools.every(isName) ? tools : [] });
    });
  }

  get isIdle(): boolean {
    return this.#open.size === 0;
  }

  /** Starts calls in their order. It skips any that is open already, and any that `isPutOff` when its turn comes. */
  start(calls: OpenCall[], { isPutOff = () => false, onlyReads = false }: Manner = {}): void {
    if (this.#failure) throw this.#failure.error;
    for (const call of calls.filter(({ step }) => !this.#open.has(step))) {
      const earlier = this.#allEarlier;
      const ready = call.isOrdered ? earlier : call.isFork ? this.#lastOrdered : Promise.resolve();
      const making = ready.then(() =>
        isPutOff()
          ? undefined
          : this.#make(call, this.#slots, { earlier: call.isFork ? earlier : undefined, isLocal: onlyReads }),
      );
      const ending = this.#track(call.step, making, 1);
      if (call.isOrdered) this.#lastOrdered = ending;
      if (call.isOrdered || call.isFork)
        this.#allEarlier = Promise.all([earlier, ending]).then(() => undefined);
    }
  }

  /** Waits for them all, and only then throws what any threw: after a cancel, each must wind down. */
  async drain(): Promise<void> {
    await this.#untilIdle();
    this.#gates.dropStale();
    if (this.#failure) throw this.#failure.error;
  }

  async windDown(): Promise<void> {
    this.#endWaits();
    await this.#untilIdle();
  }

  #endWaits(): void {
    this.#gates.open();
    this.parking.open();
  }

  async #untilIdle(): Promise<void> {
    while (!this.isIdle) await Promise.all(this.#open.values());
  }

  #startInner({ steps, tools }: InnerCalls): Promise<unknown> {
    return Promise.all(
      steps.map(
        (step, index) =>
          this.#open.get(step) ??
          this.#track(step, this.#make({ step, gate: null, tool: tools?.[index] }, this.#innerSlots), 0),
      ),
    );
  }

  #track(step: number, making: Promise<void>, counts: 0 | 1): Promise<void> {
    const ending = making
      .catch((error: unknown) => void (this.#failure ??= { error }))
      .finally(() => {
        this.#open.delete(step);
        this.ended += counts;
      });
    this.#open.set(step, ending);
    return ending;
  }

  /** `earlier` is for a fork, whose changes to the files must not land before those. */
  async #make(
    { step, gate, tool = 'a call' }: OpenCall,
    slots: Slots,
    { earlier, isLocal = false }: { earlier?: Promise<unknown>; isLocal?: boolean } = {},
  ): Promise<void> {
    let isBehind = earlier !== undefined;
    const caughtUp = earlier?.then(() => (isBehind = false));
    if (gate) await this.#gates.pass(gate);
    while (!this.#failure) {
      this.parking.reset(step);
      const verdict = await slots.use(() =>
        (isLocal ? readNow : callTool).executeWithOptions({ summary: `${step}: ${tool}` }, [
          { runId: this.#runId, step, ...(isBehind && { isBehind }) },
        ]),
      );
      isLocal = false;
      switch (verdict.kind) {
        case 'later':
          if (verdict.afterMs > 0) await sleep(verdict.afterMs);
          break;
        case 'done':
          return;
        case 'stopped':
          return this.#endWaits();
        case 'parked':
          await this.parking.hold(step, verdict);
          break;
        case 'wait':
          await this.#gates.pass(verdict.gate);
          break;
        case 'delegated':
          await this.#children.run(verdict.child);
          break;
        case 'behind':
          await caughtUp;
          break;
        case 'suspended':
          await this.#startInner(verdict);
      }
    }
  }
}

/** Anyone can signal, and Temporal limits the size of a summary. */
function isName(value: unknown): value is string {
  return typeof value === 'string' && /^[\x20-\x7e]{1,128}$/.test(value);
}

function isStep(value: unknown): value is number {
  return Number.isInteger(value) && Number(value) > 0 && Number(value) < 2 ** 31;
}
