import type { Services } from '../runs/services.js';

/** What the API is given by whoever starts it. A class, so that Nest can inject it by its type. */
export abstract class Backend {
  abstract readonly services: Services;
  abstract readonly version: string;
  abstract readonly role: 'all' | 'api' | 'worker';
  /** Aborts when the service is told to stop. */
  abstract readonly stopping: AbortSignal;
  abstract readonly temporal: () => { address: string | null; namespace: string; task_queue: string | null };
  abstract readonly status: () => {
    /** `problem` is what the probe at start found. */
    sandbox: { backend: string; problem: string | null };
    /** `error` is why the last edit was not taken. */
    config: { loaded_at: string; error: string | null };
  };
  /** Names each part that keeps runs from being served. */
  abstract readonly whatIsDown: () => Promise<string[]>;
}
