import { randomUUID } from 'node:crypto';
import { type Kysely, sql } from 'kysely';

const APPEND_ONLY = {
  sqlite: ['update', 'delete'].map(
    (change) =>
      `create trigger audit_refuses_${change} before ${change} on audit begin select raise(abort, 'the audit trail is append-only'); end`,
  ),
  postgres: [
    `create function refuse_audit_change() returns trigger language plpgsql as $$ begin raise exception 'the audit trail is append-only'; end $$`,
    'create trigger audit_is_append_only before update or delete or truncate on audit execute function refuse_audit_change()',
  ],
};

export async function initial(db: Kysely<unknown>, engine: 'sqlite' | 'postgres'): Promise<void> {
  const serial = engine === 'sqlite' ? 'integer primary key autoincrement' : 'bigserial primary key';
  const runId = 'run_id text not null references runs (id) on delete cascade';
  const isLive = "status in ('queued', 'running', 'waiting')";

  // Large columns come last: SQLite reads through a row's earlier columns to reach a later one.
  const statements = [
    'create table installation (id text primary key)',

    `create table definitions (
      tenant text not null, hash text not null, definition text not null,
      primary key (tenant, hash))`,

    `create table threads (
      id text primary key,
      tenant text not null,
      latest_run_id text,
      forked_from text,
      mode text,
      created_at bigint not null,
      state_version integer not null default 0,
      starts_from text,
      state text not null,
      inherited text)`,
    'create index threads_by_tenant on threads (tenant, id)',

    `create table runs (
      id text primary key,
      tenant text not null,
      thread_id text not null references threads (id) on delete cascade,
      in_line integer not null default 0,
      agent text not null,
      model text not null,
      definition_hash text not null,
      parent_run_id text,
      previous_run_id text,
      replay_of text,
      mode text not null,
      temporal_id text,
      status text not null,
      waiting_for text not null,
      budget text not null,
      shortfall text,
      answer_step integer,
      error_code text,
      input_tokens bigint not null default 0,
      output_tokens bigint not null default 0,
      model_calls integer not null default 0,
      cost_nanos bigint not null default 0,
      estimated integer not null default 0,
      turns integer not null default 0,
      working_ms bigint not null default 0,
      working_since bigint,
      last_event_id integer not null default 0,
      cancel_requested_at bigint,
      created_at bigint not null,
      updated_at bigint not null,
      started_at bigint,
      ended_at bigint,
      error_message text,
      retrying text,
      recovery text,
      granted text,
      base_workspace text not null,
      workspace text not null,
      artifacts text,
      metadata text not null)`,
    'create index runs_by_tenant on runs (tenant, id)',
    'create index runs_by_status on runs (tenant, status, id)',
    'create index runs_by_agent on runs (tenant, agent, id)',
    'create index runs_by_thread on runs (thread_id, id)',
    'create index runs_by_original on runs (tenant, replay_of, id) where replay_of is not null',
    'create index runs_not_ended on runs (id) where ended_at is null',
    `create unique index one_live_run_a_thread on runs (thread_id) where ${isLive} and in_line = 0`,
    'create index runs_in_line on runs (thread_id, id) where in_line = 1 and ended_at is null',

    `create table run_requests (
      ${runId} primary key,
      tenant text not null,
      idempotency_key text,
      request_hash text,
      submitters text not null,
      overrides text not null,
      entry text,
      context text not null)`,
    `create unique index requests_by_key on run_requests (tenant, idempotency_key)
      where idempotency_key is not null`,

    `create table run_labels (
      ${runId}, tenant text not null, name text not null, value text not null,
      primary key (run_id, name))`,
    'create index labels_by_value on run_labels (tenant, name, value, run_id)',

    `create table messages (
      ${runId},
      position integer not null,
      tenant text not null,
      kind text not null,
      step integer,
      images text,
      text text not null,
      primary key (run_id, position))`,

    `create table steps (
      ${runId},
      step integer not null,
      tenant text not null,
      kind text not null,
      name text not null,
      status text not null,
      epoch integer not null default 0,
      turn_step integer not null,
      reused integer not null default 0,
      taken_over integer not null default 0,
      started_at bigint,
      ended_at bigint,
      outage_ms bigint not null default 0,
      purpose text not null default 'turn',
      approval_id text,
      waived integer not null default 0,
      prompt_size text,
      images text,
      in_doubt text,
      idempotency_key text,
      edited integer not null default 0,
      workspace text,
      state text,
      error text,
      arguments text,
      reply text,
      result text,
      output text,
      compacted text,
      whole_result text,
      primary key (run_id, step))`,
    'create index steps_compacted on steps (run_id, step) where compacted is not null',
    'create index steps_taken_over on steps (idempotency_key) where taken_over = 1',
    "create index steps_running on steps (run_id) where status = 'running'",

    `create table events (
      ${runId},
      id integer not null,
      tenant text not null,
      type text not null,
      at bigint not null,
      data text not null,
      primary key (run_id, id))`,

    `create table approvals (
      id text primary key,
      tenant text not null,
      ${runId},
      step integer not null,
      epoch integer not null,
      kind text not null,
      status text not null,
      tool text not null,
      created_at bigint not null,
      expires_at bigint,
      decided_at bigint,
      detail text,
      approvers text,
      diff text,
      calls text,
      arguments text not null,
      decision text)`,
    'create unique index one_approval_an_attempt on approvals (run_id, step, epoch)',
    'create index approvals_by_run on approvals (tenant, run_id, id)',
    'create index approvals_by_tenant on approvals (tenant, id)',
    'create index approvals_by_status on approvals (tenant, status, id)',
    "create index approvals_pending on approvals (run_id) where status = 'pending'",

    `create table ledger (
      ${runId},
      step integer not null,
      epoch integer not null,
      tenant text not null,
      model text not null,
      state text not null,
      input_tokens bigint not null,
      output_tokens bigint not null,
      nanos bigint not null,
      at bigint not null,
      primary key (run_id, step, epoch))`,
    "create index ledger_held on ledger (run_id) where state = 'held'",

    "create index ledger_held_by_tenant on ledger (tenant) where state = 'held'",
    'create index ledger_by_time on ledger (tenant, at)',

    `create table usage (
      tenant text not null,
      day text not null,
      agent text not null,
      model text not null,
      model_calls bigint not null,
      input_tokens bigint not null,
      output_tokens bigint not null,
      nanos bigint not null,
      primary key (tenant, day, agent, model))`,

    `create table api_keys (
      id text primary key,
      tenant text not null,
      name text not null,
      hash text not null unique,
      roles text not null,
      created_at bigint not null,
      revoked_at bigint)`,

    `create table secrets (
      tenant text not null,
      name text not null,
      key_id text not null,
      updated_at bigint not null,
      ciphertext text not null,
      primary key (tenant, name))`,

    // It names runs but has no key into them, so that it can outlast them.
    `create table audit (
      id ${serial},
      tenant text not null,
      at bigint not null,
      type text not null,
      run_id text,
      source text,
      key text,
      key_id text,
      data text not null)`,
    'create index audit_by_tenant on audit (tenant, id)',
    'create index audit_by_type on audit (type, tenant, id)',
    'create index audit_by_run on audit (run_id, tenant, id) where run_id is not null',
    ...APPEND_ONLY[engine],

    `create table outbox (
      id ${serial}, tenant text not null, ${runId}, due_at bigint not null, message text not null)`,
    'create index outbox_by_run on outbox (run_id, id)',
    'create index outbox_by_due on outbox (due_at)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
  await sql`insert into installation (id) values (${randomUUID()})`.execute(db);
}
