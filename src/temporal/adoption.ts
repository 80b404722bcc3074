import { WorkflowNotFoundError } from '@temporalio/client';
import { RESTORED } from '../backup/restore.js';
import { hasEnded } from '../domain/run.js';
import type { Services } from '../runs/services.js';
import type { TemporalLink } from './link.js';
import { restartWorkflow } from './restart.js';

const RENEW_EVERY_MS = 5000;
/** How long no worker must have reached a Temporal for it to count as gone. */
const GONE_AFTER_MS = 30_000;
const RUNS_PER_SWEEP = 100;

const leaseOf = (temporalId: string) => `temporal ${temporalId}`;

/**
 * Takes over the live runs of a Temporal that has gone, or has lost its state and so has a new id. Services on
 * different Temporals may share a database, so each keeps a lease on its own, and leaves the others' runs alone.
 */
export class Adoption {
  #renewed = { id: '', at: 0 };
  /** Ids that this very address had before. */
  readonly #replaced = new Set<string>();
  /** Since when this process has found each other Temporal's lease run out. */
  readonly #missedSince = new Map<string, number>();

  constructor(
    private readonly services: Services,
    private readonly link: TemporalLink,
  ) {}

  async sweep(): Promise<void> {
    await this.#renew();
    const homes = await this.#elsewhere().select('temporal_id').distinct().execute();
    for (const { temporal_id: home } of homes)
      if (home && (await this.#isGone(home))) await this.#adoptFrom(home);
  }

  /**
   * A Temporal that comes back may hold workflows of runs that another has taken over. They must not drive those runs
   * too, so this comes before a worker polls.
   */
  async endStaleWorkflows(): Promise<void> {
    // A sub-agent's id is later than its parent's, whose end would otherwise cancel it.
    for (const { id } of await this.#elsewhere().select('id').orderBy('id', 'desc').execute())
      await this.#terminate(id);
  }

  #elsewhere() {
    return this.services.store.db
      .selectFrom('runs')
      .where('ended_at', 'is', null)
      .where('temporal_id', 'not in', [this.link.id, RESTORED]);
  }

  async #terminate(runId: string): Promise<void> {
    await this.link
      .call((client) =>
        client.workflow.getHandle(runId).terminate('The run has moved to another Temporal server'),
      )
      .catch((error: unknown) => {
        if (!(error instanceof WorkflowNotFoundError)) throw error;
      });
  }

  async #renew(): Promise<void> {
    const { db } = this.services.store;
    await this.link.ping();
    const [{ id }, before, now] = [this.link, this.#renewed, Date.now()];
    if (id === before.id && now - before.at < RENEW_EVERY_MS) return;
    if (id !== before.id) {
      this.#replaced.add(before.id);
      await this.#resumeDeliveries();
    } else if (now - before.at > GONE_AFTER_MS) await this.endStaleWorkflows();
    // With the database to itself, it has nobody to tell.
    if (!this.services.store.isExclusive) {
      const until = now + 3 * RENEW_EVERY_MS;
      await db
        .insertInto('leases')
        .values({ name: leaseOf(id), holder: '', until, done_at: 0 })
        .onConflict((conflict) => conflict.column('name').doUpdateSet({ until }))
        .execute();
    }
    this.#renewed = { id, at: now };
  }

  async #isGone(home: string): Promise<boolean> {
    const { db, isExclusive } = this.services.store;
    if (isExclusive || this.#replaced.has(home)) return true;
    const lease = await db
      .selectFrom('leases')
      .select('until')
      .where('name', '=', leaseOf(home))
      .executeTakeFirst();
    const now = Date.now();
    if (lease && lease.until > now) this.#missedSince.delete(home);
    else if (!this.#missedSince.has(home)) this.#missedSince.set(home, now);
    return now - (this.#missedSince.get(home) ?? now) >= GONE_AFTER_MS;
  }

  async #adoptFrom(home: string): Promise<void> {
    const { store, log } = this.services;
    const roots = this.#elsewhere()
      .select('id')
      .where('temporal_id', '=', home)
      .where('parent_run_id', 'is', null);
    for (let runs; (runs = await roots.orderBy('id').limit(RUNS_PER_SWEEP).execute()).length > 0;) {
      for (const { id } of runs)
        await store.changeRun(id, async (change) => {
          if (change.run.temporal_id === home && !hasEnded(change.run))
            await restartWorkflow(change, this.link.id);
        });
      log.warn({ runs: runs.map(({ id }) => id) }, 'these runs’ Temporal is gone; they go on from the store');
    }
  }

  /** A delivery is a workflow too. Starting one that this Temporal already has changes nothing. */
  async #resumeDeliveries(): Promise<void> {
    const { store } = this.services;
    const pending = store.db
      .selectFrom('deliveries')
      .select(['id', 'round', 'run_id'])
      .where('status', '=', 'pending');
    for (const { id, round, run_id } of await pending.execute())
      await store.changeRun(run_id, (change) =>
        change.tellWorkflow({ kind: 'deliver', delivery: { id, round } }),
      );
  }
}
