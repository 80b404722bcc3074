import type { Readable, Writable } from 'node:stream';
import type { Limits, Mount } from '../domain/environment.js';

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
  /** Where the host cannot pin a folder (all but Linux), code must not run while its files are read. */
  whilePaused?<T>(work: () => Promise<T>): Promise<T>;
}

/** One way to isolate code. */
export interface Isolation {
  /** Throws an error that names the cause. */
  start(spec: EnclosureSpec): Promise<Enclosure>;
  /** What an operator can do about a failed start, given its message. */
  cure(cause: string): string;
}

/** The supervisor's command line. Nothing that an agent can write has a say in how it starts. */
export function supervisorCommand(python: string, inside: Places): string[] {
  return [python, '-I', '-S', `${inside.runtime}/supervisor.py`];
}
