import { type Kysely, sql } from 'kysely';

export async function consoleTables(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    sql`alter table runs add column task text`,
    sql`alter table steps add column sent text`,
    sql`create table sessions (
      hash text primary key,
      kind text not null,
      key_hash text not null,
      expires_at bigint not null)`,
    sql`create index sessions_by_expiry on sessions (expires_at)`,
  ];
  for (const statement of statements) await statement.execute(db);
}
