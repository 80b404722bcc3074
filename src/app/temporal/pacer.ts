import { Injectable } from '@nestjs/common';
import { WorkflowNotFoundError } from '@temporalio/client';
import { LRUCache } from 'lru-cache';
import { PACED, Store } from '../../platform/store/store.js';
import { TemporalAccess } from '../../platform/temporal/link.js';
import { Outbox } from './outbox.js';

const RUNS_PER_BATCH = 25;
/** The longest that one batch holds up the next. Its pool may have no worker. */
const MAX_HOLD_MS = 15_000;

/**
 * Sends the outbox's paced messages, as when one signal wakes thousands of runs. Temporal serves a tenant's tasks in
 * order, so if all were sent at once, the tenant's other runs would wait behind them. Each tenant's next batch is
 * therefore sent only when a worker has come to the end of its last.
 */
@Injectable()
export class Pacer {
  /** By tenant, the last run of its latest batch. */
  readonly #lastSent = new LRUCache<string, string>({ max: 10_000, ttl: MAX_HOLD_MS });

  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly outbox: Outbox,
  ) {}

  /** Gives each tenant one turn. */
  async sweep(): Promise<void> {
    for (let tenant = ''; ;) {
      const rows = await this.store.db
        .selectFrom('outbox')
        .select(['tenant', 'run_id'])
        .where('due_at', '=', PACED)
        .where('tenant', '>', tenant)
        .orderBy('tenant')
        .orderBy('id')
        .limit(RUNS_PER_BATCH)
        .execute();
      if (!rows[0]) return;
      tenant = rows[0].tenant;
      if (await this.#isQueued(this.#lastSent.get(tenant))) continue;
      const batch = rows.filter((row) => row.tenant === tenant);
      await this.outbox.deliverBatch(batch);
      this.#lastSent.set(tenant, batch.at(-1)?.run_id);
    }
  }

  /** Whether the run's workflow has a task that no worker has taken yet. */
  async #isQueued(runId: string | undefined): Promise<boolean> {
    if (runId === undefined) return false;
    try {
      const { raw } = await this.temporal.link.call((client) => client.workflow.getHandle(runId).describe());
      return Boolean(raw.pendingWorkflowTask && !raw.pendingWorkflowTask.startedTime);
    } catch (error) {
      if (error instanceof WorkflowNotFoundError) return false;
      throw error;
    }
  }
}
