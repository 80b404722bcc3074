import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TIMER_MS } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import type { Log } from './log.js';

/** Background work that is done over and over, one pass at a time. A pass must be safe to cut off anywhere. */
export class Chore {
  readonly #stop = new AbortController();
  #rest = new AbortController();
  #running: Promise<void> | undefined;

  constructor(
    private readonly name: string,
    /** The pause between passes. */
    private readonly restMs: number | (() => number),
    private readonly pass: (signal: AbortSignal) => Promise<unknown>,
  ) {}

  start(log: Log): void {
    this.#running ??= this.#repeat(log);
  }

  /** Starts the next pass now, or straight after the one that is running. */
  wake(): void {
    this.#rest.abort();
  }

  /** Resolves when the running pass has ended. */
  async stop(): Promise<void> {
    this.#stop.abort();
    this.wake();
    await this.#running;
  }

  async #repeat(log: Log): Promise<void> {
    const { signal } = this.#stop;
    let wasFailing = false;
    while (!signal.aborted) {
      this.#rest = new AbortController();
      const cause = await this.pass(signal).then(() => undefined, messageOf);
      if (cause && !wasFailing && !signal.aborted)
        log.warn({ sweep: this.name, cause }, 'a sweep is failing and will keep trying');
      wasFailing = Boolean(cause);
      const restMs = typeof this.restMs === 'number' ? this.restMs : Math.min(this.restMs(), MAX_TIMER_MS);
      await sleep(restMs, undefined, { signal: this.#rest.signal, ref: false }).catch(() => undefined);
    }
  }
}
