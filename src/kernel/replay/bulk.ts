import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import type { BulkReplay, Replayed } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import type { Caller } from '../tenants/caller.js';
import { withLabels } from '../views/runs.js';
import type { Replays } from './replay.js';

/** Replays many failed runs, at a steady pace. */
export class BulkReplays {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly replays: Replays,
  ) {}

  /** Oldest first. Each replay is stored at once and starts at its own time, so the pace outlasts a restart. */
  async replayFailed(caller: Caller, request: BulkReplay): Promise<Page<Replayed>> {
    const { db } = this.store;
    const { model, budget, effects, dry_run, per_minute, limit } = request;
    if (model !== undefined) this.live.current.models.find(model);
    const page = pageOf(await findFailed(db, caller.tenant, request), limit, ({ id }) => id);
    const gapMs = 60_000 / per_minute;
    let startsAt = Math.max(Date.now(), (await lastStartOf(db, caller.tenant)) + gapMs);

    const data: Replayed[] = [];
    for (const run of page.data) {
      const error = { code: run.error_code ?? '', message: unpack(run.error_message) ?? '' };
      const listed = {
        run_id: run.id,
        agent: run.agent,
        error,
        failed_at: timestamp(run.ended_at),
        replay_id: null,
        starts_at: null,
        refusal: null,
      };
      try {
        const notBefore = Math.round(startsAt);
        const replay_id = dry_run
          ? null
          : await this.replays.replay(caller, {
              runId: run.id,
              model,
              budget,
              effects,
              inBulk: { notBefore },
            });
        data.push({ ...listed, replay_id, starts_at: timestamp(notBefore) });
        startsAt += gapMs;
      } catch (refusal) {
        if (!(refusal instanceof Refusal)) throw refusal;
        if (refusal.code !== 'already_replayed')
          data.push({ ...listed, refusal: { code: refusal.code, message: refusal.message } });
      }
    }
    return { ...page, data };
  }
}

function findFailed(db: Db, tenant: string, filter: BulkReplay): Promise<RunRow[]> {
  let query = db
    .selectFrom('runs')
    .selectAll('runs')
    .where((eb) => eb.and({ tenant, status: 'failed', was_replayed: 0 }))
    .where('parent_run_id', 'is', null)
    .where('id', '>', filter.cursor ?? '');
  if (filter.failed_after) query = query.where('ended_at', '>=', Date.parse(filter.failed_after));
  if (filter.failed_before) query = query.where('ended_at', '<', Date.parse(filter.failed_before));
  if (filter.error_code) query = query.where('error_code', 'in', [filter.error_code].flat());
  if (filter.agent) query = query.where('agent', '=', filter.agent);
  return withLabels(db, query, { tenant, labels: filter.metadata, order: 'asc' })
    .limit(filter.limit + 1)
    .execute();
}

/** When the last queued replay starts, so that the next page can queue behind it. */
async function lastStartOf(db: Db, tenant: string): Promise<number> {
  const { last } = await db
    .selectFrom('runs')
    .select((eb) => eb.fn.max<number | null>('not_before').as('last'))
    .where((eb) => eb.and({ tenant, status: 'queued' }))
    .where('parent_run_id', 'is', null)
    .executeTakeFirstOrThrow();
  return last ?? 0;
}
