import { type FileHandle, open } from 'node:fs/promises';
import { Mutex } from 'async-mutex';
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
import { messageOf } from '../../domain/text.js';
import type { DatabaseEngine, SearchEngine } from './engine.js';
import { StorageFault } from './faults.js';
import type { Db, Tables } from './tables.js';

/**
 * SQLite would sync its log within each commit, and stop the whole process meanwhile. Here that is done
 * on another thread, once the connection is free. Nobody gets an answer, to a read either, before it.
 */
class DurableDriver extends SqliteDriver {
  readonly #commits: GroupCommit;
  readonly #changes: Sqlite.Statement<[], number>;
  #log: FileHandle | undefined;
  /** The count of writes at the last release. In between, SQLite's count includes uncommitted writes. */
  #written = 0;
  /** Kysely's own lock wakes every waiter at each release, and a sync lets hundreds go on at once. */
  readonly #lock = new Mutex();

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

  override async acquireConnection(): Promise<DatabaseConnection> {
    await this.#lock.acquire();
    return super.acquireConnection();
  }

  override async releaseConnection(): Promise<void> {
    if (this.sqlite.open) this.#written = this.#changes.get() ?? 0;
    await super.releaseConnection();
    this.#lock.release();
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

export function openSqlite(file: string): DatabaseEngine {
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
  return {
    name: 'sqlite',
    db,
    search: sqliteSearch(db, sqlite),
    // The data folder is locked, so there is no other process to tell.
    broadcast: () => Promise.resolve(),
    // Deleted rows are overwritten at once, but the log has older copies of their pages.
    purge: async () => void (await sql`pragma wal_checkpoint(truncate)`.execute(db)),
    close: () => db.destroy(),
  };
}

/**
 * Gets commits onto the disk, all that have been made so far with one sync.
 * `written` is a count that grows with each write.
 */
class GroupCommit {
  /** A process that was killed may have left commits unsynced. */
  #synced = -1;
  #syncing: Promise<void> | undefined;

  constructor(
    private readonly written: () => number,
    private readonly sync: () => Promise<void>,
  ) {}

  /** Resolves once all that had been written when it was called is on the disk. */
  async durable(): Promise<void> {
    for (const wanted = this.written(); this.#synced < wanted;) await (this.#syncing ??= this.#syncAll());
  }

  /** After a failure the system may drop the pages and report the next sync as good, so none is tried. */
  async #syncAll(): Promise<void> {
    const covered = this.written();
    await this.sync().catch((cause: unknown) => {
      const message = `The database could not be synced to its disk (${messageOf(cause)}). See to the disk, and restart the service.`;
      throw new StorageFault('storage_unavailable', message, { cause });
    });
    this.#synced = covered;
    this.#syncing = undefined;
  }
}

const packVector = (vector: number[]) => Buffer.from(Float32Array.from(vector).buffer);

const allOf = (terms: string[]) => terms.map((term) => `"${term}"`).join(' AND ');

function sqliteSearch(db: Db, sqlite: Sqlite.Database): SearchEngine {
  return {
    async matchAll(groups, limit) {
      const queries = groups.map(allOf);
      const { rows } = await sql<{ found: string }>`
        select (select json_group_array(seq) from (
          select rowid as seq from memory_text where memory_text match asked.value
          order by rowid desc limit ${limit})) as found
        from json_each(${JSON.stringify(queries)}) as asked order by asked.key`.execute(db);
      return rows.map(({ found }) => JSON.parse(found) as number[]);
    },
    async matchRuns(terms, limit) {
      const { rows } = await sql<{ found: string }>`
        select json_group_array(run_id) as found from run_words where seq in (
          select rowid from run_text where run_text match ${allOf(terms)} limit ${limit})`.execute(db);
      return rows.flatMap(({ found }) => JSON.parse(found) as string[]);
    },
    async enableVectors() {
      try {
        (await import('sqlite-vec')).load(sqlite);
      } catch (cause) {
        const advice = 'Install Perdure with its optional dependencies, or use PostgreSQL with pgvector.';
        throw new Error(`sqlite-vec could not be loaded (${messageOf(cause)}). ${advice}`, { cause });
      }
    },
    packVector,
    distanceTo: (vector) => sql`vec_distance_cosine(embedding, ${packVector(vector)})`,
  };
}
