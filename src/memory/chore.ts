import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TIMER_MS } from '../domain/scalars.js';

/** Work that is done over and over, one pass at a time. */
export class Chore {
  readonly #stop = new AbortController();
  #rest = new AbortController();
  #running: Promise<void> | undefined;

  /** `pass` must not throw. */
  constructor(
    private readonly pass: (signal: AbortSignal) => Promise<void>,
    private readonly restMs: () => number,
  ) {}

  start(): void {
    this.#running ??= this.#repeat();
  }

  /** During a pass, this asks for another straight after it. */
  wake(): void {
    this.#rest.abort();
  }

  async close(): Promise<void> {
    this.#stop.abort();
    this.wake();
    await this.#running;
  }

  async #repeat(): Promise<void> {
    while (!this.#stop.signal.aborted) {
      this.#rest = new AbortController();
      await this.pass(this.#stop.signal);
      const restMs = Math.min(this.restMs(), MAX_TIMER_MS);
      await sleep(restMs, undefined, { signal: this.#rest.signal, ref: false }).catch(() => undefined);
    }
  }
}
