/** Something about the run has changed. */
export const changesOf = (runId: string) => `changed:${runId}`;
/** The run's status may have changed. */
export const statusOf = (runId: string) => `status:${runId}`;
/** The run's attempts may have to stop. */
export const haltOf = (runId: string) => `halt:${runId}`;
/** Someone is following a run's events. Those who listen to this are told which run. */
export const FOLLOWED = 'followed';
/** A follower says so again if it is woken this long after it last did. */
export const FOLLOWED_AGAIN_MS = 5000;
/** Something of the tenant's has changed. Those who listen to the tenant's news are told the subject. */
export const newsOf = (tenant: string, subject?: string) => `news:${tenant}${subject ? `#${subject}` : ''}`;

/** It is given what follows a `#` in the topic that was woken. */
type Listener = (detail?: string) => void;

/** Hints that it is worth reading the store again. Some are spurious. */
export class Wakeups {
  readonly #listeners = new Map<string, Set<Listener>>();

  /** Returns the function that stops listening. */
  listen(topic: string, listener: Listener): () => void {
    const listeners = this.#listeners.get(topic) ?? new Set();
    this.#listeners.set(topic, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.#listeners.delete(topic);
    };
  }

  wake(woken: string): void {
    const [topic = woken, detail] = woken.split('#');
    for (const listener of [...(this.#listeners.get(topic) ?? [])]) listener(detail);
  }

  wakeAll(): void {
    for (const topic of [...this.#listeners.keys()]) this.wake(topic);
  }

  /** Yields at once, then whenever the topic has woken since the last yield, until `signal` aborts. */
  async *watch(topic: string, signal: AbortSignal): AsyncGenerator<void> {
    let isStale = true;
    let resume: (() => void) | undefined;
    const onWake = () => {
      isStale = true;
      resume?.();
    };
    const stop = this.listen(topic, onWake);
    signal.addEventListener('abort', onWake);
    try {
      for (;;) {
        if (!isStale) await new Promise<void>((resolve) => (resume = resolve));
        if (signal.aborted) return;
        isStale = false;
        yield;
      }
    } finally {
      stop();
      signal.removeEventListener('abort', onWake);
    }
  }
}
