import { sql } from 'kysely';
import type { Logger } from 'pino';
import { Refusal } from '../domain/refusal.js';
import type { Engine } from './engine.js';
import { migrate } from './migrate.js';
import { openPostgres } from './postgres.js';
import { RunChange } from './run-change.js';
import { openSqlite } from './sqlite.js';
import type { Db } from './tables.js';
import { Wakeups } from './wakeups.js';
import { Blobs } from './blobs.js';

export type StoreLocation = ({ postgresUrl: string } | { sqliteFile: string }) & { blobDir: string };

export interface Transaction {
  db: Db;
  /** Every change to a run or its rows starts here, so changes to one run happen one at a time. */
  lockRun(runId: string): Promise<RunChange>;
  /** Holds a lock on something that has no row yet. */
  lockName(name: string): Promise<void>;
}

export class Store {
  /** For reads. SQLite has one connection, so using this inside `transact` would wait for ever. */
  readonly db: Db;
  readonly #engine: Engine;
  #onMail: ((runId: string) => void) | undefined;

  private constructor(
    engine: Engine,
    readonly wakeups: Wakeups,
    readonly blobs: Blobs,
    /** Tells this database from any other. */
    readonly id: string,
  ) {
    this.#engine = engine;
    this.db = engine.db;
  }

  static async open(location: StoreLocation, log: Logger): Promise<Store> {
    const wakeups = new Wakeups();
    const engine =
      'postgresUrl' in location
        ? await openPostgres(location.postgresUrl, wakeups, log)
        : openSqlite(location.sqliteFile);
    try {
      await migrate(engine);
      const { id } = await engine.db.selectFrom('installation').select('id').executeTakeFirstOrThrow();
      return new Store(engine, wakeups, new Blobs(location.blobDir), id);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /** Called after each commit of this process that wrote to a run's outbox. */
  onMail(listener: ((runId: string) => void) | undefined): void {
    this.#onMail = listener;
  }

  async transact<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    const changes = new Map<string, RunChange>();
    // A SQLite transaction has the whole database to itself.
    const needsLocks = this.#engine.name === 'postgres';
    const topics = () => [...changes.values()].flatMap((change) => [...change.topics]);

    const result = await this.db.transaction().execute(async (db) => {
      const { blobs } = this;
      const lockName = async (name: string) => {
        if (needsLocks) await sql`select pg_advisory_xact_lock(hashtextextended(${name}, 0))`.execute(db);
      };
      const value = await work({
        db,
        async lockRun(runId) {
          const held = changes.get(runId);
          if (held) return held;
          const query = db.selectFrom('runs').selectAll().where('id', '=', runId);
          const run = await (needsLocks ? query.forNoKeyUpdate() : query).executeTakeFirst();
          if (!run) throw new Refusal('not_found', `There is no run ${runId}.`);
          const change = new RunChange(db, run, blobs, lockName);
          changes.set(runId, change);
          return change;
        },
        lockName,
      });
      for (const change of changes.values()) await change.flush();
      if (topics().length > 0) await this.#engine.broadcast(db, topics());
      return value;
    });

    for (const topic of topics()) this.wakeups.wake(topic);
    for (const [runId, change] of changes) if (change.hasMail) this.#onMail?.(runId);
    return result;
  }

  changeRun<T>(runId: string, work: (change: RunChange) => Promise<T>): Promise<T> {
    return this.transact(async (tx) => work(await tx.lockRun(runId)));
  }

  async ping(): Promise<void> {
    await sql`select 1`.execute(this.db);
  }

  close(): Promise<void> {
    return this.#engine.close();
  }
}
