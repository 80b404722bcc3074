import { existsSync, lstatSync, readlinkSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import which from 'which';
import { findCached, userCacheDir } from '../programs/cache.js';
import { cacheName, installFromConda } from '../programs/conda.js';
import { spawnEnclosure } from './child-enclosure.js';
import { type Bind, hiddenWithin } from './binds.js';
import { type HostPython, SYSTEM_PATH, findPython } from './host-python.js';
import { type EnclosureSpec, type Isolation, PLACES_INSIDE, supervisorCommand } from './isolation.js';
import type { SandboxSettings } from './settings.js';
import { findSystemFiles } from './system-files.js';

const PACKAGE = { name: 'bubblewrap', version: '0.11.1', program: 'bwrap' };
const USER_ID = '1000';
const NODE_INSIDE = '/opt/node';

const OWN_ETC = {
  passwd: `agent:x:${USER_ID}:${USER_ID}:agent:${PLACES_INSIDE.scratch}/home:/bin/sh\n`,
  group: `agent:x:${USER_ID}:\n`,
  hosts: '127.0.0.1 localhost sandbox\n::1 localhost\n',
};

export async function findBubblewrap(
  env: NodeJS.ProcessEnv,
  progress: (message: string) => void,
): Promise<string> {
  const cacheDir = userCacheDir();
  return (
    (await which(PACKAGE.program, { path: env.PATH ?? '', nothrow: true })) ??
    (await findCached(cacheDir, cacheName(PACKAGE))) ??
    (await installFromConda(PACKAGE, { env, progress, cacheDir }).catch((error: unknown) => {
      throw new Error('bwrap is not on PATH, and could not be had from conda-forge', { cause: error });
    }))
  );
}

export function bubblewrap(settings: SandboxSettings, env: NodeJS.ProcessEnv): Isolation {
  let programs: [bwrap: string, python: HostPython] | undefined;
  return {
    async start(spec) {
      const [bwrap, python] = (programs ??= await Promise.all([
        findBubblewrap(env, console.error),
        findPython(settings.python, env),
      ]));
      const missing = settings.expose.find((path) => !existsSync(path));
      if (missing) throw new Error(`sandbox.expose names ${missing}, which does not exist`);
      await Promise.all(
        Object.entries(OWN_ETC).map(([name, text]) => writeFile(join(spec.host.runtime, name), text)),
      );
      return {
        ...spawnEnclosure([
          bwrap,
          ...flagsFor(spec, python, settings.expose),
          ...supervisorCommand(python.executable, PLACES_INSIDE),
        ]),
        inside: PLACES_INSIDE,
        python: python.executable,
        env: {
          PATH: [
            ...(settings.python ? [dirname(python.executable)] : []),
            SYSTEM_PATH,
            dirname(python.executable),
            `${NODE_INSIDE}/bin`,
          ].join(':'),
        },
        hasOwnUsers: true,
      };
    },
    cure,
  };
}

function flagsFor(
  { host, isWorkspaceWritable, mounts, hidden }: EnclosureSpec,
  python: HostPython,
  exposed: string[],
): string[] {
  const same = (path: string): Bind => ({ host: path, at: path });
  const system = ['/usr', '/bin', '/sbin', '/lib', '/lib32', '/lib64'].filter((path) => existsSync(path));
  const isLink = (path: string) => lstatSync(path).isSymbolicLink();
  const systemFiles = findSystemFiles();
  const npm = join(process.execPath, '../../lib/node_modules/npm');

  const shared: Bind[] = [
    ...system.filter((path) => !isLink(path)).map(same),
    ...[...systemFiles.shown, ...exposed].map(same),
    ...[...new Set(python.prefixes)].filter((prefix) => !/^\/(usr(\/|$)|$)/.test(prefix)).map(same),
    // The service's own Node, which under a version manager is not among the system's programs.
    { host: process.execPath, at: `${NODE_INSIDE}/bin/node` },
    ...(existsSync(npm) ? [{ host: npm, at: `${NODE_INSIDE}/npm` }] : []),
    ...mounts,
  ];
  const own: Bind[] = [
    { host: host.workspace, at: PLACES_INSIDE.workspace, writable: isWorkspaceWritable },
    { host: host.scratch, at: PLACES_INSIDE.scratch, writable: true },
    // On disk with the scratch space, where its size is limited, and not in memory.
    { host: host.scratch, at: '/dev/shm', writable: true },
    { host: host.runtime, at: PLACES_INSIDE.runtime },
    { host: host.skills, at: PLACES_INSIDE.skills },
    ...Object.keys(OWN_ETC).map((name) => ({ host: join(host.runtime, name), at: `/etc/${name}` })),
  ];

  return [
    // As root, bubblewrap would otherwise leave the command its capabilities.
    ...['--unshare-all', '--unshare-user', '--cap-drop', 'ALL', '--uid', USER_ID, '--gid', USER_ID],
    ...[
      '--die-with-parent',
      '--new-session',
      '--as-pid-1',
      '--hostname',
      'sandbox',
      '--proc',
      '/proc',
      '--dev',
      '/dev',
    ],
    ...system.filter(isLink).flatMap((path) => ['--symlink', readlinkSync(path), path]),
    ...['--symlink', PLACES_INSIDE.scratch, '/var/tmp'],
    ...[...own, ...shared].flatMap((bind) => [bind.writable ? '--bind' : '--ro-bind', bind.host, bind.at]),
    ...['npm', 'npx'].flatMap((name) => [
      '--symlink',
      `../npm/bin/${name}-cli.js`,
      `${NODE_INSIDE}/bin/${name}`,
    ]),
    ...hiddenWithin(shared, [...hidden, ...systemFiles.private]).flatMap(({ at, isFolder }) =>
      isFolder ? ['--tmpfs', at, '--remount-ro', at] : ['--ro-bind', '/dev/null', at],
    ),
    ...['--remount-ro', '/dev', '--remount-ro', '/'],
  ];
}

function cure(cause: string): string {
  const orDocker = 'or set sandbox.backend to docker.';
  if (cause.includes('not on PATH'))
    return `Install the package "bubblewrap" (apt, dnf, pacman or apk), ${orDocker}`;
  if (/uid map|RTM_NEWADDR|RTM_NEWLINK/.test(cause)) {
    return `AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give bwrap a profile with "userns," (see docs/sandbox.md), ${orDocker}`;
  }
  if (/namespace|Operation not permitted|Permission denied/i.test(cause)) {
    return `Unprivileged user namespaces are not allowed here. On a host, set the sysctl user.max_user_namespaces above 0. In a container, start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined. Failing that, set sandbox.backend to docker.`;
  }
  return 'See docs/sandbox.md.';
}
