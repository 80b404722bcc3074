import type { Emitted, EventData, EventType } from '../domain/event.js';
import { pack } from './stored.js';
import type { Db, OutboxMessage, RunRow } from './tables.js';
import { changesOf, haltOf, statusOf } from './wakeups.js';
import type { Blobs } from './blobs.js';

/** How long the sweep leaves a new outbox row to the process that wrote it. */
const OUTBOX_GRACE_MS = 2000;
/** Keeps a statement under both databases' limits on parameters. */
const EVENTS_PER_INSERT = 500;

export interface Transaction {
  db: Db;
  /** Every change to a run or its rows starts here, so changes to one tree of runs happen one at a time. */
  lockRun(runId: string): Promise<RunChange>;
  /** Holds a lock on something that has no row yet. */
  lockName(name: string): Promise<void>;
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
  /** Whether an outbox row was written. */
  hasMail = false;
  readonly #run: RunRow;
  #patch: Partial<RunRow> = {};
  readonly events: (Emitted & { id: number })[] = [];
  #flushedEvents = 0;

  readonly db: Db;

  constructor(
    /** For whatever else must change with this run. */
    readonly tx: Transaction,
    run: RunRow,
    readonly blobs: Blobs,
    /** Of a sub-agent. All the runs above it are locked with it. */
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

  /** For what whoever watches the root must see, such as an approval. */
  emitUpwards<Type extends EventType>(type: Type, data: EventData[Type]): void {
    for (const each of this.chain) each.emit(type, data);
  }

  /** Has the run's attempts, in any process, look whether they should go on. */
  halt(): void {
    this.topics.add(haltOf(this.#run.id));
  }

  async tellWorkflow(message: OutboxMessage): Promise<void> {
    const row = { ...this.owner, message: pack(message), due_at: this.now + OUTBOX_GRACE_MS };
    await this.db.insertInto('outbox').values(row).execute();
    this.hasMail = true;
    this.update({});
  }

  /** Also call it before a query that must see this run's row as it now is. */
  async flush(): Promise<void> {
    const rows = this.events.slice(this.#flushedEvents).map((event) => ({
      ...this.owner,
      ...event,
      at: this.now,
      data: pack<object>(event.data),
    }));
    this.#flushedEvents = this.events.length;
    for (let from = 0; from < rows.length; from += EVENTS_PER_INSERT) {
      await this.db
        .insertInto('events')
        .values(rows.slice(from, from + EVENTS_PER_INSERT))
        .execute();
    }
    if (Object.keys(this.#patch).length > 0) {
      await this.db.updateTable('runs').set(this.#patch).where('id', '=', this.#run.id).execute();
      this.#patch = {};
    }
  }
}
