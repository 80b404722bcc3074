import type { Log } from './log.js';

/** Undoes a start in reverse order, however far it got. */
export class Teardown {
  readonly #steps: (() => unknown)[] = [];

  constructor(private readonly log: Log) {}

  defer(step: () => unknown): void {
    this.#steps.push(step);
  }

  async run(): Promise<void> {
    for (let step = this.#steps.pop(); step; step = this.#steps.pop()) {
      try {
        await step();
      } catch (error) {
        this.log.error({ err: error }, 'a step of the shutdown failed');
      }
    }
  }
}
