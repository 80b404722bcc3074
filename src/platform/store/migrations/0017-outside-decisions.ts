import { type Kysely, sql } from 'kysely';

/** For approvals that are decided from Slack or from a link. */
export async function outsideDecisions(db: Kysely<unknown>): Promise<void> {
  const statements = [
    'alter table deliveries add column links text',

    `create table slack_messages (
      channel_id text not null,
      ts text not null,
      tenant text not null,
      run_id text not null references runs (id) on delete cascade,
      approval_id text not null,
      channel text not null,
      primary key (channel_id, ts))`,
    'create index slack_messages_by_run on slack_messages (run_id, approval_id)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
