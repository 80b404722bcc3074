import { randomBytes } from 'node:crypto';
import { type Kysely, sql } from 'kysely';

/** Adds what exact arguments, long results, replays' effects and signal tokens need. */
export async function promises(db: Kysely<unknown>, engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    sql`alter table steps add column given text`,
    sql`alter table steps add column whole_blob text`,
    sql`alter table runs add column effects text not null default 'ask'`,
    sql`alter table approvals add column already_made text`,
    sql`alter table installation add column signal_key text`,
    sql`update installation set signal_key = ${randomBytes(32).toString('hex')}`,
  ];
  // By default the full-text index only marks an entry as deleted, and keeps its words.
  if (engine === 'sqlite')
    statements.push(
      sql`insert into memory_text (memory_text, rank) values ('secure-delete', 1)`,
      sql`insert into memory_text (memory_text) values ('optimize')`,
    );
  for (const statement of statements) await statement.execute(db);
}
