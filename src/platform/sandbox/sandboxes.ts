import { cp, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { quote } from 'shell-quote';
import type { Environment } from '../../domain/environment.js';
import { messageOf } from '../../domain/text.js';
import { bubblewrap } from './bubblewrap.js';
import { docker } from './docker/docker.js';
import { unisolated } from './host.js';
import type { Isolation, Places } from './isolation.js';
import { Sandbox } from './sandbox.js';
import type { SandboxSettings } from './settings.js';

const RUNTIME = fileURLToPath(new URL('runtime', import.meta.url));

export interface Host {
  env: NodeJS.ProcessEnv;
  /** The data folder. No other service has it, so it also tells our containers from theirs. */
  dataDir: string;
  /** Files that hold the service's secrets. */
  secretFiles: string[];
}

export class SandboxUnavailable extends Error {}

export function placesIn(dir: string): Places {
  return {
    workspace: join(dir, 'workspace'),
    scratch: join(dir, 'scratch'),
    runtime: join(dir, 'runtime'),
    skills: join(dir, 'skills'),
  };
}

/** Starts sandboxes. If the configured isolation cannot start, nothing weaker takes its place. */
export class Sandboxes {
  readonly #isolated: Isolation;
  readonly #unisolated: Isolation;

  constructor(
    readonly settings: SandboxSettings,
    private readonly host: Host,
  ) {
    this.#isolated = settings.backend === 'docker' ? docker(settings, host) : bubblewrap(settings, host.env);
    this.#unisolated = unisolated(settings, host.env);
  }

  /** `dir` holds the sandbox's `Places`. Throws `SandboxUnavailable`, with the cause and the fix. */
  async start(dir: string, environment: Environment): Promise<Sandbox> {
    const { mode, mounts, limits } = environment;
    const host = placesIn(dir);
    const folders = [host.workspace, host.scratch, host.skills].map((path) =>
      mkdir(path, { recursive: true }),
    );
    await Promise.all([...folders, cp(RUNTIME, host.runtime, { recursive: true })]);
    // Code from an earlier sandbox may have put anything at this name. If so, we leave it there.
    await mkdir(join(host.scratch, 'home')).catch(() => undefined);

    const isolation = mode === 'build-unsafe' ? this.#unisolated : this.#isolated;
    try {
      const enclosure = await isolation.start({
        host,
        isWorkspaceWritable: mode !== 'plan',
        mounts: mounts.map((mount) => ({ ...mount, writable: mount.writable && mode !== 'plan' })),
        limits,
        hidden: [this.host.dataDir, ...this.host.secretFiles],
      });
      const sandbox = await Sandbox.open(enclosure, environment);
      await writePythonCommands(host.runtime, enclosure.python).catch(async (error: unknown) => {
        await sandbox.close();
        throw error;
      });
      return sandbox;
    } catch (error) {
      const cause = messageOf(error).replace(/\.$/, '');
      const message = `The sandbox cannot start: ${cause}. ${isolation.adviceFor(cause)}`;
      throw new SandboxUnavailable(message, { cause: error });
    }
  }
}

const PYTHON_COMMANDS = { python: [], python3: [], pip: ['-m', 'pip'], pip3: ['-m', 'pip'] };

/**
 * Makes each usual name for Python and pip mean the sandbox's own interpreter. Debian has no `python`, and
 * a stray `pip` may belong to another Python. They are scripts, since a link would leave its virtualenv.
 */
async function writePythonCommands(runtime: string, python: string): Promise<void> {
  // The sandbox has this folder first on its PATH.
  const folder = join(runtime, 'bin');
  await mkdir(folder, { recursive: true });
  for (const [name, args] of Object.entries(PYTHON_COMMANDS)) {
    const script = `#!/bin/sh\nexec ${quote([python, ...args])} "$@"\n`;
    await writeFile(join(folder, name), script, { mode: 0o755 });
  }
}
