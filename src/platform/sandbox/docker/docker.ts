import { mkdir, realpath, writeFile } from 'node:fs/promises';
import { join, posix, resolve } from 'node:path';
import { z } from 'zod';
import { sizeBytes } from '../../../domain/environment.js';
import {
  type Bind,
  type EnclosureSpec,
  type Isolation,
  PLACES_INSIDE,
  THREADS_PER_PROCESS,
  hiddenWithin,
  ownBinds,
  supervisorCommand,
} from '../isolation.js';
import type { SandboxSettings } from '../settings.js';
import { DockerClient, engineAddress } from './client.js';
import { ensureImage, findPythonInImage } from './image.js';
import { runContainer } from './run-container.js';

/** A container for each sandbox. The engine is not needed until the first one starts. */
export function docker(
  settings: SandboxSettings,
  host: { env: NodeJS.ProcessEnv; dataDir: string },
  platform = process.platform,
): Isolation {
  let client: DockerClient | undefined;
  let found: { imageId: string; python: string } | undefined;
  let preparing: ReturnType<typeof prepare> | undefined;

  // This runs at each start, as an image can be pruned or rebuilt while the service runs.
  async function prepare() {
    const address = () => engineAddress(settings.docker_host, host.env, platform);
    client ??= await DockerClient.connect(address(), resolve(host.dataDir));
    const traits = await traitsOf(client, platform);
    const image = await ensureImage(client, settings.image);
    if (found?.imageId !== image.id)
      found = { imageId: image.id, python: await findPythonInImage(client, image, settings.python) };
    return { client, traits, env: image.env, ...found };
  }

  return {
    async start(spec) {
      // Starts that overlap share one preparation.
      preparing ??= prepare().finally(() => (preparing = undefined));
      const { client, traits, env, imageId, python } = await preparing;
      const config = await containerConfig(spec, traits, imageId, python);
      const { whilePaused, ...running } = await runContainer(client, config);
      return {
        ...running,
        ...(platform !== 'linux' && { whilePaused }),
        inside: PLACES_INSIDE,
        python,
        env: { ...env, ...(settings.python && { PATH: `${posix.dirname(python)}:${env.PATH}` }) },
        hasOwnUsers: false,
      };
    },
    adviceFor: (cause) =>
      ADVICE.find(([pattern]) => pattern.test(cause))?.[1] ?? 'See docs/concepts/sandbox.md.',
  };
}

