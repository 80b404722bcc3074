// Sends a transaction's statements to PostgreSQL in as few round trips as they allow, and has each planned only once.
import { isDeepStrictEqual } from 'node:util';
import { CompiledQuery, type DatabaseConnection, type Driver, type QueryResult } from 'kysely';
import { LRUCache } from 'lru-cache';
import pg from 'pg';
import { messageOf } from '../../domain/text.js';
import { StorageFault } from './faults.js';
import type { Timed } from './statements.js';

/** A lost connection, a server that is stopping, starting or full, and a wait that timed out. */
const OUTAGE_CODES = /^(08|57P|53300|25P03|55P03)/;
/** A server keeps each prepared statement for as long as its connection, so only the frequent ones are prepared. */
const [USES_BEFORE_PREPARING, MAX_PREPARED] = [5, 300];

/** Another process has added a column to a table that a prepared statement reads whole. */
const isStalePlan = (error: unknown) =>
  error instanceof pg.DatabaseError && error.code === '0A000' && error.routine === 'RevalidateCachedQuery';

/** Turns an outage into a `StorageFault`, so that callers such as a tool step can tell it from their own errors. */
function markOutage(cause: unknown): never {
  if (cause instanceof pg.DatabaseError && !OUTAGE_CODES.test(cause.code ?? '') && !isStalePlan(cause))
    throw cause;
  throw new StorageFault('storage_unavailable', `The database cannot be reached: ${messageOf(cause)}`, {
    cause,
  });
}

/** The names under which statements are prepared. */
class Names {
  readonly #uses = new LRUCache<string, number>({
    max: 1000,
    maxSize: 1_000_000,
    sizeCalculation: (_, sql) => sql.length,
  });
  readonly #names = new Map<string, string>();
  #generation = 0;

  of(sql: string): string | undefined {
    const name = this.#names.get(sql);
    if (name || this.#names.size >= MAX_PREPARED) return name;
    const uses = (this.#uses.get(sql) ?? 0) + 1;
    this.#uses.set(sql, uses);
    if (uses >= USES_BEFORE_PREPARING) this.#names.set(sql, `s${this.#generation}_${this.#names.size}`);
    return undefined;
  }

  /** Has every connection prepare its statements anew. */
  forget(): void {
    this.#names.clear();
    this.#generation++;
  }
}

class Connection implements DatabaseConnection {
  #isInTransaction = false;
  #isBroken = false;
  /** Whether statements are being held back, so that they leave in one packet. */
  #isCorked = false;
  /** The statements that nobody has waited for yet. */
  #unawaited: Promise<unknown>[] = [];
  #expected: { query: CompiledQuery; reply: Promise<pg.QueryResult> }[] = [];
  /** Until the server has said that the transaction has begun, no write is sent. */
  #isBeginning = false;

  constructor(
    private readonly client: pg.PoolClient,
    private readonly names: Names,
  ) {}

  async executeQuery<Row>(query: Timed): Promise<QueryResult<Row>> {
    const timing = this.#isInTransaction ? query.timing : undefined;
    if (timing === 'expected') {
      this.#expected.push({ query, reply: this.#send(query) });
      return { rows: [] };
    }
    const expected = this.#takeExpected(query);
    if (!expected && this.#isBeginning && query.query.kind !== 'SelectQueryNode') await this.#awaitAll();
    const reply = expected ?? this.#send(query);
    if (timing === 'unawaited') return { rows: [] };
    await this.#awaitAll();
    const { command, rowCount, rows } = await reply;
    const isWrite = ['INSERT', 'UPDATE', 'DELETE', 'MERGE'].includes(command);
    return { rows: rows as Row[], numAffectedRows: isWrite ? BigInt(rowCount ?? 0) : undefined };
  }

  /** Any other statement may write or wait for a lock, after which an answer that was read before it could be wrong. */
  #takeExpected({ sql, parameters }: CompiledQuery): Promise<pg.QueryResult> | undefined {
    const at = this.#expected.findIndex(
      ({ query }) => query.sql === sql && isDeepStrictEqual(query.parameters, parameters),
    );
    if (at >= 0) return this.#expected.splice(at, 1)[0]?.reply;
    this.#expected = [];
    return undefined;
  }

  #send({ sql: text, parameters }: CompiledQuery): Promise<pg.QueryResult> {
    if (!this.#isCorked) this.client.connection.stream.cork();
    this.#isCorked = true;
    // The rest are mostly lists, whose best plan depends on their filters' values.
    const name = this.#isInTransaction && parameters.length > 0 ? this.names.of(text) : undefined;
    const reply = this.client.query({ name, text, values: [...parameters] });
    // It is awaited later, and must not count as unhandled meanwhile.
    reply.catch(() => undefined);
    this.#unawaited.push(reply);
    return reply;
  }

  /** Replies come in order, so the error that this throws is the first, and not that of the aborted transaction. */
  async #awaitAll(): Promise<void> {
    if (this.#isCorked) this.client.connection.stream.uncork();
    this.#isCorked = false;
    try {
      await Promise.all(this.#unawaited.splice(0));
      this.#isBeginning = false;
    } catch (error) {
      this.#expected = [];
      if (isStalePlan(error)) this.names.forget();
      markOutage(error);
    }
  }

  begin(): void {
    void this.#send(CompiledQuery.raw('begin'));
    this.#isInTransaction = this.#isBeginning = true;
  }

  async commit(): Promise<void> {
    this.#leave();
    const reply = this.#send(CompiledQuery.raw('commit'));
    await this.#awaitAll();
    if ((await reply).command !== 'COMMIT')
      throw new Error('The transaction had failed, and was rolled back.');
  }

  async rollBack(): Promise<void> {
    this.#leave();
    // Whatever they ran into, the transaction is over.
    this.#unawaited = [];
    void this.#send(CompiledQuery.raw('rollback'));
    await this.#awaitAll().catch((error: unknown) => {
      this.#isBroken = true;
      throw error;
    });
  }

  #leave(): void {
    this.#isInTransaction = false;
    this.#expected = [];
  }

  release(): void {
    this.client.release(this.#isBroken);
  }

  streamQuery(): never {
    throw new Error('The store does not stream rows.');
  }
}

/** The pool's clients must be in pipeline mode. */
export class PipeliningDriver implements Driver {
  readonly #names = new Names();

  constructor(private readonly pool: pg.Pool) {}

  init = () => Promise.resolve();
  destroy = () => this.pool.end();

  async acquireConnection(): Promise<Connection> {
    return new Connection(await this.pool.connect().catch(markOutage), this.#names);
  }

  beginTransaction = (connection: Connection) => Promise.resolve(connection.begin());
  commitTransaction = (connection: Connection) => connection.commit();
  rollbackTransaction = (connection: Connection) => connection.rollBack();
  releaseConnection = (connection: Connection) => Promise.resolve(connection.release());
}
