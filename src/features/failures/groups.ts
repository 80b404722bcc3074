import { type SelectQueryBuilder, sql } from 'kysely';
import { hasFilter } from '../../domain/bulk.js';
import type { FailureGroup, FailureQuery } from '../../domain/failures.js';
import { type Page, pageOf } from '../../domain/page.js';
import { timestamp } from '../../domain/scalars.js';
import { matchesFilter } from '../../kernel/index.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type Tables, pack, unpack } from '../../platform/store/tables.js';

const MAX_RUN_IDS = 100;
/** How many of a group's latest failures its runs are taken from. One run may have many. */
const MAX_SAMPLED = 300;

type Failures = SelectQueryBuilder<Tables, 'failures', object>;

/** An error that a replay only reuses has been counted in its original. */
export function ownFailures(db: Db, { rehearsal = false } = {}): Failures {
  return db
    .selectFrom('failures')
    .where('is_inherited', '=', 0)
    .where('is_rehearsal', '=', rehearsal ? 1 : 0);
}

export function countByGroup(failures: Failures) {
  // To group by the bare column, SQLite would walk its whole index, however few failures are recent enough.
  const group = sql<string>`group_id || ''`;
  return failures
    .select((eb) => [
      eb.fn.min<string>('group_id').as('group_id'),
      eb.fn.countAll<number>().as('count'),
      eb.fn.count<number>('run_id').distinct().as('runs'),
      eb.fn.min<number>('at').as('first_at'),
      eb.fn.max<number>('at').as('last_at'),
    ])
    .groupBy(group);
}

export type Counted = Awaited<ReturnType<ReturnType<typeof countByGroup>['execute']>>[number];

export async function listFailures(
  store: Store,
  tenant: string,
  { limit, cursor, ...filter }: FailureQuery,
): Promise<Page<FailureGroup>> {
  // These are asked of each failure, and the rest of its run.
  const { agent, error_code, failed_tool, failed_after, failed_before, ...ofRuns } = filter;
  let failures = ownFailures(store.db, filter).where('tenant', '=', tenant);
  if (agent) failures = failures.where('agent', '=', agent);
  if (error_code) failures = failures.where('code', 'in', [error_code].flat());
  if (failed_tool) failures = failures.where('tool', '=', pack(failed_tool));
  if (failed_after) failures = failures.where('at', '>=', Date.parse(failed_after));
  if (failed_before) failures = failures.where('at', '<', Date.parse(failed_before));
  if (hasFilter(ofRuns))
    failures = failures.where(await matchesFilter(store, tenant, ofRuns, 'failures.run_id'));

  const counted = await countByGroup(failures)
    .orderBy('runs', 'desc')
    .orderBy('last_at', 'desc')
    .orderBy('group_id')
    .limit(limit + 1)
    .offset(cursor)
    .execute();
  const page = pageOf(counted, limit, () => cursor + limit);
  const data = [];
  for (const group of page.data) data.push(await describeGroup(failures, group));
  return { ...page, data: data.filter((group) => group !== undefined) };
}

/** Returns nothing if the group's runs have been deleted since it was counted. */
export async function describeGroup(failures: Failures, counted: Counted): Promise<FailureGroup | undefined> {
  const { group_id: id, count, runs, first_at, last_at } = counted;
  const latest = failures
    .where('group_id', '=', id)
    .where('at', '>=', first_at)
    .where('at', '<=', last_at)
    .orderBy('at', 'desc');
  const example = await latest.selectAll().limit(1).executeTakeFirst();
  if (!example) return undefined;
  const sampled = runs === 1 ? [example] : await latest.select('run_id').limit(MAX_SAMPLED).execute();
  return {
    id,
    kind: example.kind,
    agent: example.agent,
    code: example.code,
    tool: unpack(example.tool),
    shape: unpack(example.shape),
    message: unpack(example.message),
    count,
    runs,
    first_at: timestamp(first_at),
    last_at: timestamp(last_at),
    run_ids: [...new Set(sampled.map(({ run_id }) => run_id))].slice(0, MAX_RUN_IDS),
  };
}
