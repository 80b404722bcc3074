import { type Kysely, sql } from 'kysely';

/** Adds the index of setups whose results later runs may reuse. */
export async function setups(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    `create table setups (
      run_id text primary key references runs (id) on delete cascade,
      step integer not null,
      fingerprint text not null
    )`,
    'create index setups_by_fingerprint on setups (fingerprint, run_id)',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
