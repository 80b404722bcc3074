import { type FileHandle, open } from 'node:fs/promises';
import Sqlite from 'better-sqlite3';
import {
  CompiledQuery,
  type DatabaseConnection,
  Kysely,
  SqliteAdapter,
  type SqliteDatabase,
  SqliteDriver,
  SqliteIntrospector,
  SqliteQueryCompiler,
  sql,
} from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Engine } from './engine.js';
import { GroupCommit } from './group-commit.js';
import { sqliteSearch } from './sqlite-search.js';
import type { Tables } from './tables.js';

/**
 * SQLite would sync its log within each commit, and stop the whole process meanwhile. Here that is done
 * on another thread, once the connection is free. Nobody gets an answer, to a read either, before it.
 */
class DurableDriver extends SqliteDriver {
  readonly #commits: GroupCommit;
  readonly #changes: Sqlite.Statement<[], number>;
  #log: FileHandle | undefined;
  /** As of the last release: in between, SQLite's count has writes that are not committed yet. */
  #written = 0;
  #lastInLine: Promise<void> | undefined;
  #letNextIn: (() => void) | undefined;

  constructor(
    database: SqliteDatabase,
    private readonly sqlite: Sqlite.Database,
  ) {
    super({ database });
    this.#changes = sqlite.prepare<[], number>('select total_changes()').pluck();
    this.#commits = new GroupCommit(
      () => this.#written,
      async () => (this.#log ??= await open(`${sqlite.name}-wal`, 'r+')).sync(),
    );
  }

  // Kysely's own lock wakes every waiter at each release, and a sync lets hundreds go on at once.
  override async acquireConnection(): Promise<DatabaseConnection> {
    const ahead = this.#lastInLine;
    let letNextIn;
    this.#lastInLine = new Promise((resolve) => (letNextIn = resolve));
    await ahead;
    this.#letNextIn = letNextIn;
    return super.acquireConnection();
  }

  override async releaseConnection(): Promise<void> {
    if (this.sqlite.open) this.#written = this.#changes.get() ?? 0;
    await super.releaseConnection();
    this.#letNextIn?.();
    await this.#commits.durable();
  }

  override async destroy(): Promise<void> {
    await this.#commits.durable().finally(() => Promise.all([super.destroy(), this.#log?.close()]));
  }

  // On a full disk SQLite has rolled back by itself, and the error of a second try would hide the cause.
  override async rollbackTransaction(connection: DatabaseConnection): Promise<void> {
    if (this.sqlite.inTransaction) await super.rollbackTransaction(connection);
  }

  // A plain BEGIN starts as a reader, and fails instead of waiting if it must then become a writer.
  override async beginTransaction(connection: DatabaseConnection): Promise<void> {
    await connection.executeQuery(CompiledQuery.raw('begin immediate'));
  }
}

class AtomicMigrationAdapter extends SqliteAdapter {
  // Otherwise a crash in a migration leaves half of its tables behind.
  override get supportsTransactionalDdl(): boolean {
    return true;
  }
}

export function openSqlite(file: string): Engine {
  const sqlite = new Sqlite(file);
  sqlite.pragma('journal_mode = WAL');
  // With the driver's own syncs, this is as safe as FULL.
  sqlite.pragma('synchronous = NORMAL');
  sqlite.pragma('foreign_keys = ON');
  sqlite.pragma('secure_delete = ON');

  const statements = new LRUCache<string, Sqlite.Statement>({
    max: 500,
    memoMethod: (text) => sqlite.prepare(text),
  });
  const database: SqliteDatabase = { prepare: (text) => statements.memo(text), close: () => sqlite.close() };
  const db = new Kysely<Tables>({
    dialect: {
      createDriver: () => new DurableDriver(database, sqlite),
      createAdapter: () => new AtomicMigrationAdapter(),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (of) => new SqliteIntrospector(of),
    },
  });
  // The data folder is locked, so there is no other process to tell.
  return {
    name: 'sqlite',
    db,
    search: sqliteSearch(db, sqlite),
    broadcast: () => Promise.resolve(),
    // Deleted rows are overwritten at once, but the log has older copies of their pages.
    purge: async () => void (await sql`pragma wal_checkpoint(truncate)`.execute(db)),
    close: () => db.destroy(),
  };
}
