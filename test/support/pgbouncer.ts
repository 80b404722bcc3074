import { once } from 'node:events';
import { chmodSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import which from 'which';
import { freePort } from '../../src/platform/net/ports.js';
import { spawnTied } from '../../src/platform/programs/tied.js';
import type { Defer } from './scratch.js';
import { until } from './until.js';

/** Debian puts it in a folder that is only on root's PATH. */
export const PGBOUNCER = which.sync('pgbouncer', { path: `${process.env.PATH}:/usr/sbin`, nothrow: true });

/** A real PgBouncer in front of a database, with its files in `dir`. Returns the URL that leads through it. */
export async function startPgBouncer(
  defer: Defer,
  dir: string,
  databaseUrl: string,
  settings: Record<string, string>,
): Promise<string> {
  const [url, port] = [new URL(databaseUrl), await freePort()];
  const password = url.password && `password=${decodeURIComponent(url.password)}`;
  const all = {
    listen_addr: '127.0.0.1',
    listen_port: port,
    unix_socket_dir: '',
    auth_type: 'any',
    ...settings,
  };
  const file = join(dir, `${port}.ini`);
  writeFileSync(
    file,
    [
      '[databases]',
      `* = host=${url.hostname} port=${url.port || 5432} user=${url.username} ${password}`,
      '[pgbouncer]',
      ...Object.entries(all).map(([key, value]) => `${key} = ${value}`),
    ].join('\n'),
  );
  // It refuses to run as root, and the user that it becomes must be able to read its files.
  const asUser = process.getuid?.() === 0 ? ['--user', 'nobody'] : [];
  if (asUser.length > 0) for (const name of ['.', ...readdirSync(dir)]) chmodSync(join(dir, name), 0o755);

  const server = spawnTied(PGBOUNCER!, [...asUser, file], { env: {} });
  const exited = once(server, 'exit');
  defer(() => (server.kill('SIGKILL'), exited));
  let log = '';
  server.stderr.on('data', (data) => (log += data));
  await until('PgBouncer to start', () => {
    if (server.exitCode !== null) throw new Error(`PgBouncer exited:\n${log}`);
    return log.includes('process up');
  });
  return Object.assign(url, { host: `127.0.0.1:${port}` }).href;
}
