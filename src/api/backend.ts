import type { Services } from '../runs/services.js';

/** What the API is given by whoever starts it. A class, so that Nest can inject it by its type. */
export abstract class Backend {
  abstract readonly services: Services;
  abstract readonly version: string;
  abstract readonly temporal: () => { address: string | null; namespace: string; task_queue: string | null };
  /** `problem` is what the probe at start found. */
  abstract readonly sandbox: () => { backend: string; problem: string | null };
  /** Names each part that keeps runs from being served. */
  abstract readonly whatIsDown: () => Promise<string[]>;
}
