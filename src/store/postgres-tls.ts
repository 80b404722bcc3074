// `sslmode` as libpq, and so psql, reads it. The driver alone takes every mode but `disable` for `verify-full`.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ConnectionOptions } from 'node:tls';
import pg from 'pg';
import { z } from 'zod';
import { check, describeFields } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';

const TlsParameters = z.object({
  sslmode: z.enum(['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']),
  sslrootcert: z.string().optional(),
  sslcert: z.string().optional(),
  sslkey: z.string().optional(),
  sslnegotiation: z.enum(['postgres', 'direct']).optional(),
});
type TlsParameters = z.infer<typeof TlsParameters>;

/** The driver's own words, which hosts' instructions for Node.js use in `sslmode` and in `ssl`. */
const DRIVER_MODES = new Map([
  ['no-verify', 'require'],
  ['true', 'verify-full'],
  ['1', 'verify-full'],
  ['false', 'disable'],
  ['0', 'disable'],
]);

/** The ways of connecting that `url` allows, in the order in which to try them. */
export function waysToConnect(url: string, env: NodeJS.ProcessEnv): pg.ClientConfig[] {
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
  const [sslrootcert, sslnegotiation] = [given('sslrootcert'), given('sslnegotiation')];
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

export const lacksTls = (error: unknown) => messageOf(error).includes('does not support SSL');

/** What to change in the URL, if the failure is one of TLS. */
export function cureForTls(error: unknown): string | undefined {
  const code = String((error as NodeJS.ErrnoException).code);
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID')
    return 'Use a host name that the certificate has, or sslmode=verify-ca with sslrootcert, which does not check the name.';
  if (/SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY)/.test(code))
    return 'Name the certificate of its authority in sslrootcert=PATH. With no root certificate, sslmode=require encrypts without checking the server.';
  if (lacksTls(error)) return 'Turn TLS on at the server, or use sslmode=prefer.';
  return undefined;
}
