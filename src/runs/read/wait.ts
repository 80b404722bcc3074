import type { Store } from '../../store/store.js';
import { changesOf } from '../../store/wakeups.js';

interface Wait<T> {
  /** Default: any change. */
  topic?: (runId: string) => string;
  read: () => Promise<T>;
  until: (value: T) => boolean;
  timeoutMs: number;
  /** Ends the wait early. */
  signal?: AbortSignal;
}

/** Reads again after each change to the run. Returns the last value read, whether or not it came good. */
export async function waitOnRun<T>(
  store: Store,
  runId: string,
  { topic = changesOf, read, until, timeoutMs, signal }: Wait<T>,
): Promise<T> {
  const timeUp = new AbortController();
  const timer = setTimeout(() => timeUp.abort(), timeoutMs);
  try {
    const stop = signal ? AbortSignal.any([signal, timeUp.signal]) : timeUp.signal;
    for await (const _ of store.wakeups.watch(topic(runId), stop)) {
      const value = await read();
      if (until(value)) return value;
    }
    return await read();
  } finally {
    clearTimeout(timer);
  }
}
