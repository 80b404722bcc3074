// Finds the runs that match a filter, for the list of runs and for everything that is done to many at once.
import { type Expression, type SelectQueryBuilder, type SqlBool, sql } from 'kysely';
import { AGENT_HASH_CHARS } from '../../domain/agent.js';
import { GOOD_SCORE } from '../../domain/feedback.js';
import type { RunFilter } from '../../domain/run.js';
import { firstIdAt } from '../../domain/scalars.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type Tables, pack } from '../../platform/store/tables.js';
import { hasTerms, indexWords, termOfList, termsToFind } from '../journal/words.js';

/** How many entries of the index cost as much to read as one run does to look at. */
const MATCHES_PER_RUN = 6;
const MIN_RUNS_A_ROUND = 200;
const IDS_AT_ONCE = 250;

const BY_FEEDBACK = {
  good: sql<boolean>`score is not null and score >= ${sql.lit(GOOD_SCORE)}`,
  bad: sql<boolean>`score is not null and score < ${sql.lit(GOOD_SCORE)}`,
  any: sql<boolean>`score is not null`,
  none: sql<boolean>`score is null`,
};

const BY_CORRECTION = {
  denied: sql<boolean>`was_denied = 1`,
  edited: sql<boolean>`was_edited = 1`,
  any: sql<boolean>`(was_denied = 1 or was_edited = 1)`,
};

type Runs = SelectQueryBuilder<Tables, 'runs', { id: string }>;

interface Range {
  order: 'asc' | 'desc';
  /** The last id that has been seen. */
  cursor?: string;
}

export interface RunSearch extends Range {
  limit: number;
  /** A further condition on a row of `runs`. */
  where?: Expression<SqlBool>;
  /** The only runs that may match. */
  among?: string[];
}

/** The ids of up to `limit` runs that match, in order. */
export async function findRunIds(
  store: Store,
  tenant: string,
  filter: RunFilter,
  { limit, where, among: named, ...range }: RunSearch,
): Promise<string[]> {
  const runsAfter = (cursor?: string) => {
    let runs = runsMatching(store.db, tenant, filter, { ...range, cursor });
    if (named) runs = runs.where('runs.id', 'in', named);
    return where ? runs.where(where) : runs;
  };
  if (filter.q === undefined) return idsOf(runsAfter(range.cursor).limit(limit));
  const terms = await prepareSearch(store, tenant, filter.q);
  if (terms.length === 0) return [];

  // The index finds a rare word at once, but lists every run that has a common one. A walk over the runs is the other
  // way round, and also suits a narrow filter. So the two take turns, each with the same allowance, which grows.
  const found: string[] = [];
  let { cursor } = range;
  for (let size = Math.max(2 * limit, MIN_RUNS_A_ROUND); ; size *= 2) {
    const walked = await store.db
      .selectFrom(runsAfter(cursor).limit(size).as('walked'))
      .select(['id', sql<boolean>`${hasTerms('walked.id', terms)}`.as('is_match')])
      .orderBy('id', range.order)
      .execute();
    for (const { id, is_match } of walked) if (is_match) found.push(id);
    const last = walked.at(-1)?.id;
    if (found.length >= limit || last === undefined || walked.length < size) return found.slice(0, limit);
    cursor = last;
    // At this rate, the next round of the walk fills the page.
    if (found.length * 3 >= limit) continue;

    const most = size * MATCHES_PER_RUN;
    const matches = await store.search.matchRuns([termOfList(tenant, filter.parent_run_id), ...terms], most);
    if (matches.length === most) continue;
    const ahead =
      range.order === 'asc'
        ? matches.filter((id) => id > last).sort()
        : matches
            .filter((id) => id < last)
            .sort()
            .reverse();
    for (let from = 0; from < ahead.length && found.length < limit; from += IDS_AT_ONCE) {
      const among = ahead.slice(from, from + IDS_AT_ONCE);
      found.push(...(await idsOf(runsAfter().where('runs.id', 'in', among))));
    }
    return found.slice(0, limit);
  }
}

/** A condition that holds if the run whose id is in `column` matches. It suits a query that has few rows to ask about. */
export async function matchesFilter(
  store: Store,
  tenant: string,
  filter: RunFilter,
  column: string,
): Promise<Expression<boolean>> {
  const run = runsMatching(store.db, tenant, filter, { order: 'asc' })
    .clearOrderBy()
    .where('runs.id', '=', sql.ref<string>(column));
  if (filter.q === undefined) return sql`exists ${run}`;
  const terms = await prepareSearch(store, tenant, filter.q);
  return terms.length === 0 ? sql`false` : sql`exists ${run} and ${hasTerms(column, terms)}`;
}

