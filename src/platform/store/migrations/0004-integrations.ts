import { type Kysely, sql } from 'kysely';

export async function integrations(db: Kysely<unknown>): Promise<void> {
  const statements = [
    `create table webhooks (
      id text primary key,
      tenant text not null,
      created_at bigint not null,
      key_id text not null,
      ciphertext text not null,
      settings text not null)`,
    'create index webhooks_by_tenant on webhooks (tenant, id)',

    `create table deliveries (
      id text primary key,
      tenant text not null,
      run_id text not null references runs (id) on delete cascade,
      webhook text not null,
      type text not null,
      status text not null,
      round integer not null,
      created_at bigint not null,
      attempts text not null,
      body text not null)`,
    'create index deliveries_by_tenant on deliveries (tenant, id)',
    'create index deliveries_by_run on deliveries (run_id)',

    `create table schedules (
      tenant text not null,
      name text not null,
      version integer not null,
      is_deleted integer not null,
      synced text,
      key text not null,
      key_id text not null,
      updated_at bigint not null,
      settings text not null,
      primary key (tenant, name))`,

    `create table schedule_fires (
      id text primary key,
      tenant text not null,
      name text not null,
      workflow_id text not null,
      at bigint not null,
      run_id text,
      nanos bigint,
      skipped text,
      foreign key (tenant, name) references schedules (tenant, name) on delete cascade)`,
    'create index fires_by_schedule on schedule_fires (tenant, name, at)',
    'create index fires_by_run on schedule_fires (run_id) where run_id is not null',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
