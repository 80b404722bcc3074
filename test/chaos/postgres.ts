import { type ChildProcess, execFile } from 'node:child_process';
import { once } from 'node:events';
import { chownSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { freePort } from '../../src/platform/net/ports.js';
import { installFromConda, userCacheDir } from '../../src/platform/programs/install.js';
import { spawnTied } from '../../src/platform/programs/tied.js';
import { type Defer, scratchDir } from '../support/scratch.js';
import { until } from '../support/until.js';

const NOBODY = 65534;
export const IS_ROOT = process.getuid?.() === 0;

/** The folder of its programs. */
export async function findPostgres(): Promise<string> {
  const { env } = process;
  // Under root the server runs as `nobody`, who cannot read root's cache.
  const options = { env, cacheDir: IS_ROOT ? '/var/cache/perdure' : userCacheDir(), progress: console.error };
  return (
    env.PERDURE_TEST_PG_BIN ??
    dirname(await installFromConda({ name: 'postgresql', version: '18', program: 'postgres' }, options))
  );
}

/** A server of its own, since the one that other tests share must not be restarted. */
export async function startPostgres(defer: Defer, bin: string, onLog?: (text: string) => void) {
  const [dir, port] = [scratchDir(defer), await freePort()];
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  // PostgreSQL refuses to run as root.
  if (IS_ROOT) chownSync(dir, NOBODY, NOBODY);
  const options = { cwd: dir, env: { LC_ALL: 'C' }, ...(IS_ROOT && { uid: NOBODY, gid: NOBODY }) };
  const initArgs = ['-D', dir, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-sync'];
  await promisify(execFile)(join(bin, 'initdb'), initArgs, options);

  let server: ChildProcess | undefined;
  let log = '';
  const isAlive = () => server?.exitCode === null && server.signalCode === null;
  const answers = async () => {
    // Again if it has exited: some outgoing connection may have had its port for a moment.
    if (!isAlive()) {
      server = spawnTied(
        join(bin, 'postgres'),
        ['-D', dir, '-h', '127.0.0.1', '-p', `${port}`, '-k', ''],
        options,
      );
      server.stderr!.on('data', (data) => {
        log = (log + data).slice(-2000);
        onLog?.(String(data));
      });
    }
    const client = new pg.Client(url).on('error', () => undefined);
    return client.connect().then(
      () => client.end().then(() => true),
      () => false,
    );
  };
  const start = () =>
    until('PostgreSQL to start', answers).catch((error) => Promise.reject(new Error(`${error}\n${log}`)));
  /** `immediate` writes no checkpoint, so the next start recovers as from a crash. */
  const stop = async (mode: 'fast' | 'immediate') => {
    if (!isAlive()) return;
    server!.kill(mode === 'fast' ? 'SIGINT' : 'SIGQUIT');
    await once(server!, 'exit');
  };
  defer(() => stop('immediate'));
  await start();
  return { url, start, stop };
}
