import { cp, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Environment } from '../domain/environment.js';
import { messageOf } from '../domain/text.js';
import { bubblewrap } from './bubblewrap.js';
import { docker } from './docker/docker.js';
import type { Isolation, Places } from './isolation.js';
import { writePythonCommands } from './python-commands.js';
import { Sandbox } from './sandbox.js';
import type { SandboxSettings } from './settings.js';
import { unisolated } from './unisolated.js';

const RUNTIME = fileURLToPath(new URL('runtime', import.meta.url));

export interface Host {
  env: NodeJS.ProcessEnv;
  /** The data folder. No other service has it, so it also tells our containers from theirs. */
  dataDir: string;
  /** Files that hold the service's secrets. */
  secretFiles: string[];
}

const BACKENDS: Record<SandboxSettings['backend'], (settings: SandboxSettings, host: Host) => Isolation> = {
  bubblewrap: (settings, host) => bubblewrap(settings, host.env),
  docker: (settings, host) => docker(settings, host),
};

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
    this.#isolated = BACKENDS[settings.backend](settings, host);
    this.#unisolated = unisolated(settings, host.env);
  }

  /** `dir` holds the sandbox's `Places`. Throws `SandboxUnavailable`, with the cause and the cure. */
  async start(dir: string, environment: Environment): Promise<Sandbox> {
    const { mode, mounts, limits } = environment;
    const host = placesIn(dir);
    await Promise.all([
      mkdir(host.workspace, { recursive: true }),
      mkdir(host.scratch, { recursive: true }),
      mkdir(host.skills, { recursive: true }),
      cp(RUNTIME, host.runtime, { recursive: true }),
    ]);
    // Code from an earlier sandbox may have put anything at this name; if so, it stays its own affair.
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
      throw new SandboxUnavailable(`The sandbox cannot start: ${cause}. ${isolation.cure(cause)}`, {
        cause: error,
      });
    }
  }
}
