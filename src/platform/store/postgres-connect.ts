// The first connections to PostgreSQL, which find the settings that all later ones use.
import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConnectionOptions } from 'node:tls';
import pg from 'pg';
import { z } from 'zod';
import { check, describeFields } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';

const COMMON = { keepAlive: true, connectionTimeoutMillis: 30_000 };
const NOTIFICATION_LOOKS = 20;
const NOTIFICATION_LOOK_MS = 100;

/** Throws, with the cause and the fix, if `url` leads to no database that Perdure can work with. */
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
  // When both ways were tried, the server's lack of TLS is not the real cause.
  const causes = failures.filter((error) => failures.length === 1 || !lacksTls(error));
  const advice = causes.map(adviceForTls).find(Boolean);
  throw new Error([...new Set(causes.map(messageOf))].join('; ') + (advice ? `. ${advice}` : ''));
}

/** Such a failure says nothing about TLS, so it must not make a process settle for going without. */
function isDown(error: unknown): boolean {
  if (error instanceof pg.DatabaseError) return /^(57P|53)/.test(error.code ?? '');
  return /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN)|timeout expired/.test(
    (error as NodeJS.ErrnoException).code ?? messageOf(error),
  );
}

async function connect(settings: pg.ClientConfig): Promise<pg.Client> {
  // Without a listener, a dropped connection would end the process. Its query fails by itself.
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

// We read `sslmode` as libpq and psql do. The driver alone takes every mode but `disable` for `verify-full`.
const TlsParameters = z.object({
  sslmode: z.enum(['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']),
  sslrootcert: z.string().optional(),
  sslcert: z.string().optional(),
  sslkey: z.string().optional(),
  sslnegotiation: z.enum(['postgres', 'direct']).optional(),
});
type TlsParameters = z.infer<typeof TlsParameters>;

/** The driver's own values, which hosting providers' instructions for Node.js use in `sslmode` and `ssl`. */
const DRIVER_MODES = new Map([
  ['no-verify', 'require'],
  ['true', 'verify-full'],
  ['1', 'verify-full'],
  ['false', 'disable'],
  ['0', 'disable'],
]);

/** The ways of connecting that `url` allows, in the order in which to try them. */
function waysToConnect(url: string, env: NodeJS.ProcessEnv): pg.ClientConfig[] {
  const [, base = '', query = ''] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
  // The driver would let these override the settings below.
  const others = query
    .split('&')
    .filter((pair) => !/^(ssl(mode|rootcert|cert|key|negotiation)?=|$)/.test(pair));
  const connectionString = others.length > 0 ? `${base}?${others.join('&')}` : base;
  const parameters = readParameters(new URLSearchParams(query), env);
  const { sslmode, sslnegotiation } = parameters;

  const plain: pg.ClientConfig = { connectionString, ssl: false, sslnegotiation: 'postgres' };
  const isUnixSocket = new pg.Client(plain).host.startsWith('/');
  if (sslmode === 'disable' || isUnixSocket) return [plain];
  const encrypted = { connectionString, ssl: tlsOptionsOf(parameters, env), sslnegotiation };
  if (sslmode === 'allow') return [plain, encrypted];
  return sslmode === 'prefer' ? [encrypted, plain] : [encrypted];
}

function readParameters(query: URLSearchParams, env: NodeJS.ProcessEnv): TlsParameters {
  const given = (name: string) => query.get(name) || env[`PG${name.toUpperCase()}`] || undefined;
  const sslrootcert = given('sslrootcert');
  const sslnegotiation = given('sslnegotiation');
  const byDefault = sslrootcert === 'system' || sslnegotiation === 'direct' ? 'verify-full' : 'prefer';
  const mode = query.get('sslmode') || query.get('ssl') || env.PGSSLMODE || byDefault;
  const checked = check(TlsParameters, {
    sslmode: DRIVER_MODES.get(mode) ?? mode,
    sslrootcert,
    sslcert: given('sslcert'),
    sslkey: given('sslkey'),
    sslnegotiation,
  });
  if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
  if (sslrootcert === 'system' && checked.value.sslmode !== 'verify-full')
    throw new Error(
      'sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate',
    );
  return checked.value;
}

function tlsOptionsOf(parameters: TlsParameters, env: NodeJS.ProcessEnv): ConnectionOptions {
  const read = (name: 'sslrootcert' | 'sslcert' | 'sslkey', usualFile: string) => {
    const usual = env.HOME && join(env.HOME, '.postgresql', usualFile);
    const path = parameters[name] ?? (usual && existsSync(usual) ? usual : undefined);
    try {
      return path === undefined ? undefined : readFileSync(path);
    } catch (cause) {
      throw new Error(`${name} cannot be read: ${messageOf(cause)}`, { cause });
    }
  };
  const { sslmode, sslrootcert } = parameters;
  const ca = sslrootcert === 'system' ? undefined : read('sslrootcert', 'root.crt');
  const files = { ca, cert: read('sslcert', 'postgresql.crt'), key: read('sslkey', 'postgresql.key') };
  // Without a root certificate the public authorities are trusted, and their word is worthless without the name.
  if (sslmode === 'verify-full' || (sslmode === 'verify-ca' && !ca))
    return { ...files, rejectUnauthorized: true };
  return { ...files, rejectUnauthorized: ca !== undefined, checkServerIdentity: () => undefined };
}

const lacksTls = (error: unknown) => messageOf(error).includes('does not support SSL');

/** What to change in the URL, if the failure is one of TLS. */
function adviceForTls(error: unknown): string | undefined {
  const code = String((error as NodeJS.ErrnoException).code);
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID')
    return 'Use a host name that the certificate has, or sslmode=verify-ca with sslrootcert, which does not check the name.';
  if (/SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY)/.test(code))
    return 'Name the certificate of its authority in sslrootcert=PATH. With no root certificate, sslmode=require encrypts without checking the server.';
  if (lacksTls(error)) return 'Turn TLS on at the server, or use sslmode=prefer.';
  return undefined;
}
