import { type Kysely, sql } from 'kysely';

/** Tells a call to a model with no price from one that was free. */
export async function unpriced(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    sql`alter table runs add column unpriced integer not null default 0`,
    sql`alter table ledger add column unpriced integer not null default 0`,
    sql`alter table usage add column unpriced_calls bigint not null default 0`,
    // An earlier run is marked if it made calls, was charged nothing, and had a model with no price.
    sql`update runs set unpriced = 1
      where model_calls > 0 and cost_nanos = 0 and (tenant, definition_hash) in
        (select tenant, hash from definitions where definition like '%"price":null%')`,
  ];
  for (const statement of statements) await statement.execute(db);
}
