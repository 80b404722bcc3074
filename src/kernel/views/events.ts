import { sql } from 'kysely';
import type { EventType, RunEvent } from '../../domain/event.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../../domain/page.js';
import { hasEnded } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import { FOLLOWED, FOLLOWED_AGAIN_MS, changesOf } from '../../platform/store/wakeups.js';
import { findRun } from '../journal/runs.js';

const EVENTS_PER_READ = 500;

export async function listEvents(
  db: Db,
  run: RunRow,
  { limit, cursor, type }: OrdinalPageQuery & { type?: string },
): Promise<Page<RunEvent>> {
  const rows = await db
    .selectFrom('events')
    .select(['id', 'type', 'at', 'data'])
    .where('run_id', '=', run.id)
    .where('id', '>', cursor)
    .$if(type !== undefined, (query) => query.where('type', '=', type as EventType))
    .orderBy('id')
    .limit(limit + 1)
    .execute();
  const events = rows.map(({ id, type, at, data }) => ({
    id,
    type,
    at: timestamp(at),
    data: { ...unpack(data) },
  }));
  return pageOf(events, limit, (last) => last.id);
}

/** Yields batches of the events after `afterId`, until the run's last event or until `signal` aborts. */
export async function* followEvents(
  store: Store,
  of: RunRow,
  afterId: number,
  signal: AbortSignal,
): AsyncGenerator<RunEvent[]> {
  let cursor = afterId;
  let saidAt = -Infinity;
  for await (const _ of store.wakeups.watch(changesOf(of.id), signal)) {
    if (Date.now() - saidAt > FOLLOWED_AGAIN_MS) {
      saidAt = Date.now();
      store.hint(`${FOLLOWED}#${of.id}`);
    }
    const run = await findRun(store.db, of.tenant, of.id);
    while (cursor < run.last_event_id && !signal.aborted) {
      const { data } = await listEvents(store.db, run, { limit: EVENTS_PER_READ, cursor });
      cursor = data.at(-1)?.id ?? run.last_event_id;
      yield data;
    }
    if (hasEnded(run)) return;
  }
}

/** What the run's strategy last published. */
export async function getPlan(db: Db, tenant: string, runId: string): Promise<{ plan: unknown }> {
  await findRun(db, tenant, runId);
  const latest = await db
    .selectFrom('events')
    .select('data')
    .where('run_id', '=', runId)
    .where('type', '=', sql.lit('plan.updated'))
    .orderBy('id', 'desc')
    .limit(1)
    .executeTakeFirst();
  return { plan: null, ...unpack(latest?.data ?? null) };
}