const ADVICE: [cause: RegExp, advice: string][] = [
  [
    /is not supported \(expected|behind TLS/,
    "Set sandbox.docker_host to the socket of an engine on this machine: it mounts the service's own folders.",
  ],
  [
    /no container engine answers.*(EACCES|EPERM)/,
    'Let the service\'s user open the engine\'s socket (with Docker, add it to the group "docker"), or run a rootless engine as that user.',
  ],
  [
    /no container engine answers|as a container engine does/,
    'Start Docker or Podman (podman machine start, or systemctl --user start podman.socket), or set sandbox.docker_host to its socket.',
  ],
  [/not Linux ones/, 'Switch Docker Desktop to Linux containers.'],
  [
    /could not be pulled/,
    'Check sandbox.image. If its registry needs a login, pull it yourself first: the service sends no credentials.',
  ],
  [
    /Python was not found|executable file not found|exec: /,
    'Set sandbox.image to an image with Python 3.8 or later, or sandbox.python to an interpreter or virtualenv in it.',
  ],
  [/ENOENT/, 'Check that the host folder of every mount exists.'],
  [
    /mounts denied|not shared|source path does not exist|statfs|supervisor\.py.*No such file/i,
    'The engine must see the data folder and every mount at the paths that the service does. In Docker Desktop, add them under Settings, Resources, File sharing.',
  ],
  [
    /supervisor\.py.*Permission denied/,
    "A rootless engine must run as the service's user. Under SELinux, label the data folder for containers: chcon -R -t container_file_t FOLDER.",
  ],
];

const Info = z.object({
  OSType: z.string(),
  KernelVersion: z.string().default(''),
  SecurityOptions: z.array(z.string()).nullish(),
  /** Only Podman has this field. Its older versions leave it out of the security options. */
  Rootless: z.boolean().default(false),
  MemoryLimit: z.boolean().default(false),
  PidsLimit: z.boolean().default(false),
});

const USER_ON_WINDOWS = 1000;

/** What differs from one engine to the next. */
export interface Traits {
  /** Who a container must run as for its files to be the service's on the host. */
  user: { uid: number; gid: number };
  /** A rootless engine that was given no cgroup can do neither. */
  canLimitMemory: boolean;
  canLimitPids: boolean;
}

export async function traitsOf(client: DockerClient, platform: NodeJS.Platform): Promise<Traits> {
  const info = await client.read(Info, 'GET', '/info');
  if (info.OSType !== 'linux') throw new Error(`the engine runs ${info.OSType} containers, not Linux ones`);

  const isRootless =
    info.Rootless || info.SecurityOptions?.some((option) => option.split(',').includes('name=rootless'));
  const isDesktopForLinux = platform === 'linux' && info.KernelVersion.includes('linuxkit');
  const own = { uid: process.getuid?.() ?? USER_ON_WINDOWS, gid: process.getgid?.() ?? USER_ON_WINDOWS };
  // These two kinds of engine map the user who runs them to root, and any other user to a stranger.
  const user = isRootless || isDesktopForLinux ? { uid: 0, gid: 0 } : own;
  return { user, canLimitMemory: info.MemoryLimit, canLimitPids: info.PidsLimit };
}

// The kernel's limits lie above the supervisor's, which act first and can say which one was passed.
const MEMORY_FACTOR = 1.25;
const SPARE_MEMORY_BYTES = 256 * 2 ** 20;

/** Returns the body of `POST /containers/create` for a sandbox. */
async function containerConfig(spec: EnclosureSpec, traits: Traits, imageId: string, python: string) {
  const binds = await prepareBinds(spec, traits.user);
  const [program, ...args] = supervisorCommand(python, PLACES_INSIDE);
  const memory = Math.ceil(sizeBytes(spec.limits.memory) * MEMORY_FACTOR) + SPARE_MEMORY_BYTES;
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
      // Nothing is logged, since the streams carry all of the agent's files and requests.
      LogConfig: { Type: 'none' },
      Mounts: binds.map(({ host, at, writable }) => ({
        Type: 'bind',
        Source: host,
        Target: at,
        ReadOnly: !writable,
      })),
      ...(traits.canLimitMemory && { Memory: memory, MemorySwap: memory }),
      ...(traits.canLimitPids && { PidsLimit: spec.limits.processes * THREADS_PER_PROCESS }),
    },
  };
}

/** Returns all that a container sees of the host. It writes the files that stand in for others. */
async function prepareBinds(spec: EnclosureSpec, user: Traits['user']): Promise<Bind[]> {
  const emptyFile = join(spec.host.runtime, 'empty-file');
  // A tmpfs would not do as a cover, since Podman fills it with a copy of what it covers.
  const emptyFolder = join(spec.host.runtime, 'empty-folder');
  await Promise.all([writeFile(emptyFile, ''), mkdir(emptyFolder, { recursive: true })]);
  const hidden = hiddenWithin(spec.mounts, spec.hidden);
  const covers = hidden.map(({ at, isFolder }) => ({ host: isFolder ? emptyFolder : emptyFile, at }));
  const binds: Bind[] = [...(await ownBinds(spec, user)), ...spec.mounts, ...covers];
  // An engine refuses two mounts at one place, so the last wins here.
  const distinct = new Map(binds.map((bind) => [bind.at, bind])).values();
  // An engine in a virtual machine cannot follow the host's links.
  return Promise.all([...distinct].map(async (bind) => ({ ...bind, host: await realpath(bind.host) })));
}
