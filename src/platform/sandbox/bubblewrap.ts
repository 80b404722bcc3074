import { existsSync, lstatSync, readlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { findInstalled, installFromConda, userCacheDir } from '../programs/install.js';
import { type HostPython, findPython, spawnEnclosure } from './host.js';
import {
  type Bind,
  type EnclosureSpec,
  type Isolation,
  PLACES_INSIDE,
  SYSTEM_PATH,
  hiddenWithin,
  ownBinds,
  supervisorCommand,
} from './isolation.js';
import type { SandboxSettings } from './settings.js';
import { findSystemFiles } from './system-files.js';

const PACKAGE = { name: 'bubblewrap', version: '0.11.1', program: 'bwrap' };
const USER = { uid: 1000, gid: 1000 };
const HOSTS = '127.0.0.1 localhost sandbox\n::1 localhost\n';
const NODE_INSIDE = '/opt/node';

async function findBubblewrap(env: NodeJS.ProcessEnv): Promise<string> {
  const options = { env, progress: console.error, cacheDir: userCacheDir() };
  const cannotInstall = (cause: unknown): never => {
    throw new Error('bwrap is not on PATH, and could not be had from conda-forge', { cause });
  };
  return (await findInstalled(PACKAGE, options)) ?? installFromConda(PACKAGE, options).catch(cannotInstall);
}

export function bubblewrap(settings: SandboxSettings, env: NodeJS.ProcessEnv): Isolation {
  let programs: [bwrap: string, python: HostPython] | undefined;
  return {
    async start(spec) {
      programs ??= await Promise.all([findBubblewrap(env), findPython(settings.python, env)]);
      const [bwrap, python] = programs;
      const missing = settings.expose.find((path) => !existsSync(path));
      if (missing) throw new Error(`sandbox.expose names ${missing}, which does not exist`);
      const flags = await flagsFor(spec, python, settings.expose);
      const pythonDir = dirname(python.executable);
      const path = [...(settings.python ? [pythonDir] : []), SYSTEM_PATH, pythonDir, `${NODE_INSIDE}/bin`];
      return {
        ...spawnEnclosure([bwrap, ...flags, ...supervisorCommand(python.executable, PLACES_INSIDE)]),
        inside: PLACES_INSIDE,
        python: python.executable,
        env: { PATH: path.join(':') },
        hasOwnUsers: true,
      };
    },
    adviceFor,
  };
}

async function flagsFor(spec: EnclosureSpec, python: HostPython, exposed: string[]): Promise<string[]> {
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
    ...spec.mounts,
  ];
  const own: Bind[] = [
    ...(await ownBinds(spec, USER, { hosts: HOSTS })),
    // Shared memory is on disk with the scratch space, where its size is limited.
    { host: spec.host.scratch, at: '/dev/shm', writable: true },
  ];

  return [
    ['--unshare-all', '--unshare-user', '--uid', String(USER.uid), '--gid', String(USER.gid)],
    // As root, bubblewrap would otherwise leave the command its capabilities.
    ['--cap-drop', 'ALL'],
    ['--die-with-parent', '--new-session', '--as-pid-1', '--hostname', 'sandbox'],
    ['--proc', '/proc', '--dev', '/dev'],
    ...system.filter(isLink).map((path) => ['--symlink', readlinkSync(path), path]),
    ['--symlink', PLACES_INSIDE.scratch, '/var/tmp'],
    ...[...own, ...shared].map((bind) => [bind.writable ? '--bind' : '--ro-bind', bind.host, bind.at]),
    ...['npm', 'npx'].map((name) => ['--symlink', `../npm/bin/${name}-cli.js`, `${NODE_INSIDE}/bin/${name}`]),
    ...hiddenWithin(shared, [...spec.hidden, ...systemFiles.private]).map(({ at, isFolder }) =>
      isFolder ? ['--tmpfs', at, '--remount-ro', at] : ['--ro-bind', '/dev/null', at],
    ),
    ['--remount-ro', '/dev', '--remount-ro', '/'],
  ].flat();
}

function adviceFor(cause: string): string {
  const orDocker = 'or set sandbox.backend to docker.';
  if (cause.includes('not on PATH'))
    return `Install the package "bubblewrap" (apt, dnf, pacman or apk), ${orDocker}`;
  if (/uid map|RTM_NEWADDR|RTM_NEWLINK/.test(cause)) {
    return `AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give bwrap a profile with "userns," (see docs/concepts/sandbox.md), ${orDocker}`;
  }
  if (/namespace|Operation not permitted|Permission denied/i.test(cause)) {
    return `Unprivileged user namespaces are not allowed here. On a host, set the sysctl user.max_user_namespaces above 0. In a container, start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined. Failing that, set sandbox.backend to docker.`;
  }
  return 'See docs/concepts/sandbox.md.';
}
