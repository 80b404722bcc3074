import { type Limits, sizeBytes } from '../../domain/environment.js';
import type { Bind } from '../binds.js';
import { PLACES_INSIDE, supervisorCommand } from '../isolation.js';
import type { Traits } from './traits.js';

// The kernel's limits lie above the supervisor's, which act first and can say which one was passed.
const MEMORY_FACTOR = 1.25;
const SPARE_MEMORY_BYTES = 256 * 2 ** 20;
/** The kernel counts threads as processes. */
const THREADS_A_PROCESS = 16;

interface Plan {
  imageId: string;
  python: string;
  binds: Bind[];
  limits: Limits;
  traits: Traits;
}

/** The body of `POST /containers/create` for a sandbox. */
export function containerConfig({ imageId, python, binds, limits, traits }: Plan): object {
  const [program, ...args] = supervisorCommand(python, PLACES_INSIDE);
  const memory = Math.ceil(sizeBytes(limits.memory) * MEMORY_FACTOR) + SPARE_MEMORY_BYTES;
  return {
    Image: imageId,
    Entrypoint: [program],
    Cmd: args,
    WorkingDir: '/',
    Healthcheck: { Test: ['NONE'] },
    Hostname: 'sandbox',
    User: `${traits.user.uid}:${traits.user.gid}`,
    // Its input closes with our connection, however we end; it then exits, and is removed.
    OpenStdin: true,
    StdinOnce: true,
    AttachStdin: true,
    AttachStdout: true,
    AttachStderr: true,
    Tty: false,
    StopSignal: 'SIGKILL',
    HostConfig: {
      AutoRemove: true,
      Init: false,
      NetworkMode: 'none',
      IpcMode: 'private',
      // An engine that remaps users would give the workspace's files to someone else.
      UsernsMode: 'host',
      CapDrop: ['ALL'],
      SecurityOpt: ['no-new-privileges'],
      ReadonlyRootfs: true,
      // The streams carry every file and request of the agent's.
      LogConfig: { Type: 'none' },
      Mounts: binds.map(({ host, at, writable }) => ({
        Type: 'bind',
        Source: host,
        Target: at,
        ReadOnly: !writable,
      })),
      ...(traits.canLimitMemory && { Memory: memory, MemorySwap: memory }),
      ...(traits.canLimitPids && { PidsLimit: limits.processes * THREADS_A_PROCESS }),
    },
  };
}
