import { randomUUID } from 'node:crypto';
import { Kysely, PostgresDialect, type PostgresPool, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import type { Logger } from 'pino';
import { messageOf } from '../domain/text.js';
import type { Engine } from './engine.js';
import { findConnectionSettings } from './postgres-connect.js';
import { postgresSearch } from './postgres-search.js';
import type { Tables } from './tables.js';
import type { Wakeups } from './wakeups.js';
import { StorageFault } from './faults.js';

const CHANNEL = 'perdure';
const RECONNECT_MS = 1000;
/**
 * A process that freezes within a transaction would otherwise keep its runs locked for hours. They are set
 * once a connection is open, since PgBouncer refuses them as start-up parameters.
 */
const SET_STALL_LIMITS = `set idle_in_transaction_session_timeout = '15s'; set lock_timeout = '30s'`;

export async function openPostgres(url: string, wakeups: Wakeups, log: Logger): Promise<Engine> {
  // Our bigints are times, counts and nano-dollars, all far below 2^53.
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const settings = { ...(await findConnectionSettings(url, process.env).catch(cannotConnect)), types };

  const sender = randomUUID();
  const stopListening = await listen(settings, log, {
    connected: () => wakeups.wakeAll(),
    notified: (payload) => {
      const [from, topic] = payload.split(' ');
      if (from !== sender && topic) wakeups.wake(topic);
    },
  }).catch(cannotConnect);

  const pool = new pg.Pool({
    ...settings,
    max: 16,
    // eslint-disable-next-line @typescript-eslint/no-misused-promises -- The pool awaits it, though its types do not say so.
    async onConnect(client) {
      // Unheard, the error of a connection that drops would end the process. Its query fails by itself.
      client.on('error', () => undefined);
      await client.query(SET_STALL_LIMITS);
    },
  });
  pool.on('error', (error) => log.warn({ err: error }, 'lost an idle database connection'));

  const db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool: markingOutages(pool) }) });
  return {
    name: 'postgres',
    db,
    search: postgresSearch(db),
    async broadcast(tx, topics) {
      const payloads = topics.map((topic) => `${sender} ${topic}`);
      await sql`select pg_notify(${CHANNEL}, payload) from unnest(${payloads}::text[]) as payload`.execute(
        tx,
      );
    },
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

/** A lost connection, a server that is stopping, starting or full, and a wait that timed out. */
const OUTAGE_CODES = /^(08|57P|53300|25P03|55P03)/;

/** So that whoever meets an outage can tell it from a fault of their own, as a tool's call must. */
function markingOutages(pool: pg.Pool): PostgresPool {
  const mark = (error: unknown): never => {
    if (error instanceof pg.DatabaseError && !OUTAGE_CODES.test(error.code ?? '')) throw error;
    throw new StorageFault('storage_unavailable', `The database cannot be reached: ${messageOf(error)}`, {
      cause: error,
    });
  };
  return {
    async connect() {
      const client = await pool.connect().catch(mark);
      const query = (text: string, values: unknown[]) => client.query(text, values).catch(mark);
      return { query, release: () => client.release() } as unknown as PostgresPoolClient;
    },
    end: () => pool.end(),
  };
}

interface Listener {
  /** Also called after a reconnection, when notifications may have been missed. */
  connected(): void;
  notified(payload: string): void;
}

async function listen(
  settings: pg.ClientConfig,
  log: Logger,
  listener: Listener,
): Promise<() => Promise<void>> {
  let client: pg.Client;
  let timer: NodeJS.Timeout | undefined;
  let isStopped = false;

  const reconnectSoon = () => {
    clearTimeout(timer);
    if (!isStopped) timer = setTimeout(() => void connect().catch(reconnectSoon), RECONNECT_MS);
  };
  const connect = async () => {
    client = new pg.Client(settings);
    client.on('error', (error) =>
      log.warn({ err: error }, 'lost the database’s notifications; reconnecting'),
    );
    client.on('notification', ({ payload }) => listener.notified(payload ?? ''));
    await client.connect();
    await client.query(`listen ${CHANNEL}`);
    client.once('end', reconnectSoon);
    listener.connected();
  };

  await connect();
  return async () => {
    isStopped = true;
    clearTimeout(timer);
    await client.end();
  };
}
