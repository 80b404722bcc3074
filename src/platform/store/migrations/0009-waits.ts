import { type Kysely, sql } from 'kysely';

/** Adds what waits, signals, callbacks, outages, pauses and allowances need. */
export async function waits(db: Kysely<unknown>): Promise<void> {
  const statements = [
    'alter table runs add column wait text',
    'alter table runs add column wait_topic text',
    'alter table runs add column error_tool text',
    'alter table runs add column first_original_id text',
    'create index runs_by_topic on runs (wait_topic) where wait_topic is not null',
    'create index runs_by_first_original on runs (first_original_id) where first_original_id is not null',
    // With these, the sweeps and the metrics need not read the row of every parked run.
    'create index live_runs_by_temporal on runs (temporal_id, id) where ended_at is null',
    `create index live_runs_by_status on runs (status, not_before, created_at)
      where ended_at is null and parent_run_id is null`,

    'alter table steps add column wait text',
    'alter table steps add column wait_topic text',
    'alter table steps add column memo text',
    'alter table steps add column outage_since bigint',
    'alter table steps add column drawn text',
    'create index waiting_steps on steps (run_id, step) where wait is not null',
    'create index steps_by_topic on steps (wait_topic) where wait_topic is not null',
    'create index steps_with_memo on steps (run_id) where memo is not null',

    'alter table approvals add column allowances text',
    `update outbox set message = '{"kind":"wake"}' where message = '{"kind":"budget"}'`,
    'drop index outbox_by_due',
    'create index outbox_by_due on outbox (due_at, tenant, id)',

    `create table pauses (
      id text primary key, tenant text not null, agent text, tool text, run_id text,
      key text not null, is_by_operator integer not null, reason text)`,
    'create index pauses_by_tenant on pauses (tenant)',
    `create table outages (
      topic text primary key, failures integer not null, last_call text not null, since bigint not null,
      failed_at bigint not null, probe_at bigint not null, woken_at bigint not null, detail text not null)`,
    `create table allowance_use (
      tenant text not null, name text not null, account text not null, used text not null,
      primary key (tenant, name, account))`,
    `create table signals (
      id text primary key, tenant text not null, topic text not null,
      run_id text references runs (id) on delete cascade,
      idempotency_key text, request_hash text not null, data text not null)`,
    'create index signals_by_topic on signals (topic, id)',
    'create index signals_by_run on signals (run_id) where run_id is not null',
    'create unique index signals_by_key on signals (tenant, idempotency_key) where idempotency_key is not null',
    `create table callbacks (
      idempotency_key text primary key, tenant text not null,
      run_id text not null references runs (id) on delete cascade,
      request_hash text not null, is_error integer not null, text text not null)`,
    'create index callbacks_by_run on callbacks (run_id)',
    'create table signing_keys (name text primary key, key text not null)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
