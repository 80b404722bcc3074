import { existsSync, realpathSync, statSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { isAbsolute, join, posix, relative, sep } from 'node:path';
import type { Readable, Writable } from 'node:stream';
import type { Limits, Mount } from '../../domain/environment.js';

/** Folders on the host, or the same folders as code sees them. */
export interface Places {
  workspace: string;
  /** Writable in every mode, and never snapshotted. */
  scratch: string;
  /** Read-only: our own Python programs. */
  runtime: string;
  /** Read-only: a folder for each of the run's skills. */
  skills: string;
}

export const PLACES_INSIDE: Places = {
  workspace: '/workspace',
  scratch: '/tmp',
  runtime: '/run/perdure',
  skills: '/skills',
};

export const SYSTEM_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
/** The kernel counts threads as processes, so its limit allows this many for each process. */
export const THREADS_PER_PROCESS = 16;

export interface EnclosureSpec {
  host: Places;
  isWorkspaceWritable: boolean;
  mounts: Mount[];
  limits: Limits;
  /** Host paths that must not show, even if a mount holds them: the data folder, the config, `.env`. */
  hidden: string[];
}

/**
 * The supervisor (`runtime/supervisor.py`), running in isolation with no network. It starts every
 * command, and it ends, taking them all with it, when its input closes.
 */
export interface Enclosure {
  input: Writable;
  output: Readable;
  inside: Places;
  /** The interpreter, and the variables (`PATH` at least) that commands start from. */
  python: string;
  env: Record<string, string>;
  /** Whether it has a user namespace, so that the kernel counts its processes apart from the host's. */
  hasOwnUsers: boolean;
  /** Resolves, and never rejects, once nothing in it runs any more. The value is its error output. */
  ended: Promise<string>;
  /** Safe to call at any time, and more than once. */
  kill(): void;
  /** Pauses the code during `work`. All hosts but Linux need this to read the files safely. */
  whilePaused?<T>(work: () => Promise<T>): Promise<T>;
}

/** One way to isolate code. */
export interface Isolation {
  /** Throws an error that names the cause. */
  start(spec: EnclosureSpec): Promise<Enclosure>;
  /** What an operator can do about a failed start, given its message. */
  adviceFor(cause: string): string;
}

export type Supervisor = Pick<Enclosure, 'input' | 'output' | 'ended' | 'kill' | 'whilePaused'>;

/** The supervisor's command line. Nothing that an agent can write has a say in how it starts. */
export function supervisorCommand(python: string, inside: Places): string[] {
  return [python, '-I', '-S', `${inside.runtime}/supervisor.py`];
}

export interface Bind {
  host: string;
  at: string;
  writable?: boolean;
}

/** Returns the binds that every backend needs. It writes `etcFiles` and the user's own, to stand in for those in /etc. */
export async function ownBinds(
  { host, isWorkspaceWritable }: EnclosureSpec,
  { uid, gid }: { uid: number; gid: number },
  etcFiles: Record<string, string> = {},
): Promise<Bind[]> {
  // Many programs fail for a user with no name.
  const passwd = `agent:x:${uid}:${gid}:agent:${PLACES_INSIDE.scratch}/home:/bin/sh\n`;
  const files = Object.entries({ passwd, group: `agent:x:${gid}:\n`, ...etcFiles });
  await Promise.all(files.map(([name, text]) => writeFile(join(host.runtime, name), text)));
  return [
    { host: host.workspace, at: PLACES_INSIDE.workspace, writable: isWorkspaceWritable },
    { host: host.scratch, at: PLACES_INSIDE.scratch, writable: true },
    { host: host.runtime, at: PLACES_INSIDE.runtime },
    { host: host.skills, at: PLACES_INSIDE.skills },
    ...files.map(([name]) => ({ host: join(host.runtime, name), at: `/etc/${name}` })),
  ];
}

/** Where each hidden path would show through one of `binds`, and so must be covered. */
export function hiddenWithin(binds: Bind[], hidden: string[]): { at: string; isFolder: boolean }[] {
  const showing = hidden.filter(existsSync).flatMap((path) =>
    binds.flatMap((bind) => {
      const within = relative(realpathSync(bind.host), realpathSync(path));
      const names = within.split(sep);
      if (isAbsolute(within) || names[0] === '..') return [];
      return { path, bind, names, at: posix.join(bind.at, ...names), isFolder: statSync(path).isDirectory() };
    }),
  );
  const outermost = showing.filter(({ at }) => !showing.some((outer) => at.startsWith(`${outer.at}/`)));
  // Code could rename a folder above it, and the next sandbox would not know to cover it.
  const exposed = outermost.find(({ bind, names }) => bind.writable && names.length > 1);
  if (exposed)
    throw new Error(
      `the writable mount ${exposed.bind.host} holds the service's own ${exposed.path}; mount a narrower folder`,
    );
  return outermost;
}
