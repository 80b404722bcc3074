import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '../../domain/backoff.js';
import type { Stopped } from '../../domain/control.js';
import { Refusal } from '../../domain/refusal.js';
import type { Log } from '../../platform/service/log.js';
import { storageFaultOf } from '../../platform/store/faults.js';
import type { FirstReads, RunChange, Store } from '../../platform/store/store.js';
import type { StepRow } from '../../platform/store/tables.js';
import { haltOf } from '../../platform/store/wakeups.js';
import { reasonToStop } from './progress.js';

const MAX_COMMIT_TRIES = 10;
const ASK_AGAIN_AFTER_MS = 250;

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

/** Asks Temporal whether it is still waiting for this attempt. It resolves to false unless Temporal says so. */
export type IsCurrent = () => Promise<boolean>;

/** A claim calls this before it takes a step that another attempt holds. It throws if the step may not be taken. */
export type BeforeTakeover = (held: StepRow) => void;

/** Undoes a claim that has found its step held by another attempt. */
class Held extends Error {
  constructor(readonly epoch: number) {
    super('Another attempt holds the step.');
  }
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

  /**
   * Claims a step. If another attempt holds it, that may be a dead predecessor, or it may be this attempt's own
   * replacement, since a worker that was frozen does not know at once that it timed out. So Temporal is asked after the
   * holder has been seen. If this attempt is still current then, it has no replacement, and may take over from that holder.
   */
  async claim<T>(
    runId: string,
    { signal, isCurrent }: { signal: AbortSignal; isCurrent: IsCurrent },
    claim: (change: RunChange, beforeTakeover: BeforeTakeover) => Promise<T>,
    reads: FirstReads,
  ): Promise<T | Stopped | Retry> {
    let isFound = false;
    let predecessor: number | undefined;
    const beforeTakeover: BeforeTakeover = ({ epoch }) => {
      if (epoch !== predecessor) throw new Held(epoch);
    };
    const claimUnlessAborted = async (change: RunChange) => {
      isFound = true;
      return signal.aborted
        ? (reasonToStop(change.run) ?? retryNow('interrupted'))
        : claim(change, beforeTakeover);
    };
    for (;;) {
      try {
        return await this.store.changeRun(runId, claimUnlessAborted, reads);
      } catch (error) {
        // The run has ended and been deleted, and a crash kept its workflow from hearing of its end.
        if (error instanceof Refusal && !isFound)
          return { kind: 'stopped', outcome: { status: 'cancelled' } };
        if (!(error instanceof Held)) throw error;
        // This is done between transactions, so that no lock waits for Temporal.
        if (!(await isCurrent())) return { kind: 'retry', afterMs: ASK_AGAIN_AFTER_MS, cause: 'held' };
        [predecessor, isFound] = [error.epoch, false];
      }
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
