// Reads a backtest's report from the store.
import { sql } from 'kysely';
import type {
  Backtest,
  BacktestInfo,
  BacktestListQuery,
  BacktestQuery,
  BacktestRun,
  BacktestVerdict,
  Comparison,
  Judgement,
  Tally,
} from '../../domain/backtest.js';
import { nanosToUsd } from '../../domain/money.js';
import { type Page, pageOf } from '../../domain/page.js';
import { timeOfId, timestamp } from '../../domain/scalars.js';
import { type BacktestRow, type Db, unpack } from '../../platform/store/tables.js';
import { chanceOfGap } from './chance.js';
import { isLackOfMoney } from './trials.js';

const NOT_COMPARED: Comparison = {
  actions: { added: [], removed: [] },
  verdicts: [],
  status: null,
  error: null,
  answers: null,
  files: null,
  turns: null,
  cost_usd: null,
  correction: null,
};

const SUMS = ['turns_before', 'turns_after', 'turns_reused', 'nanos_before', 'nanos_after'] as const;

/** The trials that are alike in all that the report counts by. */
type Group = Partial<Tally> & { verdict: BacktestVerdict | null; control_verdict: BacktestVerdict | null };

const differs = (verdict: BacktestVerdict | null) => verdict === 'changed' || verdict === 'failed';

export async function summarize(db: Db, backtest: BacktestRow): Promise<BacktestInfo> {
  const { id, status, ended_at } = backtest;
  const { agent = null, model = null, instructions = null, control, judge } = unpack(backtest.settings);
  const purse = await db.selectFrom('purses').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
  const rows = await db
    .selectFrom('backtest_runs')
    .select(['verdict', 'control_verdict', 'tally', sql<number>`count(*)`.as('runs')])
    .select(SUMS.map((column) => sql<number>`cast(sum(${sql.ref(column)}) as bigint)`.as(column)))
    .where('backtest_id', '=', id)
    .groupBy(['verdict', 'control_verdict', 'tally'])
    .execute();
  const groups = rows.map((row) => ({ ...row, ...unpack(row.tally) }));
  const sum = (column: (typeof SUMS)[number]) => groups.reduce((total, group) => total + group[column], 0);
  const count = (matches: (group: Group) => unknown) =>
    groups.filter(matches).reduce((total, { runs }) => total + runs, 0);
  const countOf = (wanted: BacktestVerdict) => count(({ verdict }) => verdict === wanted);
  const scored = (kind: Tally['feedback']) => ({
    runs: count(({ feedback }) => feedback === kind),
    changed: count(({ feedback, verdict }) => feedback === kind && differs(verdict)),
  });

  return {
    id,
    status,
    agent,
    model,
    instructions,
    has_candidate: backtest.candidate !== null,
    key: unpack(backtest.caller).key,
    budget: { max_usd: nanosToUsd(purse.max_nanos) },
    cost_usd: nanosToUsd(purse.spent_nanos),
    total: count(() => true),
    summary: {
      same: countOf('same'),
      changed: countOf('changed'),
      failed: countOf('failed'),
      not_run: countOf('not_run'),
    },
    turns: { before: sum('turns_before'), after: sum('turns_after'), reused: sum('turns_reused') },
    run_cost_usd: { before: nanosToUsd(sum('nanos_before')), after: nanosToUsd(sum('nanos_after')) },
    control: control ? againstControl(count) : null,
    judge: judge
      ? {
          labelled_by: 'model',
          model: judge.model,
          runs: count(({ better }) => better),
          unjudged: count(({ isUnjudged }) => isUnjudged),
          same_meaning: count(({ same_meaning }) => same_meaning),
          candidate_better: count(({ better }) => better === 'candidate'),
          original_better: count(({ better }) => better === 'original'),
        }
      : null,
    people: {
      corrected: {
        runs: count(({ correction }) => correction),
        now_right: count(({ correction }) => correction === 'now_right'),
      },
      bad: {
        ...scored('bad'),
        judged_better: judge
          ? count(({ feedback, better }) => feedback === 'bad' && better === 'candidate')
          : null,
      },
      good: scored('good'),
    },
    created_at: timestamp(timeOfId(id)),
    ended_at: timestamp(ended_at),
  };
}

function againstControl(count: (matches: (group: Group) => boolean) => number): BacktestInfo['control'] {
  const paired = (candidate: boolean, control: boolean) =>
    count(
      ({ verdict, control_verdict: other }) =>
        other !== null && other !== 'not_run' && differs(verdict) === candidate && differs(other) === control,
    );
  const [both, onlyCandidate, onlyControl] = [paired(true, true), paired(true, false), paired(false, true)];
  const runs = both + onlyCandidate + onlyControl + paired(false, false);
  return {
    runs,
    candidate_rate: runs === 0 ? null : (both + onlyCandidate) / runs,
    control_rate: runs === 0 ? null : (both + onlyControl) / runs,
    p_value: chanceOfGap(onlyCandidate, onlyControl),
  };
}

export async function listTrials(
  db: Db,
  id: string,
  { verdict, run_id: only, limit, cursor = '' }: BacktestQuery,
): Promise<Pick<Backtest, 'runs' | 'next_cursor'>> {
  let query = db
    .selectFrom('backtest_runs')
    .innerJoin('runs', 'runs.id', 'backtest_runs.run_id')
    .selectAll('backtest_runs')
    .select(['runs.task', 'runs.score'])
    .where('backtest_id', '=', id)
    .where('run_id', '>', cursor);
  if (verdict) query = query.where('verdict', '=', verdict);
  if (only) query = query.where('run_id', '=', only);
  const rows = await query
    .orderBy('run_id')
    .limit(limit + 1)
    .execute();
  const { data, next_cursor } = pageOf(rows, limit, ({ run_id }) => run_id);
  const runs = data.map((row): BacktestRun => ({
    run_id: row.run_id,
    task: unpack(row.task) ?? '',
    rehearsal_id: row.rehearsal_id,
    verdict: row.verdict,
    reason: unpack(row.reason),
    unpaid: isLackOfMoney(unpack(row.reason) ?? ''),
    ...(unpack(row.comparison) ?? NOT_COMPARED),
    score: row.score,
    control: row.control_id === null ? null : { rehearsal_id: row.control_id, verdict: row.control_verdict },
    ...judgementIn(unpack(row.judgement)),
  }));
  return { runs, next_cursor };
}

function judgementIn(stored: Judgement | string | null): Pick<BacktestRun, 'judgement' | 'judge_error'> {
  return typeof stored === 'string'
    ? { judgement: null, judge_error: stored }
    : { judgement: stored, judge_error: null };
}

export async function listBacktests(
  db: Db,
  tenant: string,
  { limit, cursor }: BacktestListQuery,
): Promise<Page<BacktestInfo>> {
  let query = db.selectFrom('backtests').selectAll().where('tenant', '=', tenant);
  if (cursor) query = query.where('id', '<', cursor);
  const rows = await query
    .orderBy('id', 'desc')
    .limit(limit + 1)
    .execute();
  const page = pageOf(rows, limit, ({ id }) => id);
  const data = [];
  for (const backtest of page.data) data.push(await summarize(db, backtest));
  return { ...page, data };
}
