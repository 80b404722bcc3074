import { type Kysely, sql } from 'kysely';
import { marksOfDecision } from '../correction-marks.js';
import { type Db, unpack } from '../tables.js';

const ROWS_AT_ONCE = 500;

/** Adds rehearsals, the backtests that are made of them, and what people have said of runs. */
export async function rehearsals(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const runId = 'run_id text not null references runs (id) on delete cascade';
  const usageKey = 'tenant, day, agent, model';
  const usageSums = 'model_calls, unpriced_calls, input_tokens, output_tokens, nanos';
  const statements = [
    'alter table runs add column rehearsal text',
    'alter table runs add column original_id text',
    'alter table runs add column purse_id text',
    'alter table runs add column score double precision',
    'alter table runs add column was_denied integer not null default 0',
    'alter table runs add column was_edited integer not null default 0',
    'create index real_runs on runs (tenant, id) where parent_run_id is null and rehearsal is null',
    'create index rehearsals on runs (tenant, id) where parent_run_id is null and rehearsal is not null',
    'create index rehearsals_by_original on runs (original_id) where original_id is not null',
    'create index runs_by_purse on runs (purse_id, id) where purse_id is not null',
    'create index scored_runs on runs (tenant, id) where score is not null',
    'create index denied_runs on runs (tenant, id) where was_denied = 1',
    'create index edited_runs on runs (tenant, id) where was_edited = 1',
    'alter table threads add column is_rehearsal integer not null default 0',
    'alter table failures add column is_rehearsal integer not null default 0',
    'alter table steps add column rehearsed text',
    'alter table steps add column counterpart text',
    'alter table steps add column is_verbatim integer not null default 0',
    'create index steps_by_counterpart on steps (counterpart) where counterpart is not null',

    // SQLite cannot add a column to a primary key.
    'alter table usage rename to earlier_usage',
    `create table usage (
      tenant text not null,
      day text not null,
      agent text not null,
      model text not null,
      is_rehearsal integer not null default 0,
      model_calls bigint not null,
      unpriced_calls bigint not null default 0,
      input_tokens bigint not null,
      output_tokens bigint not null,
      nanos bigint not null,
      constraint usage_key primary key (${usageKey}, is_rehearsal))`,
    `insert into usage (${usageKey}, ${usageSums}) select ${usageKey}, ${usageSums} from earlier_usage`,
    'drop table earlier_usage',

    `create table purses (
      id text primary key,
      max_nanos bigint not null,
      held_nanos bigint not null default 0,
      spent_nanos bigint not null default 0)`,
    `create table feedback (
      ${runId},
      author text not null,
      actor text not null,
      score double precision not null,
      comment text,
      created_at bigint not null,
      primary key (run_id, author))`,
    `create table backtests (
      id text primary key references purses (id) on delete cascade,
      tenant text not null,
      status text not null,
      is_cancelled integer not null default 0,
      is_out_of_money integer not null default 0,
      caller text not null,
      settings text not null,
      candidate text,
      idempotency_key text,
      request_hash text,
      holder text,
      held_until bigint not null default 0,
      ended_at bigint)`,
    'create index backtests_by_tenant on backtests (tenant, id)',
    'create index live_backtests on backtests (id) where ended_at is null',
    'create unique index backtests_by_key on backtests (tenant, idempotency_key) where idempotency_key is not null',
    `create table backtest_runs (
      backtest_id text not null references backtests (id) on delete cascade,
      ${runId},
      stage text not null,
      rehearsal_id text,
      control_id text,
      judge_id text,
      verdict text,
      control_verdict text,
      reason text,
      comparison text,
      judgement text,
      tally text,
      turns_before integer not null default 0,
      turns_after integer not null default 0,
      turns_reused integer not null default 0,
      nanos_before bigint not null default 0,
      nanos_after bigint not null default 0,
      primary key (backtest_id, run_id))`,
    'create index backtest_runs_by_stage on backtest_runs (backtest_id, stage, run_id)',
    'create index backtest_runs_by_run on backtest_runs (run_id)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
  await markCorrectedRuns(db as Db);
}

async function markCorrectedRuns(db: Db): Promise<void> {
  for (let after = ''; ;) {
    const decided = await db
      .selectFrom('approvals')
      .innerJoin('runs', 'runs.id', 'approvals.run_id')
      .select(['approvals.id', 'run_id', 'root_run_id', 'decision', 'arguments'])
      .where('approvals.status', '=', 'decided')
      .where('kind', '=', 'tool_call')
      .where('approvals.id', '>', after)
      .orderBy('approvals.id')
      .limit(ROWS_AT_ONCE)
      .execute();
    if (decided.length === 0) return;
    for (const approval of decided) {
      after = approval.id;
      const marks = marksOfDecision(unpack(approval.decision)?.decision, unpack(approval.arguments));
      const root = approval.root_run_id ?? approval.run_id;
      if (marks) await db.updateTable('runs').set(marks).where('id', '=', root).execute();
    }
  }
}
