// Runs the supervisor as a child process, with the host's Python.
import { execFile, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { z } from 'zod';
import { cutMiddle } from '../../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';
import { type Isolation, SYSTEM_PATH, type Supervisor, supervisorCommand } from './isolation.js';
import type { SandboxSettings } from './settings.js';

const ASK =
  'import json, sys; print(json.dumps({"executable": sys.executable, "prefixes": [sys.prefix, sys.base_prefix]}))';
const HostPython = z.object({ executable: z.string(), prefixes: z.array(z.string()) });
export type HostPython = z.infer<typeof HostPython>;

/** Where the interpreter or virtualenv in `setting` lives. The default is the system's. */
export async function findPython(setting: string | undefined, env: NodeJS.ProcessEnv): Promise<HostPython> {
  const inVirtualenv = setting && join(setting, 'bin', 'python');
  const name = inVirtualenv && existsSync(inVirtualenv) ? inVirtualenv : (setting ?? 'python3');
  const path = setting ? env.PATH : `${SYSTEM_PATH}:${env.PATH}`;
  const program = await which(name, { path, nothrow: true });
  if (!program)
    throw new Error(`Python was not found (${name}). Install Python 3.8 or later, or set sandbox.python`);
  const { stdout } = await promisify(execFile)(program, ['-I', '-c', ASK], {
    env: { PATH: env.PATH, HOME: env.HOME },
  });
  return HostPython.parse(JSON.parse(stdout));
}

const KILL_AFTER_MS = 2000;

/** An enclosure that is a child process of ours. */
export function spawnEnclosure([program = '', ...args]: string[]): Supervisor {
  // It gets its own process group, so that Ctrl-C does not end a command while the worker drains.
  const child = spawn(program, args, { env: {}, cwd: '/', detached: true });
  let errors = '';
  child.stderr.on('data', (data: Buffer) => (errors = cutMiddle(errors + data.toString(), 4000)));
  const ended = new Promise<string>((resolve) => {
    child.once('error', (error) => resolve(error.message));
    child.once('close', () => resolve(errors));
  });
  return {
    input: child.stdin,
    output: child.stdout,
    ended,
    kill() {
      // Closing its input lets the supervisor end what it started, which killing it might not.
      child.stdin.destroy();
      const overdue = setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS);
      void ended.then(() => clearTimeout(overdue));
    },
  };
}

/** Runs code on the host, as the service's user. It is only for `build-unsafe`, and never a fallback. */
export function unisolated(settings: SandboxSettings, env: NodeJS.ProcessEnv): Isolation {
  return {
    async start({ host }) {
      // Under `docker`, the setting is a path in the image.
      const setting = settings.backend === 'docker' ? undefined : settings.python;
      const { executable } = await findPython(setting, env);
      return {
        ...spawnEnclosure(supervisorCommand(executable, host)),
        inside: host,
        python: executable,
        env: {
          PATH: `${dirname(executable)}:${env.PATH ?? SYSTEM_PATH}`,
          // A model can read this environment.
          ...new ProxySettings(env).variables({ withCredentials: false }),
        },
        hasOwnUsers: false,
      };
    },
    adviceFor: () => 'The mode build-unsafe needs Python 3 on a Linux or macOS host.',
  };
}
