import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '../../domain/backoff.js';
import type { Stopped } from '../../domain/control.js';
import { Refusal } from '../../domain/refusal.js';
import type { Log } from '../../platform/service/log.js';
import { storageFaultOf } from '../../platform/store/faults.js';
import type { FirstReads, RunChange, Store } from '../../platform/store/store.js';
import { haltOf } from '../../platform/store/wakeups.js';
import { reasonToStop } from './progress.js';

const MAX_COMMIT_TRIES = 10;

/** The step has no outcome yet, and Temporal should run it again. */
export interface Retry {
  kind: 'retry';
  afterMs: number;
  /** A code, since it ends up in Temporal's history. */
  cause: string;
}

export function retryNow(cause: string): Retry {
  return { kind: 'retry', afterMs: 1, cause };
}

/** What every attempt at a step needs: to stop with its run, to claim, and to commit. */
export class Attempts {
  constructor(
    private readonly store: Store,
    private readonly log: Log,
  ) {}

  /**
   * Gives `work` a controller that aborts with `signal`, or as soon as the run is told to stop.
   * Temporal's own cancellation only arrives with a heartbeat, seconds later.
   */
  async untilHalted<T>(
    runId: string,
    signal: AbortSignal,
    work: (abort: AbortController) => Promise<T>,
  ): Promise<T> {
    const { store, log } = this;
    const controller = new AbortController();
    const abort = () => controller.abort();
    const abortIfStopped = async () => {
      const run = await store.db
        .selectFrom('runs')
        .select(['status', 'error_code', 'cancel_requested_at'])
        .where('id', '=', runId)
        .executeTakeFirstOrThrow();
      if (reasonToStop(run)) abort();
    };
    const stopListening = store.wakeups.listen(haltOf(runId), () => {
      abortIfStopped().catch((error: unknown) =>
        log.warn({ err: error, run_id: runId }, 'could not check for a cancel'),
      );
    });
    signal.addEventListener('abort', abort);
    if (signal.aborted) abort();
    try {
      return await work(controller);
    } finally {
      stopListening();
      signal.removeEventListener('abort', abort);
    }
  }

  /** Claims a step, unless the attempt has been given up: it would take the step from its own replacement. */
  async claim<T>(
    runId: string,
    signals: (AbortSignal | undefined)[],
    claim: (change: RunChange) => Promise<T>,
    reads: FirstReads,
  ): Promise<T | Stopped | Retry> {
    let isFound = false;
    const claimUnlessGivenUp = async (change: RunChange) => {
      isFound = true;
      const isGivenUp = signals.some((signal) => signal?.aborted);
      return isGivenUp ? (reasonToStop(change.run) ?? retryNow('interrupted')) : claim(change);
    };
    try {
      return await this.store.changeRun(runId, claimUnlessGivenUp, reads);
    } catch (error) {
      if (isFound || !(error instanceof Refusal)) throw error;
      // The run has ended and been deleted, and a crash kept its workflow from hearing of its end.
      return { kind: 'stopped', outcome: { status: 'cancelled' } };
    }
  }

  /** What has been paid for or done exists only in memory now, so it is held through an outage of the store. */
  async commit<T>(
    runId: string,
    signal: AbortSignal,
    commit: (change: RunChange) => Promise<T>,
    reads: FirstReads,
  ): Promise<T> {
    const { store, log } = this;
    for (let tries = 1; ; tries++) {
      try {
        return await store.changeRun(runId, commit, reads);
      } catch (error) {
        if ((tries >= MAX_COMMIT_TRIES && !storageFaultOf(error)) || signal.aborted) throw error;
        log.warn({ err: error, run_id: runId }, 'could not record a step; will try again');
        await sleep(backoffMs(tries), undefined, { signal }).catch(() => undefined);
      }
    }
  }
}
