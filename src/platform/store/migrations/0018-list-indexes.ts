import { type Kysely, sql } from 'kysely';

/**
 * Gives three filters of the list of runs an index that SQLite will use in place of `real_runs`. Having no statistics,
 * it prefers the index that matches more columns, then the one with fewer columns, and then the newest.
 */
export async function listIndexes(db: Kysely<unknown>): Promise<void> {
  const statements = [
    'create index runs_by_tenant_and_thread on runs (tenant, thread_id, id) where parent_run_id is null',

    'drop index waiting_runs',
    `create index waiting_runs on runs (tenant, id) where parent_run_id is null and waiting_for <> '[]'`,

    'create index corrected_runs on runs (tenant, id) where was_denied = 1 or was_edited = 1',
    // These two are made again so that they are newer than that one.
    'drop index denied_runs',
    'drop index edited_runs',
    'create index denied_runs on runs (tenant, id) where was_denied = 1',
    'create index edited_runs on runs (tenant, id) where was_edited = 1',
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
