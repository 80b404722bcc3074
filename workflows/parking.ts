import { condition, defineSignal, setHandler } from '@temporalio/workflow';
import { OLD_WAKE_SIGNAL, type Parked, WAKE_SIGNAL } from '../src/domain/control.js';

/** Stands for the run itself, as no step has this number. */
export const THE_RUN = 0;

/** Holds the run, or any of its calls, until its time comes or it is woken. The store says what it waits for. */
export class Parking {
  readonly #woken = new Set<unknown>();
  #isOpen = false;

  constructor() {
    setHandler(defineSignal<[unknown]>(WAKE_SIGNAL), (step) => void this.#woken.add(step ?? THE_RUN));
    setHandler(defineSignal(OLD_WAKE_SIGNAL), () => void this.#woken.add(THE_RUN));
  }

  /** Call it before the activity that may park the step, since a wake-up can overtake that activity's verdict. */
  reset(step: number): void {
    this.#woken.delete(step);
  }

  async hold(step: number, { retryAfterMs }: Parked): Promise<void> {
    const isWoken = () => this.#woken.has(step) || this.#isOpen;
    if (retryAfterMs === undefined) await condition(isWoken);
    else if (retryAfterMs > 0) await condition(isWoken, retryAfterMs);
  }

  /** Ends every wait of a run that is stopping. */
  open(): void {
    this.#isOpen = true;
  }
}
