import { sql } from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import { Refusal } from '../domain/refusal.js';
import type { Trace } from '../domain/trace.js';
import type { Engine, SearchEngine } from './engine.js';
import type { DatabaseLocation } from './location.js';
import { migrate } from './migrate.js';
import type { Objects } from './objects/objects.js';
import { openPostgres } from './postgres.js';
import { RunChange, type Transaction } from './run-change.js';
import { openSqlite } from './sqlite.js';
import { unpack } from './stored.js';
import type { Db } from './tables.js';
import { Wakeups } from './wakeups.js';
import { Blobs } from './blobs.js';

export type StoreLocation = DatabaseLocation & { blobs: Objects | string };

/** What never changes about a run. */
export interface Identity {
  /** The runs above it, from the root down. */
  lineage: string[];
  trace: Trace | undefined;
}

/** In the blob store: the id of the database that it belongs to. */
export const OWNER_KEY = 'owner';

export function openEngine(location: DatabaseLocation, wakeups: Wakeups, log: Logger): Promise<Engine> {
  return 'postgresUrl' in location
    ? openPostgres(location.postgresUrl, wakeups, log)
    : Promise.resolve(openSqlite(location.sqliteFile));
}

export type { Transaction };

class NeedsOutsideWork extends Error {
  constructor(
    readonly key: string,
    readonly work: () => Promise<unknown>,
  ) {
    super('This transaction starts again after some work outside it.');
  }
}

export class Store {
  /** For reads. SQLite has one connection, so using this inside `transact` would wait for ever. */
  readonly db: Db;
  readonly search: SearchEngine;
  readonly #engine: Engine;
  readonly #identities = new LRUCache<string, Identity>({ max: 10_000 });
  #beforeCommit: ((change: RunChange) => Promise<void>) | undefined;
  #onCommit: ((change: RunChange) => void) | undefined;
  #onMail: ((runId: string) => void) | undefined;

  private constructor(
    engine: Engine,
    readonly wakeups: Wakeups,
    readonly blobs: Blobs,
    /** Tells this database from any other. */
    readonly id: string,
    readonly signalKey: string,
  ) {
    this.#engine = engine;
    this.db = engine.db;
    this.search = engine.search;
  }

  static async open(location: StoreLocation, log: Logger): Promise<Store> {
    const wakeups = new Wakeups();
    const engine = await openEngine(location, wakeups, log);
    try {
      await migrate(engine);
      const { id, signal_key } = await engine.db
        .selectFrom('installation')
        .selectAll()
        .executeTakeFirstOrThrow();
      return new Store(engine, wakeups, new Blobs(location.blobs), id, signal_key);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /** Called after each commit of this process that wrote to a run's outbox. */
  onMail(listener: ((runId: string) => void) | undefined): void {
    this.#onMail = listener;
  }

  /** Called, within the transaction, with each run that has new events. */
  beforeCommit(listener: (change: RunChange) => Promise<void>): void {
    this.#beforeCommit = listener;
  }

  /** Called with each run that a transaction of this process has locked, once that has committed. */
  onCommit(listener: (change: RunChange) => void): void {
    this.#onCommit = listener;
  }

  async transact<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    const doneOutside = new Map<string, unknown>();
    for (;;) {
      try {
        return await this.#transactOnce(work, doneOutside);
      } catch (error) {
        if (!(error instanceof NeedsOutsideWork)) throw error;
        doneOutside.set(error.key, await error.work());
      }
    }
  }

  async #transactOnce<T>(
    work: (tx: Transaction) => Promise<T>,
    doneOutside: Map<string, unknown>,
  ): Promise<T> {
    const changes = new Map<string, RunChange>();
    // A SQLite transaction has the whole database to itself.
    const needsLocks = this.#engine.name === 'postgres';
    const topics = () => [...changes.values()].flatMap((change) => [...change.topics]);

    const result = await this.db.transaction().execute(async (db) => {
      const tx: Transaction = {
        db,
        lockRun: async (runId) => {
          const ids = changes.has(runId) ? [] : [...(await this.identityOf(runId, db)).lineage, runId];
          let parent: RunChange | undefined;
          // The root first, so that no two transactions on one tree can deadlock.
          for (const id of ids) {
            const query = db.selectFrom('runs').selectAll().where('id', '=', id);
            const run = changes.has(id)
              ? undefined
              : await (needsLocks ? query.forNoKeyUpdate() : query).executeTakeFirst();
            if (run) changes.set(id, new RunChange(tx, run, this.blobs, parent));
            parent = changes.get(id);
          }
          const change = changes.get(runId);
          if (!change) throw new Refusal('not_found', `There is no run ${runId}.`);
          return change;
        },
        async lockName(name) {
          if (needsLocks) await sql`select pg_advisory_xact_lock(hashtextextended(${name}, 0))`.execute(db);
        },
        outside<Result>(key: string, outsideWork: () => Promise<Result>) {
          if (!doneOutside.has(key)) throw new NeedsOutsideWork(key, outsideWork);
          return doneOutside.get(key) as Result;
        },
      };
      const value = await work(tx);
      for (const change of changes.values()) if (change.events.length > 0) await this.#beforeCommit?.(change);
      for (const change of changes.values()) await change.flush();
      if (topics().length > 0) await this.#engine.broadcast(db, topics());
      return value;
    });

    for (const topic of topics()) this.wakeups.wake(topic);
    for (const [runId, change] of changes) if (change.hasMail) this.#onMail?.(runId);
    for (const change of changes.values()) this.#onCommit?.(change);
    return result;
  }

  changeRun<T>(runId: string, work: (change: RunChange) => Promise<T>): Promise<T> {
    return this.transact(async (tx) => work(await tx.lockRun(runId)));
  }

  async identityOf(runId: string, db = this.db): Promise<Identity> {
    const known = this.#identities.get(runId);
    if (known) return known;
    const run = await db
      .selectFrom('runs')
      .select(['lineage', 'trace'])
      .where('id', '=', runId)
      .executeTakeFirst();
    if (run) this.#identities.set(runId, { lineage: unpack(run.lineage), trace: unpack(run.trace) });
    return this.#identities.get(runId) ?? { lineage: [], trace: undefined };
  }

  /** Marks the blob store as this database's, if it is nobody's yet. Returns whether it is this database's. */
  async ownsBlobs(): Promise<boolean> {
    const owner = await this.blobs.objects.read(OWNER_KEY);
    if (!owner) await this.blobs.objects.put(OWNER_KEY, Buffer.from(this.id));
    return !owner || owner.toString() === this.id;
  }

  /** Whether no other process can be using this database. */
  get isExclusive(): boolean {
    return this.#engine.name === 'sqlite';
  }

  /** Takes what has been deleted out of the database's files. */
  purge(): Promise<void> {
    return this.#engine.purge();
  }

  async ping(): Promise<void> {
    await sql`select 1`.execute(this.db);
  }

  close(): Promise<void> {
    return this.#engine.close();
  }
}
