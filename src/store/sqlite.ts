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
} from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Engine } from './engine.js';
import { sqliteSearch } from './sqlite-search.js';
import type { Tables } from './tables.js';

class WriteFirstDriver extends SqliteDriver {
  constructor(
    database: SqliteDatabase,
    private readonly sqlite: Sqlite.Database,
  ) {
    super({ database });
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
  sqlite.pragma('synchronous = FULL');
  sqlite.pragma('foreign_keys = ON');

  const statements = new LRUCache<string, Sqlite.Statement>({
    max: 500,
    memoMethod: (text) => sqlite.prepare(text),
  });
  const database: SqliteDatabase = { prepare: (text) => statements.memo(text), close: () => sqlite.close() };
  const db = new Kysely<Tables>({
    dialect: {
      createDriver: () => new WriteFirstDriver(database, sqlite),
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
    close: () => db.destroy(),
  };
}
