import { type Kysely, sql } from 'kysely';

/** Lets a steering message be sent twice and read once. */
export async function messageKeys(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  await sql`alter table messages add column sender_key text`.execute(db);
}
