// The index of the words in each run's task and answer. A run only joins a backlog, so no step waits for the index.
import { setImmediate as letOthersRun } from 'node:timers/promises';
import { type Expression, sql } from 'kysely';
import { termsOf } from '../../domain/terms.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { outputOf } from './steps.js';

const RUNS_AT_ONCE = 50;
/** As much text as is cut into terms without a break. It runs on to the end of a word. */
const SLICE = /[^]{1,20000}\S{0,200}/gu;

/** Call it in the transaction that gives a run its task, and in the one that gives it its answer. */
export async function queueWords({ db, owner }: RunChange): Promise<void> {
  await db.insertInto('run_words_backlog').values(owner).execute();
}

/** The terms that a run must have to match a search. Unlike recall, a filter must not drop a word for being common. */
export function termsToFind(text: string): string[] {
  return [...new Set(termsOf(text, { keepsStopWords: true }))];
}

/** A term that no text has, and that all the runs of one list do: a tenant's own, or the sub-agents of one run. */
export function termOfList(tenant: string, parentRunId: string | null | undefined): string {
  return `§${parentRunId?.slice(-32) ?? Buffer.from(tenant).toString('hex')}`;
}

/** Whether the run has every one of these terms. It reads that run's row, and not the index. */
export function hasTerms(runId: string, terms: string[]): Expression<boolean> {
  // A term is letters and digits, so it holds no wildcard.
  const tests = terms.map((term) => sql`terms like ${`% ${term} %`}`);
  return sql`coalesce((select ${sql.join(tests, sql` and `)} from run_words where run_words.run_id = ${sql.ref(runId)}), false)`;
}

/** Indexes the runs that are in the backlog now: a tenant's, or everyone's. Several processes may do so at once. */
export async function indexWords(
  store: Store,
  { tenant, signal }: { tenant?: string; signal?: AbortSignal },
): Promise<void> {
  const all = store.db.selectFrom('run_words_backlog').select(['id', 'run_id']);
  const backlog = tenant === undefined ? all : all.where('tenant', '=', tenant);
  // Newest first, so that runs which end meanwhile do not keep it going.
  for (let rest = backlog; !signal?.aborted;) {
    const due = await rest.orderBy('id', 'desc').limit(RUNS_AT_ONCE).execute();
    const last = due.at(-1);
    if (!last) return;
    await indexBatch(store, due);
    rest = backlog.where('id', '<', last.id);
  }
}

async function indexBatch(store: Store, due: { id: number; run_id: string }[]): Promise<void> {
  const words = await readWords(store.db, [...new Set(due.map(({ run_id }) => run_id))]);
  if (words.length === 0) return;
  await store.transact(async (tx) => {
    const { db } = tx;
    await tx.lockName('run words');
    const stored = db
      .selectFrom('runs')
      .leftJoin('run_words', 'run_words.run_id', 'runs.id')
      .select(['runs.id', 'has_answer'])
      .where(
        'runs.id',
        'in',
        words.map(({ run_id }) => run_id),
      );
    // To wait for a run that is being deleted could end in a deadlock.
    const runs = await (store.isExclusive ? stored : stored.forKeyShare('runs').skipLocked()).execute();
    const indexed = new Map(runs.map(({ id, has_answer }) => [id, has_answer ?? -1]));
    // Another process may have read the run later, and have been quicker.
    const fresh = words.filter(({ run_id, has_answer }) => has_answer > (indexed.get(run_id) ?? 1));
    const done = due.filter(({ run_id }) => indexed.has(run_id)).map(({ id }) => id);
    if (fresh.length > 0) {
      const ids = fresh.map(({ run_id }) => run_id);
      await db.deleteFrom('run_words').where('run_id', 'in', ids).execute();
      await db.insertInto('run_words').values(fresh).execute();
    }
    if (done.length > 0) await db.deleteFrom('run_words_backlog').where('id', 'in', done).execute();
  });
}

async function readWords(db: Db, runIds: string[]) {
  const runs = await db
    .selectFrom('runs')
    .leftJoin('steps', (join) =>
      join
        .onRef('steps.run_id', '=', 'runs.id')
        .onRef('steps.step', '=', 'runs.answer_step')
        .on('runs.status', '=', 'completed'),
    )
    .select(['runs.id', 'runs.tenant', 'runs.parent_run_id', 'steps.step', 'steps.reply', 'steps.output'])
    .select((eb) =>
      eb
        .selectFrom('messages')
        .select('text')
        .whereRef('messages.run_id', '=', 'runs.id')
        .where('messages.kind', '=', 'input')
        .orderBy('position')
        .limit(1)
        .as('input'),
    )
    .where('runs.id', 'in', runIds)
    .orderBy('runs.id', 'desc')
    .execute();
  const rows = [];
  for (const run of runs) {
    const text = textIn([unpack(run.input), outputOf(run)]);
    const terms = new Set([termOfList(run.tenant, run.parent_run_id)]);
    for (const [slice] of text.matchAll(SLICE)) {
      for (const term of termsToFind(slice)) terms.add(term);
      await letOthersRun();
    }
    const has_answer = run.step === null ? (0 as const) : (1 as const);
    rows.push({ run_id: run.id, has_answer, terms: ` ${[...terms].join(' ')} ` });
  }
  return rows;
}

/** The values in an answer, without the keys and escapes that its JSON would add. */
function textIn(value: unknown): string {
  if (typeof value === 'object')
    return Object.values(value ?? {})
      .map(textIn)
      .join('\n');
  return typeof value === 'string' ? value : (JSON.stringify(value) ?? '');
}
