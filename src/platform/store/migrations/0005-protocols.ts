import { type Kysely, sql } from 'kysely';

export async function protocols(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    sql`create table unanswered_chats (
      id text primary key,
      fingerprint text not null,
      retries integer not null,
      asked_at bigint not null,
      run_id text references runs (id) on delete cascade)`,
    sql`create index unanswered_chats_by_run on unanswered_chats (run_id)`,
    sql`create index unanswered_chats_by_fingerprint on unanswered_chats (fingerprint)`,
    sql`create index unanswered_chats_by_age on unanswered_chats (asked_at)`,
    sql`create table remote_tasks (
      idempotency_key text primary key,
      tenant text not null,
      run_id text not null references runs (id) on delete cascade,
      agent text not null,
      task text not null,
      sent_at bigint not null,
      deadline bigint not null,
      failing_since bigint,
      cancel_tries integer not null,
      cancel_from bigint)`,
    sql`create index remote_tasks_by_run on remote_tasks (run_id)`,
    sql`create index remote_tasks_open on remote_tasks (cancel_from) where cancel_from is not null`,
  ];
  for (const statement of statements) await statement.execute(db);
}
