import { sql } from 'kysely';
import type { BulkReplay, Replayed } from '../../domain/bulk.js';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { type FailedCall, failedCallsOf } from '../journal/failures.js';
import type { Replays } from '../replay/replay.js';
import type { Caller } from '../tenants/caller.js';
import { findRunIds, readRuns } from '../views/filter.js';
import { asOutcome } from './each.js';

/** Replays many runs, at a steady pace. */
export class BulkReplays {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly replays: Replays,
  ) {}

  /** Oldest first. Each replay is stored at once and starts at its own time, so the pace outlasts a restart. */
  async replayMatching(caller: Caller, request: BulkReplay): Promise<Page<Replayed>> {
    const { db } = this.store;
    const { model, budget, effects, dry_run, per_minute, limit, cursor, failed_tool } = request;
    if (model !== undefined) this.live.current.models.find(model);
    const status = request.status ?? (failed_tool === undefined ? 'failed' : undefined);
    const where = sql<boolean>`was_replayed = 0`;
    const search = { order: 'asc' as const, cursor, limit: limit + 1, where, among: request.run_ids };
    const ids = await findRunIds(this.store, caller.tenant, { ...request, status }, search);
    const page = pageOf(ids, limit, (id) => id);
    const gapMs = 60_000 / per_minute;
    let startsAt = Math.max(Date.now(), (await lastStartOf(db, caller.tenant)) + gapMs);

    const data: Replayed[] = [];
    for (const run of await readRuns(db, page.data)) {
      // A call that an outage left open has no result, so any replay makes it again.
      const calls = failed_tool === undefined ? [] : await failedCallsOf(db, run.id);
      const call = calls.find(({ tool }) => tool === failed_tool);
      const listed = describe(run, call);
      try {
        // Both would go on to do the same work.
        if (!hasEnded(run))
          throw new Refusal('run_live', `${run.id} is still ${run.status}. Cancel it, or let it end.`);
        const [from_step, ...within] = call?.path ?? [];
        const inBulk = { notBefore: Math.round(startsAt), within };
        const replay_id = dry_run
          ? null
          : await this.replays.replay(caller, { runId: run.id, from_step, model, budget, effects, inBulk });
        data.push({ ...listed, replay_id, starts_at: timestamp(inBulk.notBefore) });
        startsAt += gapMs;
      } catch (error) {
        const refusal = asOutcome(error);
        if (refusal.code !== 'already_replayed') data.push({ ...listed, refusal });
      }
    }
    return { ...page, data };
  }
}

function describe(run: RunRow, call: FailedCall | undefined): Replayed {
  const hasFailed = run.status === 'failed';
  return {
    run_id: run.id,
    agent: run.agent,
    task: unpack(run.task) ?? '',
    status: run.status,
    error: hasFailed ? { code: run.error_code ?? '', message: unpack(run.error_message) ?? '' } : null,
    failed_at: timestamp(hasFailed ? run.ended_at : (call?.at ?? null)),
    from_step: call?.path[0] ?? null,
    replay_id: null,
    starts_at: null,
    refusal: null,
  };
}

/** When the last queued replay starts, so that the next page can queue behind it. A run with a `start_at` is no replay. */
async function lastStartOf(db: Db, tenant: string): Promise<number> {
  const { last } = await db
    .selectFrom('runs')
    .select((eb) => eb.fn.max<number | null>('not_before').as('last'))
    .where((eb) => eb.and({ tenant, status: 'queued' }))
    .where('parent_run_id', 'is', null)
    .where('replay_of', 'is not', null)
    .where('cancel_requested_at', 'is', null)
    .executeTakeFirstOrThrow();
  return last ?? 0;
}
