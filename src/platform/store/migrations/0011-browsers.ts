import { type Kysely, sql } from 'kysely';

/** Adds browsers' tokens, the subjects that threads and runs belong to, and the ids that pages give their chats. */
export async function browsers(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    sql`create table tokens (
      hash text primary key,
      key_hash text not null,
      expires_at bigint not null,
      minute_began_at bigint not null,
      requests integer not null,
      terms text not null)`,
    sql`create index tokens_by_expiry on tokens (expires_at)`,
    sql`alter table threads add column subject text`,
    sql`alter table threads add column subject_agent text`,
    sql`create index threads_by_subject on threads (tenant, subject, id) where subject is not null`,
    sql`alter table runs add column subject text`,
    sql`alter table runs add column subject_agent text`,
    sql`create index runs_by_subject on runs (tenant, subject, id) where subject is not null`,
    sql`create table chats (
      id text primary key,
      thread_id text not null references threads (id) on delete cascade)`,
    sql`create index chats_by_thread on chats (thread_id)`,
  ];
  for (const statement of statements) await statement.execute(db);
}
