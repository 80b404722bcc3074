import { type Kysely, sql } from 'kysely';

export async function skills(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  await sql`create table installed_skills (
    tenant text not null,
    name text not null,
    tree text not null,
    run_id text not null,
    installed_at bigint not null,
    primary key (tenant, name))`.execute(db);
}