/** Returns the terms to look for, once the index has every run that was stored before the search began. */
async function prepareSearch(store: Store, tenant: string, text: string): Promise<string[]> {
  await indexWords(store, { tenant });
  return termsToFind(text);
}

async function idsOf(runs: Runs): Promise<string[]> {
  return (await runs.execute()).map(({ id }) => id);
}

/** Every filter but `q`. */
function runsMatching(db: Db, tenant: string, filter: RunFilter, { order, cursor }: Range): Runs {
  let runs: Runs = db.selectFrom('runs').select('runs.id').where('runs.tenant', '=', tenant);
  runs = runs.where('parent_run_id', filter.parent_run_id ? '=' : 'is', filter.parent_run_id ?? null);
  for (const column of ['status', 'agent', 'thread_id', 'subject', 'replay_of'] as const) {
    const wanted = filter[column];
    if (wanted !== undefined) runs = runs.where(`runs.${column}`, '=', wanted);
  }
  // The sub-agents of a run are all of its kind.
  if (!filter.parent_run_id) runs = runs.where('rehearsal', filter.rehearsal ? 'is not' : 'is', null);
  if (filter.feedback) runs = runs.where(BY_FEEDBACK[filter.feedback]);
  if (filter.corrected) runs = runs.where(BY_CORRECTION[filter.corrected]);
  if (filter.error_code) runs = runs.where('error_code', 'in', [filter.error_code].flat());
  if (filter.waiting_for)
    runs = runs.where(sql<boolean>`waiting_for <> '[]' and waiting_for like ${`%"${filter.waiting_for}"%`}`);
  if (filter.agent_version !== undefined) {
    const version = String(filter.agent_version);
    runs =
      version.length === AGENT_HASH_CHARS
        ? runs.where('agent_hash', '=', version)
        : runs.where('agent_version', '=', Number(version));
  }
  if (filter.failed_tool ?? filter.failed_after ?? filter.failed_before)
    runs = runs.where('runs.id', 'in', runsThatFailed(db, tenant, filter));

  // One bound on each side, as SQLite seeks to only one of them.
  const idAt = (time?: string) => time && firstIdAt('run', Date.parse(time));
  const lower = [order === 'asc' && cursor, idAt(filter.created_after)].filter(Boolean).sort().at(-1);
  const upper = [order === 'desc' && cursor, idAt(filter.created_before)].filter(Boolean).sort().at(0);
  if (lower) runs = runs.where('runs.id', '>', lower);
  if (upper) runs = runs.where('runs.id', '<', upper);
  return withLabels(db, runs, { tenant, labels: filter.metadata, order });
}

/** With `failed_tool` the times are those of that tool's failures, and otherwise of the run's own. */
function runsThatFailed(db: Db, tenant: string, { failed_tool, failed_after, failed_before }: RunFilter) {
  let failed = db
    .selectFrom('failures as failed')
    .select('failed.run_id')
    .where('failed.tenant', '=', tenant);
  failed = failed_tool
    ? failed.where('failed.tool', '=', pack(failed_tool))
    : failed.where('failed.kind', '=', 'run');
  if (failed_after) failed = failed.where('failed.at', '>=', Date.parse(failed_after));
  if (failed_before) failed = failed.where('failed.at', '<', Date.parse(failed_before));
  return failed;
}

/** Filters runs by labels, in the order of their ids. It walks the first label's index, so a page costs the same however many match. */
function withLabels(
  db: Db,
  runs: Runs,
  { tenant, labels = {}, order }: { tenant: string; labels?: Record<string, string>; order: 'asc' | 'desc' },
): Runs {
  const [first, ...others] = Object.entries(labels).map(([name, value]) =>
    db
      .selectFrom('run_labels')
      .select('run_id')
      .where((eb) => eb.and({ tenant, name, value: pack(value) })),
  );
  if (!first) return runs.orderBy('runs.id', order);
  return others
    .reduce(
      (query, other) =>
        query.where((eb) => eb.exists(other.where('run_id', '=', sql.ref<string>('runs.id')))),
      runs,
    )
    .innerJoin(first.as('labelled'), 'labelled.run_id', 'runs.id')
    .orderBy('labelled.run_id', order);
}

/** The rows of these runs, in the same order. One that has been deleted meanwhile is left out. */
export async function readRuns(db: Db, ids: string[]) {
  if (ids.length === 0) return [];
  const rows = await db.selectFrom('runs').selectAll().where('id', 'in', ids).execute();
  const byId = new Map(rows.map((row) => [row.id, row]));
  return ids.flatMap((id) => byId.get(id) ?? []);
}
