import { join } from 'node:path';
import Database from 'better-sqlite3';

/** For tables that no route shows, of a service on SQLite. */
export function countRowsOf({ dir }: { dir: string }, table: string, run: { id: string }): unknown {
  const db = new Database(join(dir, '.perdure/perdure.db'), { readonly: true });
  try {
    return db.prepare(`select count(*) from ${table} where run_id = ?`).pluck().get(run.id);
  } finally {
    db.close();
  }
}
