// "Just now" goes stale though nothing has changed, so whatever shows an age follows one clock.
import { useSyncExternalStore } from 'react';

const TICK_MS = 10_000;
const listeners = new Set<() => void>();

setInterval(() => listeners.forEach((listener) => listener()), TICK_MS);

function watchClock(onTick: () => void) {
  listeners.add(onTick);
  return () => listeners.delete(onTick);
}

/** Words that depend on the time. The component is drawn again only when they change. */
export const useTimely = (wordsNow: () => string) => useSyncExternalStore(watchClock, wordsNow);
