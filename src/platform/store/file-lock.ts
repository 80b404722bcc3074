import Sqlite from 'better-sqlite3';

/**
 * Takes an exclusive lock on `file` and returns its release, or `undefined` if another process has
 * it. SQLite's locks are the operating system's, so they end with the process, however it ends.
 */
export function tryLockFile(file: string): (() => void) | undefined {
  // A process that was killed a moment ago may not have let go yet.
  const holder = new Sqlite(file, { timeout: 1000 });
  try {
    holder.exec('begin exclusive');
    return () => void holder.close();
  } catch (error) {
    holder.close();
    if (error instanceof Sqlite.SqliteError && error.code === 'SQLITE_BUSY') return undefined;
    throw error;
  }
}
