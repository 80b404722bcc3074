import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { type Address, findAddress } from '../app/address.js';
import { makeDataFolder } from '../platform/service/data-folder.js';

const MAIN = fileURLToPath(new URL('main.js', import.meta.url));
const POLL_MS = 50;

export interface Launch {
  dataDir: string;
  args: string[];
  env: NodeJS.ProcessEnv;
  cwd?: string;
  /** Keeps the service running after this process. By default it ends when this process does. */
  outlivesParent?: boolean;
  /** Called with each progress message of the service while it starts. */
  onProgress?: (line: string) => void;
}

export interface Launched extends Address {
  stop: (signal?: NodeJS.Signals) => Promise<void>;
}

/** Starts `perdure serve` on a free port, and returns once it is ready. */
export async function launchService(launch: Launch): Promise<Launched> {
  const { dataDir, args, env, cwd, outlivesParent, onProgress } = launch;
  await makeDataFolder(dataDir);
  const logFile = join(dataDir, 'service.log');
  const log = await open(logFile, 'w', 0o600);
  const own = ['serve', '--data', dataDir, '--port', '0', ...(outlivesParent ? [] : ['--with-parent'])];
  // The service gets its own process group, so that Ctrl-C reaches only the caller.
  const child = spawn(process.execPath, [MAIN, ...own, ...args], {
    cwd,
    env,
    detached: true,
    stdio: ['ignore', 'ignore', log.fd],
  });
  const exited = once(child, 'exit');
  await log.close();

  for (let shown = 0; ; await sleep(POLL_MS)) {
    const hasExited = child.exitCode !== null || child.signalCode !== null;
    const said = (await readFile(logFile, 'utf8'))
      .split('\n')
      .slice(0, -1)
      .filter((line) => !line.startsWith('{'));
    const failure = said.findIndex((line) => line.startsWith('perdure: '));
    if (hasExited)
      throw new Error(
        failure < 0
          ? `The service did not start. See ${logFile}.`
          : said.slice(failure).join('\n').slice('perdure: '.length),
      );
    if (failure < 0) for (; shown < said.length; shown++) onProgress?.(said[shown] ?? '');
    const address = await findAddress(dataDir);
    if (!address || address.pid !== child.pid) continue;
    child.unref();
    const stop = async (signal: NodeJS.Signals = 'SIGTERM') => {
      child.ref();
      child.kill(signal);
      await exited;
    };
    return { ...address, stop };
  }
}
