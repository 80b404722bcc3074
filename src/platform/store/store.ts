import { join, resolve } from 'node:path';
import { type CompiledQuery, sql } from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Emitted, EventData, EventType } from '../../domain/event.js';
import { Refusal } from '../../domain/refusal.js';
import type { Trace } from '../../domain/run.js';
import type { Log } from '../service/log.js';
import { requireInstalled } from '../service/optional-packages.js';
import { Blobs } from './blobs.js';
import type { DatabaseEngine, SearchEngine } from './engine.js';
import { migrate } from './migrate.js';
import { FolderObjects, type Objects } from './objects/objects.js';
import { openPostgres } from './postgres.js';
import { openSqlite } from './sqlite.js';
import { Statement, expectReads, insertRow, updateRows } from './statements.js';
import { type Db, type OutboxMessage, type RunRow, pack, unpack } from './tables.js';
import { Wakeups, changesOf, haltOf, newsOf, statusOf } from './wakeups.js';

export type DatabaseLocation = { postgresUrl: string } | { sqliteFile: string };

/** What never changes about a run. */
export interface RunIdentity {
  tenant: string;
  threadId: string;
  /** The runs above it, from the root down. */
  lineage: string[];
  trace: Trace | undefined;
}

/** The key under which the blob store holds the id of the database that it belongs to. */
export const OWNER_KEY = 'owner';
/** How long the sweep leaves a new outbox row to the process that wrote it. */
const OUTBOX_GRACE_MS = 2000;
/** Keeps a statement under both databases' limits on parameters. */
const ROWS_PER_INSERT = 500;
/** Any more runs' messages of one transaction are paced. */
const MAX_SENT_AT_ONCE = 25;
/** How long hints are gathered before other processes are told of them. */
const HINT_GAP_MS = 100;
/** The `due_at` of an outbox row that is sent only as fast as the workers take such rows up. */
export const PACED = 0;

const runWithId = (db: Db, id: string) => db.selectFrom('runs').selectAll().where('id', '=', id);
const READ_RUN = new Statement(runWithId);
const LOCK_RUN = new Statement((db, id: string) => runWithId(db, id).forNoKeyUpdate());
const lockBy = (call: string) =>
  new Statement((db, name: string) => ({
    compile: () => sql`select ${sql.raw(call)}(hashtextextended(${name}, 0))`.compile(db),
  }));
const LOCK_NAME = lockBy('pg_advisory_xact_lock');
/** What `lockName` sends for a shared lock, for a transaction that expects to take one. */
export const SHARE_NAME = lockBy('pg_advisory_xact_lock_shared');

/** The reads that a transaction is likely to make as soon as it has locked a run. */
export type FirstReads = (db: Db, run: RunIdentity) => CompiledQuery[];

export function openEngine(location: DatabaseLocation, wakeups: Wakeups, log: Log): Promise<DatabaseEngine> {
  return 'postgresUrl' in location
    ? openPostgres(location.postgresUrl, wakeups, log)
    : Promise.resolve(openSqlite(location.sqliteFile));
}

/** A listener for the transactions of this process. */
export interface CommitListener {
  /** Called within the transaction, with each run that has new events. */
  beforeCommit?(change: RunChange): Promise<void>;
  /** Called after the commit, with each run that the transaction locked. */
  onCommit?(change: RunChange): void;
  /** Called after the commit, with each run whose workflow should be told something at once. */
  onMail?(runId: string): void;
}

class NeedsOutsideWork extends Error {
  constructor(
    readonly key: string,
    readonly work: () => Promise<unknown>,
  ) {
    super('This transaction starts again after some work outside it.');
  }
}

export class Store {
  /** Use this for reads. SQLite has one connection, so using it inside `transact` would wait for ever. */
  readonly db: Db;
  readonly search: SearchEngine;
  readonly #identities = new LRUCache<string, RunIdentity>({ max: 10_000 });
  readonly #listeners = new Set<CommitListener>();
  readonly #unsentHints = new Set<string>();

  constructor(
    private readonly engine: DatabaseEngine,
    readonly wakeups: Wakeups,
    readonly blobs: Blobs,
    /** Tells this database from any other. */
    readonly id: string,
    readonly signalKey: string,
  ) {
    this.db = engine.db;
    this.search = engine.search;
  }

