import { randomUUID } from 'node:crypto';
import { Kysely, PostgresAdapter, PostgresIntrospector, PostgresQueryCompiler, sql } from 'kysely';
import pg from 'pg';
import { backoffMs } from '../../domain/backoff.js';
import { messageOf } from '../../domain/text.js';
import type { Log } from '../service/log.js';
import type { DatabaseEngine, SearchEngine } from './engine.js';
import { findConnectionSettings } from './postgres-connect.js';
import { PipeliningDriver } from './postgres-driver.js';
import { Statement } from './statements.js';
import type { Db, Tables } from './tables.js';
import type { Wakeups } from './wakeups.js';

const CHANNEL = 'perdure';
/**
 * A process that freezes within a transaction would otherwise keep its runs locked for hours. They are set
 * once a connection is open, since PgBouncer refuses them as start-up parameters.
 */
const SET_STALL_LIMITS = `set idle_in_transaction_session_timeout = '15s'; set lock_timeout = '30s'`;

const NOTIFY = new Statement((db, payloads: string[]) => ({
  compile: () =>
    sql`select pg_notify(${CHANNEL}, payload) from unnest(${payloads}::text[]) as payload`.compile(db),
}));

export async function openPostgres(url: string, wakeups: Wakeups, log: Log): Promise<DatabaseEngine> {
  // Our bigints are times, counts and nano-dollars, all far below 2^53.
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const settings = { ...(await findConnectionSettings(url, process.env).catch(cannotConnect)), types };

  const sender = randomUUID();
  const stopListening = await listen(settings, sender, wakeups, log).catch(cannotConnect);

  const pool = new pg.Pool({
    ...settings,
    max: 16,
    pipeline: true,
    // eslint-disable-next-line @typescript-eslint/no-misused-promises -- The pool awaits it, though its types do not say so.
    async onConnect(client) {
      // Without a listener, a dropped connection would end the process. Its query fails by itself.
      client.on('error', () => undefined);
      await client.query(SET_STALL_LIMITS);
    },
  });
  pool.on('error', (error) => log.warn({ err: error }, 'lost an idle database connection'));

  const db = new Kysely<Tables>({
    dialect: {
      createDriver: () => new PipeliningDriver(pool),
      createAdapter: () => new PostgresAdapter(),
      createQueryCompiler: () => new PostgresQueryCompiler(),
      createIntrospector: (of) => new PostgresIntrospector(of),
    },
  });
  return {
    name: 'postgres',
    db,
    search: postgresSearch(db),
    broadcast: (tx, topics) =>
      NOTIFY.send(
        tx,
        topics.map((topic) => `${sender} ${topic}`),
      ),
    // Only the server's own vacuum frees deleted rows, and its log and archives are the operator's.
    purge: () => Promise.resolve(),
    async close() {
      await Promise.all([stopListening(), db.destroy()]);
    },
  };
}

function cannotConnect(error: unknown): never {
  throw new Error(`DATABASE_URL: cannot connect to PostgreSQL: ${messageOf(error)}`, { cause: error });
}

/** Wakes the topics that processes other than `self` broadcast. Returns the function that stops listening. */
async function listen(settings: pg.ClientConfig, self: string, wakeups: Wakeups, log: Log) {
  let client: pg.Client;
  let timer: NodeJS.Timeout | undefined;
  let isStopped = false;

  const reconnectSoon = () => {
    clearTimeout(timer);
    const waitMs = backoffMs(1, { firstMs: 1000 });
    if (!isStopped) timer = setTimeout(() => void connect().catch(reconnectSoon), waitMs);
  };
  const connect = async () => {
    client = new pg.Client(settings);
    client.on('error', (err) => log.warn({ err }, 'lost the database’s notifications; reconnecting'));
    client.on('notification', ({ payload = '' }) => {
      const [sender, topic] = payload.split(' ');
      if (sender !== self && topic) wakeups.wake(topic);
    });
    await client.connect();
    await client.query(`listen ${CHANNEL}`);
    client.once('end', reconnectSoon);
    // Notifications may have been missed while there was no connection.
    wakeups.wakeAll();
  };

  await connect();
  return async () => {
    isStopped = true;
    clearTimeout(timer);
    await client.end();
  };
}

function postgresSearch(db: Db): SearchEngine {
  const byIndex = <T>(work: (tx: Db) => Promise<T>) =>
    db.transaction().execute(async (tx) => {
      // Seeing a limit, the planner bets on early matches, and reads the whole table for a rare word.
      await sql`set local enable_seqscan = off; set local jit = off`.execute(tx);
      return work(tx);
    });
  return {
    matchRuns: (terms, limit) =>
      byIndex(async (tx) => {
        const { rows } = await sql<{ found: string[] }>`
          select to_json(array(
            select run_id from run_words
            where (string_to_array(trim(terms), ' ') collate "C") @> ${terms}::text[] limit ${limit})) as found`.execute(
          tx,
        );
        return rows.flatMap(({ found }) => found);
      }),
    matchAll: (groups, limit) =>
      byIndex(async (tx) => {
        const queries = groups.map((terms) => terms.map((term) => `'${term}'`).join(' & '));
        const { rows } = await sql<{ found: number[] }>`
          select to_json(array(
            select seq from memory_entries where lexemes @@ asked.query::tsquery limit ${limit})) as found
          from unnest(${queries}::text[]) with ordinality as asked (query, place) order by place`.execute(tx);
        return rows.map(({ found }) => found);
      }),
    async enableVectors() {
      try {
        await db.transaction().execute(async (tx) => {
          // "If not exists" does not hold against another worker that is starting too.
          await sql`select pg_advisory_xact_lock(hashtextextended('pgvector', 0))`.execute(tx);
          await sql`create extension if not exists vector`.execute(tx);
          await sql`select '[1]'::vector`.execute(tx);
        });
      } catch (cause) {
        const advice =
          'Install it on the server, and run CREATE EXTENSION vector in this database as a superuser.';
        throw new Error(`pgvector is not available (${messageOf(cause)}). ${advice}`, { cause });
      }
    },
    // PostgreSQL refuses a number that is too small for `real`.
    packVector: (vector) => vector.map(Math.fround),
    distanceTo: (vector) => sql`embedding::vector <=> ${JSON.stringify(vector)}::vector`,
  };
}
