import { type Kysely, sql } from 'kysely';

/** Adds chats, the files of a message, how long a run has waited, and the replies to requests that may be sent again. */
export async function chatsAndReplies(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    'alter table threads add column chat_run_id text',
    'create index threads_by_chat on threads (tenant, chat_run_id) where chat_run_id is not null',
    'alter table messages add column files text',
    'alter table runs add column waiting_since bigint',
    `update runs set waiting_since = updated_at where waiting_for <> '[]'`,
    `create index runs_by_wait on runs (tenant, waiting_for, waiting_since)
      where parent_run_id is null and rehearsal is null and waiting_since is not null`,
    `create table replies (
      id text primary key,
      request_hash text not null,
      created_at bigint not null,
      sealed text
    )`,
    'create index replies_by_age on replies (created_at)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