  static async open(location: DatabaseLocation & { blobs: Objects | string }, log: Log): Promise<Store> {
    const wakeups = new Wakeups();
    const engine = await openEngine(location, wakeups, log);
    try {
      await migrate(engine);
      const row = await engine.db.selectFrom('installation').selectAll().executeTakeFirstOrThrow();
      return new Store(engine, wakeups, new Blobs(location.blobs), row.id, row.signal_key);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /** Adds a listener. Returns the function that removes it. */
  listen(listener: CommitListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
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
    const mailed = new Set<string>();
    // A SQLite transaction has the whole database to itself.
    const needsLocks = this.engine.name === 'postgres';
    const topics = () => [...changes.values()].flatMap((change) => [...change.topics]);

    const result = await this.db.transaction().execute(async (db) => {
      const tx: Transaction = {
        db,
        lockRun: async (runId) => {
          const ids = changes.has(runId) ? [] : [...(await this.identityOf(runId, db)).lineage, runId];
          let parent: RunChange | undefined;
          // The root is locked first, so that no two transactions on one tree can deadlock.
          for (const id of ids) {
            const run = changes.has(id) ? undefined : await (needsLocks ? LOCK_RUN : READ_RUN).first(db, id);
            if (run) changes.set(id, new RunChange(tx, run, this.blobs, parent));
            parent = changes.get(id);
          }
          const change = changes.get(runId);
          if (!change) throw new Refusal('not_found', `There is no run ${runId}.`);
          return change;
        },
        async lockName(name, { isShared = false } = {}) {
          if (needsLocks) await (isShared ? SHARE_NAME : LOCK_NAME).rows(db, name);
        },
        expect: async (runId, reads) => {
          if (!needsLocks) return;
          const identity = await this.identityOf(runId, db);
          await expectReads(db, [
            ...[...identity.lineage, runId].map((id) => LOCK_RUN.with(db, id)),
            ...reads(db, identity),
          ]);
        },
        async post(mail, { isPaced = false } = {}) {
          const rows = mail.map(({ message, ...owner }) => {
            if (!isPaced && mailed.size < MAX_SENT_AT_ONCE) mailed.add(owner.run_id);
            const due_at = mailed.has(owner.run_id) ? Date.now() + OUTBOX_GRACE_MS : PACED;
            return { ...owner, message: pack(message), due_at };
          });
          for (let from = 0; from < rows.length; from += ROWS_PER_INSERT)
            await db
              .insertInto('outbox')
              .values(rows.slice(from, from + ROWS_PER_INSERT))
              .execute();
        },
        outside<Result>(key: string, outsideWork: () => Promise<Result>) {
          if (!doneOutside.has(key)) throw new NeedsOutsideWork(key, outsideWork);
          return doneOutside.get(key) as Result;
        },
      };
      const value = await work(tx);
      for (const change of changes.values())
        if (change.events.length > 0) for (const each of this.#listeners) await each.beforeCommit?.(change);
      for (const change of changes.values()) await change.flush();
      if (!this.isExclusive && topics().length > 0) await this.engine.broadcast(db, topics());
      return value;
    });

    for (const topic of topics()) this.wakeups.wake(topic);
    for (const { run, subjects } of changes.values())
      for (const subject of subjects) this.announce(run.tenant, subject);
    for (const change of changes.values()) for (const each of this.#listeners) each.onCommit?.(change);
    for (const runId of mailed) for (const each of this.#listeners) each.onMail?.(runId);
    return result;
  }

  /**
   * Tells whoever follows the tenant's changes, in any process, that something of this kind has been committed.
   * Changes to runs and requests over HTTP are announced already.
   */
  announce(tenant: string, subject: string): void {
    this.hint(newsOf(tenant, subject));
  }

  /** Wakes a topic here at once, and in other processes soon, unless this one crashes first. */
  hint(topic: string): void {
    this.wakeups.wake(topic);
    if (this.isExclusive) return;
    const send = () => {
      const topics = [...this.#unsentHints];
      this.#unsentHints.clear();
      this.engine.broadcast(this.db, topics).catch(() => undefined);
    };
    if (this.#unsentHints.size === 0) setTimeout(send, HINT_GAP_MS).unref();
    this.#unsentHints.add(topic);
  }

  changeRun<T>(runId: string, work: (change: RunChange) => Promise<T>, reads?: FirstReads): Promise<T> {
    return this.transact(async (tx) => {
      if (reads) await tx.expect(runId, reads);
      return work(await tx.lockRun(runId));
    });
  }

  async identityOf(runId: string, db = this.db): Promise<RunIdentity> {
    const known = this.#identities.get(runId);
    if (known) return known;
    const query = db
      .selectFrom('runs')
      .select(['tenant', 'thread_id', 'lineage', 'trace'])
      .where('id', '=', runId);
    const run = await query.executeTakeFirst();
    if (run)
      this.#identities.set(runId, {
        tenant: run.tenant,
        threadId: run.thread_id,
        lineage: unpack(run.lineage),
        trace: unpack(run.trace),
      });
    return this.#identities.get(runId) ?? { tenant: '', threadId: '', lineage: [], trace: undefined };
  }

  /** Marks the blob store as this database's, if it is nobody's yet. Returns whether it is this database's. */
  async ownsBlobs(): Promise<boolean> {
    const owner = await this.blobs.objects.read(OWNER_KEY);
    if (!owner) await this.blobs.objects.put(OWNER_KEY, Buffer.from(this.id));
    return !owner || owner.toString() === this.id;
  }

  /** Whether no other process can be using this database. */
  get isExclusive(): boolean {
    return this.engine.name === 'sqlite';
  }

  /** Takes what has been deleted out of the database's files. */
  purge(): Promise<void> {
    return this.engine.purge();
  }

  async ping(): Promise<void> {
    await sql`select 1`.execute(this.db);
  }

  close(): Promise<void> {
    return this.engine.close();
  }
}

export function databaseOf(dataDir: string, env: NodeJS.ProcessEnv): DatabaseLocation {
  return env.DATABASE_URL ? { postgresUrl: env.DATABASE_URL } : { sqliteFile: join(dataDir, 'perdure.db') };
}

export async function objectsOf(dataDir: string, env: NodeJS.ProcessEnv): Promise<Objects> {
  if (!env.PERDURE_BLOB_URL)
    return new FolderObjects(resolve(env.PERDURE_BLOB_DIR || join(dataDir, 'blobs')));
  if (env.PERDURE_BLOB_DIR) throw new Error('Set PERDURE_BLOB_URL or PERDURE_BLOB_DIR, and not both.');
  const { PERDURE_S3_ACCESS_KEY_ID: accessKeyId, PERDURE_S3_SECRET_ACCESS_KEY: secretAccessKey } = env;
  if (!accessKeyId !== !secretAccessKey)
    throw new Error('Set both PERDURE_S3_ACCESS_KEY_ID and PERDURE_S3_SECRET_ACCESS_KEY, or neither.');
  requireInstalled('Storage in S3', 'PERDURE_BLOB_URL');
  const { S3Objects } = await import('./objects/s3.js');
  const location = {
    url: env.PERDURE_BLOB_URL,
    endpoint: env.PERDURE_S3_ENDPOINT || undefined,
    region: env.PERDURE_S3_REGION || env.AWS_REGION || undefined,
    credentials: accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey } : undefined,
  };
  // Under the cache, which is emptied at each start.
  return new S3Objects(location, join(dataDir, 'workspaces', 'incoming'));
}

export interface Transaction {
  db: Db;
  /** Every change to a run or its rows starts here, so changes to one tree of runs happen one at a time. */
  lockRun(runId: string): Promise<RunChange>;
  /** Says that the run is about to be locked, and these reads made. On PostgreSQL they then take one round trip. */
  expect(runId: string, reads: FirstReads): Promise<void>;
  /** Holds a lock on something that has no row yet. Shared locks keep out only one that is not. */
  lockName(name: string, options?: { isShared?: boolean }): Promise<void>;
  /**
   * Puts messages for runs' workflows in the outbox. The runs need not be locked. With `isPaced`, none is sent at once,
   * and they wait until the workers have room.
   */
  post(
    mail: { run_id: string; tenant: string; message: OutboxMessage }[],
    options?: { isPaced?: boolean },
  ): Promise<void>;
  /**
   * The result of work that must not hold up the database, such as a check by a user's schema. The first call for a
   * `key` does not return: the transaction is rolled back, the work is done, and the transaction starts again. So
   * call it before anything that a rollback would not undo.
   */
  outside<T>(key: string, work: () => Promise<T>): T;
}

/** One run, locked within a transaction. Its row and its events are written when that ends. */
export class RunChange {
  readonly now = Date.now();
  readonly topics = new Set<string>();
  readonly #run: RunRow;
  #patch: Partial<RunRow> = {};
  readonly events: (Emitted & { id: number })[] = [];
  #flushedEvents = 0;
  /** A decision changes its approval before a worker has taken it, and has no event until then. */
  #hasStoredDecision = false;
  readonly db: Db;

  constructor(
    /** The transaction, for whatever else must change with this run. */
    readonly tx: Transaction,
    run: RunRow,
    readonly blobs: Blobs,
    /** The parent's change, if this run is a sub-agent. All the runs above it are locked with it. */
    readonly parent: RunChange | undefined,
  ) {
    this.db = tx.db;
    this.#run = run;
  }

  /** This run and each above it, up to the root. */
  get chain(): RunChange[] {
    return [this, ...(this.parent?.chain ?? [])];
  }

  get root(): RunChange {
    return this.parent?.root ?? this;
  }

  lockName(name: string): Promise<void> {
    return this.tx.lockName(name);
  }

  /** The kinds of thing that have changed, for `Store.announce`. Streamed text alone changes none. */
  get subjects(): string[] {
    const types = this.events.map(({ type }) => type);
    if (this.topics.size === 0 || (types.length > 0 && types.every((type) => type.endsWith('.delta'))))
      return [];
    return this.#hasStoredDecision || types.some((type) => type.startsWith('approval.'))
      ? ['runs', 'approvals']
      : ['runs'];
  }

  get run(): Readonly<RunRow> {
    return this.#run;
  }

  /** The columns that tie a row to this run. */
  get owner(): { run_id: string; tenant: string } {
    return { run_id: this.#run.id, tenant: this.#run.tenant };
  }

  update(patch: Partial<RunRow>): void {
    Object.assign(this.#run, patch);
    Object.assign(this.#patch, patch, { updated_at: this.now });
    this.topics.add(changesOf(this.#run.id));
    if (patch.status) this.topics.add(statusOf(this.#run.id));
  }

  emit<Type extends EventType>(type: Type, data: EventData[Type]): void {
    const id = this.#run.last_event_id + 1;
    this.update({ last_event_id: id });
    this.events.push({ id, type, data } as Emitted & { id: number });
  }

  /** Emits on this run and on each above it, for events such as an approval that the root's watchers must see. */
  emitUpwards<Type extends EventType>(type: Type, data: EventData[Type]): void {
    for (const each of this.chain) each.emit(type, data);
  }

  /** Tells the run's attempts, in any process, to check whether they should go on. */
  halt(): void {
    this.topics.add(haltOf(this.#run.id));
  }

  async tellWorkflow(message: OutboxMessage): Promise<void> {
    await this.tx.post([{ ...this.owner, message }]);
    this.#hasStoredDecision ||= message.kind === 'decision';
    this.update({});
  }

  /** Tells a parked run or call to read the store again. A wake-up that is doubled or needless does no harm. */
  wakeWorkflow(step?: number): Promise<void> {
    return this.tellWorkflow({ kind: 'wake', step });
  }

  /** Writes the pending changes. Call it before a query that must see this run's row as it is now. */
  async flush(): Promise<void> {
    const rows = this.events.slice(this.#flushedEvents).map((event) => ({
      ...this.owner,
      ...event,
      at: this.now,
      data: pack<object>(event.data),
    }));
    this.#flushedEvents = this.events.length;
    for (const row of rows) await insertRow(this.db, 'events', row);
    if (Object.keys(this.#patch).length > 0) {
      await updateRows(this.db, 'runs', { id: this.#run.id }, this.#patch);
      this.#patch = {};
    }
  }
}
