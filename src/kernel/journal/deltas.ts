import { LRUCache } from 'lru-cache';
import type { Log } from '../../platform/service/log.js';
import { Statement } from '../../platform/store/statements.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { FOLLOWED, FOLLOWED_AGAIN_MS } from '../../platform/store/wakeups.js';
import { type Claim, holdsClaim } from './steps.js';

const FLUSH_EVERY_MS = 20;
/** With hundreds of followed streams, text goes out in larger pieces, so that steps keep most of the store's time. */
const FLUSH_MS_A_STREAM = 1;
/** After its first piece, the text of a run that nobody is following waits this long, and longer among many. */
const [UNFOLLOWED_MS, UNFOLLOWED_MS_A_STREAM] = [1000, 4];

const CLAIM = new Statement((db, runId: string, step: number) =>
  db.selectFrom('steps').select(['epoch', 'status']).where('run_id', '=', runId).where('step', '=', step),
);

interface Delta {
  type: 'model.delta' | 'tool.delta';
  text: string;
}

/** Turns streamed text into events, with one transaction for all runs at a time. */
export class DeltaWriter {
  readonly #pending = new Map<Claim, Delta & { onFenced: () => void }>();
  readonly #followed = new LRUCache<string, true>({ max: 10_000, ttl: 2 * FOLLOWED_AGAIN_MS });
  /** The claims that have had some text stored. */
  readonly #begun = new WeakSet<Claim>();
  #allFlushedAt = 0;
  #isScheduled = false;
  #lastBatch = 0;

  constructor(
    private readonly store: Store,
    private readonly log: Log,
  ) {
    store.wakeups.listen(FOLLOWED, (runId) => runId && this.#followed.set(runId, true));
  }

  /** `onFenced` is called if the claim turns out to have been overtaken. */
  write(claim: Claim, { type, text }: Delta, onFenced: () => void): void {
    if (text === '') return;
    const pending = this.#pending.get(claim);
    if (pending) pending.text += text;
    else this.#pending.set(claim, { type, text, onFenced });
    this.#schedule();
  }

  /** Emits what is waiting. Text is only ever taken under the run's lock, so it stays in order. */
  emitPending(change: RunChange, claim: Claim): void {
    const pending = this.#pending.get(claim);
    this.discard(claim);
    if (pending) change.emit(pending.type, { step: claim.step, text: pending.text });
  }

  discard(claim: Claim): void {
    this.#pending.delete(claim);
  }

  #schedule(): void {
    if (this.#isScheduled || this.#pending.size === 0) return;
    this.#isScheduled = true;
    setTimeout(
      () => {
        void this.#flush()
          .catch((error: unknown) => this.log.warn({ err: error }, 'could not store streamed text'))
          .finally(() => {
            this.#isScheduled = false;
            this.#schedule();
          });
      },
      Math.max(FLUSH_EVERY_MS, this.#lastBatch * FLUSH_MS_A_STREAM),
    ).unref();
  }

  async #flush(): Promise<void> {
    const patienceMs = Math.max(UNFOLLOWED_MS, this.#pending.size * UNFOLLOWED_MS_A_STREAM);
    const isAllDue = performance.now() - this.#allFlushedAt >= patienceMs;
    if (isAllDue) this.#allFlushedAt = performance.now();
    const isDue = (claim: Claim) => isAllDue || !this.#begun.has(claim) || this.#followed.has(claim.runId);
    const batch = [];
    for (const [claim, { onFenced }] of [...this.#pending].filter(([each]) => isDue(each))) {
      this.#begun.add(claim);
      const [root = claim.runId] = (await this.store.identityOf(claim.runId)).lineage;
      batch.push({ claim, onFenced, root });
    }
    this.#lastBatch = batch.filter(({ claim }) => this.#followed.has(claim.runId)).length;
    if (batch.length === 0) return;
    await this.#commit(batch.sort((a, b) => (a.root < b.root ? -1 : 1)));
  }

  /** Every process locks trees in the same order, so none deadlocks. */
  async #commit(batch: { claim: Claim; onFenced: () => void }[]): Promise<void> {
    await this.store.transact(async (tx) => {
      for (const { claim } of batch)
        await tx.expect(claim.runId, (db) => [CLAIM.with(db, claim.runId, claim.step)]);
      for (const { claim, onFenced } of batch) {
        const change = await tx.lockRun(claim.runId);
        const row = await CLAIM.first(tx.db, claim.runId, claim.step);
        if (row && holdsClaim(row, claim)) {
          this.emitPending(change, claim);
        } else {
          this.discard(claim);
          onFenced();
        }
      }
    });
  }
}
