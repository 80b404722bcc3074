import { sql } from 'kysely';
import type { BulkCancel, Cancelled } from '../../domain/bulk.js';
import { type Page, pageOf } from '../../domain/page.js';
import type { Store } from '../../platform/store/store.js';
import { unpack } from '../../platform/store/tables.js';
import type { Steering } from '../lifecycle/steer.js';
import type { Caller } from '../tenants/caller.js';
import { findRunIds, readRuns } from '../views/filter.js';
import { asOutcome, mapInTurns } from './each.js';

const RUNS_PER_READ = 500;

/** Cancels many runs. */
export class BulkCancels {
  constructor(
    private readonly store: Store,
    private readonly steering: Steering,
  ) {}

  /**
   * Newest first, so that the end of one run does not start the next of its thread. Each is cancelled in a transaction
   * of its own, and then matches no more, so a request that was cut off can be sent again.
   */
  async cancelMatching(caller: Caller, request: BulkCancel): Promise<Page<Cancelled>> {
    const { store, steering } = this;
    const { limit, cursor, dry_run } = request;
    const where = sql<boolean>`runs.ended_at is null and cancel_requested_at is null`;
    const ids = await findRunIds(store, caller.tenant, request, {
      order: 'desc',
      cursor,
      limit: limit + 1,
      where,
      among: request.run_ids,
    });
    const page = pageOf(ids, limit, (id) => id);
    const data: Cancelled[] = [];
    for (let from = 0; from < page.data.length; from += RUNS_PER_READ) {
      const runs = await readRuns(store.db, page.data.slice(from, from + RUNS_PER_READ));
      const outcomes = await mapInTurns(runs, async (run) => ({
        run_id: run.id,
        agent: run.agent,
        task: unpack(run.task) ?? '',
        status: run.status,
        waiting_for: unpack(run.waiting_for),
        refusal: dry_run ? null : await steering.cancel(caller, run.id).then(() => null, asOutcome),
      }));
      data.push(...outcomes);
    }
    return { ...page, data };
  }
}
