import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { scratchDir } from './hooks.js';
import { until } from './until.js';

const PATH = '/usr/sbin:/usr/bin:/sbin:/bin';
const PYTHON = '/usr/bin/python3';
const PROGRAMS = 'bash sh cat env grep head id ls mkdir rm sleep touch'.split(' ');
const IMAGE = 'localhost/perdure-test:1';

/** Podman's own ulimits are more than a machine that is itself confined may grant, and crun refuses hybrid cgroups. */
const CONFIG = `
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
`;

const missing = ['podman', 'runc', PYTHON].filter((name) => !which.sync(name, { path: PATH, nothrow: true }));

/** Nothing, if `startPodman` can work here. */
export const whyNoPodman =
  missing.length > 0
    ? `install ${missing.join(' and ')}`
    : process.getuid?.() !== 0
      ? 'be root, which their own Podman needs'
      : undefined;
export const hasPodman = whyNoPodman === undefined;

export interface Podman {
  docker_host: string;
  /** This machine's Python and a few programs, with a virtualenv at /opt/venv and an entrypoint that fails. */
  image: string;
  /** Runs the podman command on this engine's storage. */
  cli(...args: string[]): Promise<string>;
}

/** An engine of the test's own, which shares no socket or storage with any other. */
export async function startPodman(defer: (cleanup: () => unknown) => void): Promise<Podman> {
  const dir = scratchDir(defer);
  const at = (name: string) => join(dir, name);
  const env = { PATH, HOME: dir, CONTAINERS_CONF: at('containers.conf') };
  const flags = [
    `--root=${at('root')}`,
    `--runroot=${at('run')}`,
    `--tmpdir=${at('tmp')}`,
    '--storage-driver=vfs',
  ];
  const cli = async (...args: string[]) => (await run('podman', [...flags, ...args], env)).trim();

  await writeFile(env.CONTAINERS_CONF, CONFIG);
  await packImage(at('extra'), at('image.tar'));
  const changes = [
    'ENV PATH=/opt/tools:/usr/bin:/bin',
    'ENV FROM_IMAGE=yes',
    'ENTRYPOINT ["/missing"]',
    'USER 4321',
  ];
  await cli('import', ...changes.map((change) => `--change=${change}`), at('image.tar'), IMAGE);

  const docker_host = `unix://${at('engine.sock')}`;
  const service = spawn('podman', [...flags, 'system', 'service', '--time=0', docker_host], {
    env,
    stdio: 'ignore',
  });
  const exited = once(service, 'exit');
  defer(async () => {
    service.kill('SIGKILL');
    await exited;
    await cli('rm', '--all', '--force', '--time=0');
  });
  await until('Podman to listen', () => existsSync(at('engine.sock')));
  return { docker_host, image: IMAGE, cli };
}

async function packImage(extra: string, archive: string): Promise<void> {
  const ask = 'import os, sys; print(os.path.realpath(sys.executable), os.path.dirname(os.__file__))';
  const [python = '', library = ''] = (await run(PYTHON, ['-I', '-c', ask])).trim().split(' ');
  const programs = [python, ...PROGRAMS.map((name) => which.sync(name, { path: PATH }))];
  const linked = await run('sh', ['-c', `ldd ${programs.join(' ')} ${library}/lib-dynload/*.so`]);
  const libraries = new Set(linked.match(/\/\S+(?= \(0x)/g));

  await Promise.all(['usr/bin', 'opt/venv/bin'].map((path) => mkdir(join(extra, path), { recursive: true })));
  await symlink('usr/bin', join(extra, 'bin'));
  await symlink(python, join(extra, PYTHON));
  await symlink(python, join(extra, 'opt/venv/bin/python'));
  await writeFile(join(extra, 'opt/venv/pyvenv.cfg'), 'home = /usr/bin\n');

  const unneeded = ['config-*', 'dist-packages', 'site-packages', 'test', '__pycache__'].map(
    (name) => `--exclude=${name}`,
  );
  await run('tar', ['-chf', archive, '--hard-dereference', ...unneeded, ...programs, library, ...libraries]);
  await run('tar', ['-rf', archive, '-C', extra, 'bin', 'opt', PYTHON.slice(1)]);
}

async function run(program: string, args: string[], env = { PATH }): Promise<string> {
  return (await promisify(execFile)(program, args, { env })).stdout;
}
