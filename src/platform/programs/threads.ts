import { join } from 'node:path';
import { Semaphore } from 'async-mutex';
import { Piscina } from 'piscina';
import { PACKAGE_DIR } from '../service/process.js';

interface Job {
  /** The module's path in the built package, and the name of the function that it exports. */
  file: string;
  name: string;
  /** Each thread has a heap of its own. */
  maxThreads: number;
  heapMb: number;
}

/** Runs a parser off the event loop and under limits, since a document can be written to keep it busy for hours. */
export class ParserThreads<Input, Output> {
  readonly #pool: Piscina;
  /** Work queues here and not in the pool, so that its wait does not count against the time limit. */
  readonly #slots: Semaphore;

  constructor({ file, name, maxThreads, heapMb }: Job) {
    this.#slots = new Semaphore(maxThreads);
    this.#pool = new Piscina({
      filename: join(PACKAGE_DIR, file),
      name,
      minThreads: 0,
      maxThreads,
      resourceLimits: { maxOldGenerationSizeMb: heapMb },
      recordTiming: false,
      env: {},
      execArgv: [],
    });
    // An error that comes after the deadline would otherwise end the process.
    this.#pool.on('error', () => undefined);
  }

  /** The thread is ended when `signal` aborts or the time is up. */
  run(input: Input, signal: AbortSignal, limitMs: number): Promise<Output> {
    return this.#slots.runExclusive(async () => {
      const deadline = AbortSignal.timeout(limitMs);
      try {
        return (await this.#pool.run(input, { signal: AbortSignal.any([signal, deadline]) })) as Output;
      } catch (error) {
        throw deadline.aborted ? new Error(`it took more than the limit of ${limitMs / 1000} s`) : error;
      }
    });
  }
}
