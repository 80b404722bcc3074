// The console's one source of live updates. The service says what kinds of thing may have changed, and every query on
// screen that depends on them is read again. So no page polls.
import type { QueryClient } from '@tanstack/react-query';
import { useEffect, useState, useSyncExternalStore } from 'react';
import { EVERYTHING } from '../../src/domain/changes.js';
import type { Perdure } from '../../src/sdk/client/index.js';

const [LEAST_REST_MS, LONGEST_REST_MS] = [500, 5000];
const STUCK_MS = 15_000;
/** However often things change, a page spends about a fifth of its time reading. */
const REST_PER_READ = 4;

/** What a query depends on: the subjects of `GET /v1/changes`, such as `runs`. By default, all of them. */
export interface Dependence extends Record<string, unknown> {
  on?: string[];
  /** What it reads cannot change, as a file after a step cannot. */
  isFixed?: boolean;
}

export function refresh(cache: QueryClient, subjects = new Set([EVERYTHING])): Promise<void> {
  return cache.invalidateQueries({
    predicate({ meta, state }) {
      const { on, isFixed }: Dependence = meta ?? {};
      if (isFixed) return state.status === 'error';
      return !on || subjects.has(EVERYTHING) || on.some((subject) => subjects.has(subject));
    },
  });
}

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const unlessStuck = (reading: Promise<unknown>) => Promise.race([reading, sleep(STUCK_MS)]);

/** Takes subjects as fast as they come, and refreshes for all that have come, one round at a time. */
function pacedRefresh(cache: QueryClient): (subjects: string[]) => Promise<void> {
  let due = new Set<string>();
  let isBusy = false;
  return async (subjects) => {
    for (const subject of subjects) due.add(subject);
    if (isBusy) return;
    isBusy = true;
    while (due.size > 0) {
      // A refresh would join a first read, which may be older than the change, and would cancel that of a next page.
      const underWay = cache.getQueryCache().findAll({ fetchStatus: 'fetching' });
      await unlessStuck(Promise.allSettled(underWay.flatMap(({ promise }) => promise ?? [])));
      const [round, began] = [due, performance.now()];
      due = new Set();
      await unlessStuck(refresh(cache, round));
      const restMs = (performance.now() - began) * REST_PER_READ;
      await sleep(Math.min(LONGEST_REST_MS, Math.max(LEAST_REST_MS, restMs)));
    }
    isBusy = false;
  };
}

function watchVisibility(onChange: () => void) {
  document.addEventListener('visibilitychange', onChange);
  return () => document.removeEventListener('visibilitychange', onChange);
}

/** A browser opens six connections to a host, so hidden tabs must not hold streams. */
export const useIsHidden = () => useSyncExternalStore(watchVisibility, () => document.hidden);

/** Keeps the cache current. Returns whether the service is out of reach. */
export function useChanges(client: Perdure, cache: QueryClient): boolean {
  const [isCutOff, setCutOff] = useState(false);
  const isHidden = useIsHidden();
  useEffect(() => {
    if (isHidden) return;
    const leaving = new AbortController();
    const take = pacedRefresh(cache);
    const follow = async () => {
      const onRetry = (_error: unknown, failures: number) => setCutOff(failures > 1);
      for await (const subjects of client.changes({ signal: leaving.signal, onRetry })) {
        setCutOff(false);
        void take(subjects);
      }
    };
    follow().catch(() => leaving.signal.aborted || setCutOff(true));
    return () => leaving.abort();
  }, [client, cache, isHidden]);
  return isCutOff;
}
