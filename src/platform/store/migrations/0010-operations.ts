import { type Kysely, sql } from 'kysely';
import { failureRow } from '../failure-rows.js';
import { type Db, unpack } from '../tables.js';

const ROWS_AT_ONCE = 500;

// Terms arrive cut and folded, so each index is told to split at spaces and do no more.
const DIALECTS = {
  sqlite: {
    serial: 'integer primary key autoincrement',
    fullText: [
      `create virtual table run_text using fts5 (
        terms, content = run_words, content_rowid = seq, tokenize = ascii, detail = none, columnsize = 0)`,
      // By default the index only marks an entry as deleted, and keeps its words.
      `insert into run_text (run_text, rank) values ('secure-delete', 1)`,
      `create trigger run_text_adds after insert on run_words begin
        insert into run_text (rowid, terms) values (new.seq, new.terms); end`,
      `create trigger run_text_drops after delete on run_words begin
        insert into run_text (run_text, rowid, terms) values ('delete', old.seq, old.terms); end`,
    ],
  },
  postgres: {
    serial: 'bigserial primary key',
    // An array, since a `tsvector` holds at most 1 MB. Every search would read a list of pending updates.
    fullText: [
      `create index run_text on run_words using gin ((string_to_array(trim(terms), ' ') collate "C")) with (fastupdate = off)`,
    ],
  },
};

/** Adds what search, groups of failures, agents' versions and replays from within a sub-agent need. */
export async function operations(db: Kysely<unknown>, engine: 'sqlite' | 'postgres'): Promise<void> {
  const { serial, fullText } = DIALECTS[engine];
  const runId = 'run_id text not null references runs (id) on delete cascade';
  const statements = [
    'alter table runs add column agent_hash text',
    'create index runs_by_agent_hash on runs (tenant, agent_hash, id) where parent_run_id is null and agent_hash is not null',
    'create index runs_by_agent_version on runs (tenant, agent_version, id) where parent_run_id is null and agent_version is not null',
    `create index waiting_runs on runs (tenant, id, waiting_for) where parent_run_id is null and waiting_for <> '[]'`,
    'alter table steps add column child_from text',

    `create table run_words (seq ${serial}, ${runId} unique, has_answer integer not null, terms text not null)`,
    ...fullText,
    `create table run_words_backlog (id ${serial}, ${runId}, tenant text not null)`,
    'create index words_backlog_by_run on run_words_backlog (run_id)',
    'create index words_backlog_by_tenant on run_words_backlog (tenant, id)',
    'insert into run_words_backlog (run_id, tenant) select id, tenant from runs order by id',

    `create table failures (
      ${runId},
      tenant text not null,
      group_id text not null,
      at bigint not null,
      is_inherited integer not null default 0,
      kind text not null,
      agent text not null,
      code text not null,
      tool text,
      shape text not null,
      message text not null)`,
    'create index failures_by_run on failures (run_id)',
    'create index failures_by_tool on failures (tenant, tool, run_id, at) where tool is not null',
    'create index failures_by_group on failures (group_id, at)',
    'create index failures_by_time on failures (at)',
    'create table failure_bursts (group_id text primary key, last_at bigint not null)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
  await copyFailedRuns(db as Db);
  await copyFailedCalls(db as Db);
}

async function copyFailedRuns(db: Db): Promise<void> {
  for (let after = ''; ;) {
    const runs = await db
      .selectFrom('runs')
      .select(['id', 'tenant', 'agent', 'ended_at', 'error_code', 'error_message', 'error_tool'])
      .where('status', '=', 'failed')
      .where('parent_run_id', 'is', null)
      .where('id', '>', after)
      .orderBy('id')
      .limit(ROWS_AT_ONCE)
      .execute();
    const last = runs.at(-1);
    if (!last) return;
    const rows = runs.map((run) =>
      failureRow(run, {
        kind: 'run',
        at: run.ended_at ?? 0,
        code: run.error_code ?? '',
        tool: run.error_tool,
        message: unpack(run.error_message) ?? '',
      }),
    );
    await db.insertInto('failures').values(rows).execute();
    after = last.id;
  }
}

async function copyFailedCalls(db: Db): Promise<void> {
  for (let after = { run_id: '', step: 0 }; ;) {
    const failed = db
      .selectFrom('steps')
      .select(['run_id', 'step', 'name', 'reused', 'ended_at', 'error', 'result'])
      .where((eb) => eb.and({ kind: 'tool', status: 'failed' }))
      .where(sql<boolean>`(run_id, step) > (${after.run_id}, ${after.step})`)
      .orderBy('run_id')
      .orderBy('step')
      .limit(ROWS_AT_ONCE);
    const calls = await db
      .selectFrom(failed.as('calls'))
      .innerJoin('runs', 'runs.id', 'calls.run_id')
      .innerJoin('runs as root', (join) => join.on('root.id', '=', sql`coalesce(runs.root_run_id, runs.id)`))
      .selectAll('calls')
      .select(['root.id', 'root.tenant', 'root.agent'])
      .orderBy('calls.run_id')
      .orderBy('calls.step')
      .execute();
    const last = calls.at(-1);
    if (!last) return;
    const rows = calls.map((call) => ({
      ...failureRow(call, {
        kind: 'call',
        at: call.ended_at ?? 0,
        code: unpack(call.error)?.code ?? 'tool_error',
        tool: unpack(call.name),
        message: unpack(call.result) ?? '',
      }),
      is_inherited: call.reused,
    }));
    await db.insertInto('failures').values(rows).execute();
    after = last;
  }
}
