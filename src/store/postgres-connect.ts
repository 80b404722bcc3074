// The first connections to PostgreSQL, which find the settings that all later ones use.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { messageOf } from '../domain/text.js';
import { cureForTls, lacksTls, waysToConnect } from './postgres-tls.js';

const COMMON = { keepAlive: true, connectionTimeoutMillis: 30_000 };
const NOTIFICATION_LOOKS = 20;
const NOTIFICATION_LOOK_MS = 100;

/** Throws, with the cause and the cure, if `url` leads to no database that Perdure can work with. */
export async function findConnectionSettings(url: string, env: NodeJS.ProcessEnv): Promise<pg.ClientConfig> {
  const failures: unknown[] = [];
  for (const way of waysToConnect(url, env)) {
    const settings = { ...COMMON, ...way };
    let client: pg.Client;
    try {
      client = await connect(settings);
    } catch (error) {
      failures.push(error);
      if (isDown(error)) break;
      continue;
    }
    await requireNotifications(client, settings).finally(() => client.end());
    return settings;
  }
  // Where there are two ways, a server without TLS is not what went wrong.
  const causes = failures.filter((error) => failures.length === 1 || !lacksTls(error));
  const cure = causes.map(cureForTls).find(Boolean);
  throw new Error([...new Set(causes.map(messageOf))].join('; ') + (cure ? `. ${cure}` : ''));
}

/** Such a failure says nothing about TLS, so it must not make a process settle for going without. */
function isDown(error: unknown): boolean {
  if (error instanceof pg.DatabaseError) return /^(57P|53)/.test(error.code ?? '');
  return /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN)|timeout expired/.test(
    (error as NodeJS.ErrnoException).code ?? messageOf(error),
  );
}

async function connect(settings: pg.ClientConfig): Promise<pg.Client> {
  // Unheard, the error of a connection that drops would end the process. Its query fails by itself.
  const client = new pg.Client(settings).on('error', () => undefined);
  await client.connect().catch((error: unknown) => {
    void client.end();
    throw error;
  });
  return client;
}

/** A pooler in transaction mode accepts LISTEN and then drops the notifications, so only a trial shows it. */
async function requireNotifications(listener: pg.Client, settings: pg.ClientConfig): Promise<void> {
  const channel = `perdure_${randomUUID().replaceAll('-', '')}`;
  const heard: string[] = [];
  listener.on('notification', (notification) => heard.push(notification.channel));
  await listener.query(`listen ${channel}`);
  const notifier = await connect(settings);
  await notifier.query(`notify ${channel}`).finally(() => notifier.end());
  for (let look = 0; look < NOTIFICATION_LOOKS; look++) {
    // A server sends the notifications that it holds before it finishes answering.
    await listener.query('select 1');
    if (heard.includes(channel)) return;
    await sleep(NOTIFICATION_LOOK_MS);
  }
  throw new Error(
    'LISTEN gets no notifications, as happens behind a pooler in transaction or statement mode. Streams would ' +
      'stall and cancels would come late. Use session mode (in PgBouncer, pool_mode = session), or connect directly.',
  );
}
