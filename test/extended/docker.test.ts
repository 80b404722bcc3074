import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { type RequestListener, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import type { z } from 'zod';
import { Environment } from '../../src/domain/environment.js';
import { engineAddress } from '../../src/platform/sandbox/docker/client.js';
import { docker } from '../../src/platform/sandbox/docker/docker.js';
import { splitFrames } from '../../src/platform/sandbox/docker/run-container.js';
import { execute } from '../../src/platform/sandbox/execute.js';
import { type Enclosure, PLACES_INSIDE } from '../../src/platform/sandbox/isolation.js';
import { Sandbox, SandboxLost } from '../../src/platform/sandbox/sandbox.js';
import { Sandboxes, placesIn } from '../../src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../../src/platform/sandbox/settings.js';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { type Podman, hasPodman, startPodman, whyNoPodman } from '../support/podman.js';
import { latch, until } from '../support/until.js';

const defer = useCleanup();

type Settings = z.input<typeof SandboxSettings> & { docker_host: string };

function service(settings: Settings, dataDir = scratchDir(defer), secretFiles: string[] = []) {
  const parsed = SandboxSettings.parse({ ...settings, backend: 'docker' });
  const sandboxes = new Sandboxes(parsed, { env: {}, dataDir, secretFiles });
  return async (environment: z.input<typeof Environment> = {}, dir = scratchDir(defer)) => {
    const sandbox = await sandboxes.start(dir, Environment.parse(environment));
    defer(() => sandbox.close());
    return sandbox;
  };
}

async function listen(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  defer(() => server.close().closeAllConnections());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

describe("the engine's address", () => {
  const env = { HOME: '/home/ada', XDG_RUNTIME_DIR: '/run/user/7' };
  const nowhere = () => false;

  test('is the setting, else DOCKER_HOST, else the first usual socket that exists', () => {
    const exists = (path: string) => path.startsWith('/run/');
    const named = { ...env, DOCKER_HOST: 'unix:///b.sock' };
    expect(engineAddress('unix:///a.sock', named, 'linux', exists).socketPath).toBe('/a.sock');
    expect(engineAddress(undefined, named, 'linux', exists).socketPath).toBe('/b.sock');
    expect(engineAddress(undefined, env, 'linux', exists).socketPath).toBe('/run/user/7/docker.sock');
    expect(engineAddress(undefined, {}, 'win32', nowhere).socketPath).toBe('\\\\.\\pipe\\docker_engine');
    expect(() => engineAddress(undefined, env, 'darwin', nowhere)).toThrow(
      '/home/ada/.docker/run/docker.sock',
    );
  });

  test.each([
    ['tcp://engine', 'http://engine:2375'],
    ['tcp://[::1]:80', 'http://[::1]:80'],
  ])('may be %s', (name, origin) => {
    expect(engineAddress(name, {}, 'linux', nowhere)).toEqual({ name, origin });
  });

  test.each(['ssh://ada@engine', 'https://engine', '/a.sock', 'unix://', 'tcp://:1'])(
    'may not be %s',
    (name) => {
      expect(() => engineAddress(name, {}, 'linux', nowhere)).toThrow(`sandbox.docker_host is "${name}"`);
    },
  );

  test('is not spoken to in the clear when TLS was asked for', () => {
    const secured = { DOCKER_HOST: 'tcp://engine:2376', DOCKER_TLS_VERIFY: '1' };
    expect(() => engineAddress(undefined, secured, 'linux', nowhere)).toThrow('TLS is not supported');
  });
});

test.each([1, 3, 8, 100])('frames are put together from chunks of %i bytes', async (size) => {
  const frame = (stream: number, data: string) => [
    stream,
    0,
    0,
    0,
    0,
    0,
    0,
    data.length,
    ...Buffer.from(data),
  ];
  const bytes = Buffer.from([...frame(1, 'one '), ...frame(2, 'oops'), ...frame(1, ''), ...frame(1, 'two')]);
  const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, i) =>
    bytes.subarray(i * size, (i + 1) * size),
  );
  let errors = '';
  const output = await text(Readable.from(chunks).pipe(splitFrames((data) => (errors += data.toString()))));
  expect({ output, errors }).toEqual({ output: 'one two', errors: 'oops' });
});

test('nothing is written to a container that has not spoken, since Podman would then drop its last words', async () => {
  const input = new PassThrough();
  const dead = {
    input,
    output: Readable.from([]),
    inside: PLACES_INSIDE,
    ended: Promise.resolve('no such flag'),
  };
  await expect(Sandbox.open(dead as unknown as Enclosure, Environment.parse({}))).rejects.toThrow(
    'no such flag',
  );
  expect(input.readableLength).toBe(0);
});

describe('against a mock of the API', () => {
  /** It goes as far as creating a container, and refuses to attach to it. */
  async function mockEngine(info: object = {}) {
    const engine = {
      pulls: [] as unknown[],
      created: [] as object[],
      removed: 0,
      room: Infinity,
      pullEnds: {} as object,
    };
    let hasImage = false;
    const host = await listen((request, response) => {
      const url = new URL(request.url!, 'http://engine');
      const call = `${request.method} ${url.pathname}`.replace(' /v1.52/', ' ');
      const answer = (status: number, body: object = {}) =>
        response.writeHead(status).end(JSON.stringify(body));
      void text(request).then((body) => {
        if (call === 'GET /version') return answer(200, { ApiVersion: '1.52' });
        if (call === 'GET info') return answer(200, { OSType: 'linux', ...info });
        if (call === 'GET containers/json') return answer(200, []);
        if (call.startsWith('GET images/')) return hasImage ? answer(200, { Id: 'sha256:1' }) : answer(404);
        if (call === 'POST images/create') {
          engine.pulls.push(url.searchParams.get('fromImage'));
          hasImage = !('errorDetail' in engine.pullEnds);
          return response.end(`{"status":"Pulling"}\r\n${JSON.stringify(engine.pullEnds)}\r\n`);
        }
        if (call === 'POST containers/create' && engine.created.length < engine.room)
          return answer(201, { Id: `c${engine.created.push(JSON.parse(body) as object)}` });
        if (call.startsWith('DELETE')) return answer(++engine.removed % 2 ? 409 : 404);
        return answer(request.method === 'HEAD' ? 200 : 500);
      });
    });
    return Object.assign(engine, { docker_host: `tcp://${host}` });
  }
  const NOT_ATTACHED = 'could not be attached';

  test('sandboxes that start at once pull one tag of the image, once', async () => {
    const engine = await mockEngine();
    const start = service({ docker_host: engine.docker_host, image: 'registry.test:5000/tools' });
    await Promise.all([1, 2, 3].map(() => expect(start()).rejects.toThrow(NOT_ATTACHED)));
    expect(engine.pulls).toEqual(['registry.test:5000/tools:latest']);
  });

  test('a pull that fails midway is reported, and tried again at the next start', async () => {
    const engine = await mockEngine();
    const start = service({ docker_host: engine.docker_host, image: 'tools:2' });
    engine.pullEnds = { errorDetail: { message: 'no space left on device' } };
    await expect(start()).rejects.toThrow(
      'tools:2 could not be pulled: no space left on device. Check sandbox.image',
    );
    engine.pullEnds = {};
    await expect(start()).rejects.toThrow(NOT_ATTACHED);
    expect(engine.pulls).toEqual(['tools:2', 'tools:2']);
  });

  test('a container that cannot be attached is removed, though the engine is busy at first', async () => {
    const engine = await mockEngine();
    await expect(service({ docker_host: engine.docker_host })()).rejects.toThrow(NOT_ATTACHED);
    expect(engine.removed).toBe(2 * engine.created.length);
  });

  test('a refused attach is still named when the engine then creates no more containers', async () => {
    const engine = await mockEngine();
    // One to look for Python in the image, and the sandbox's own.
    engine.room = 2;
    await expect(service({ docker_host: engine.docker_host })()).rejects.toThrow(NOT_ATTACHED);
  });

  test.each([
    ['rootful Docker', { SecurityOptions: ['name=seccomp,profile=builtin'] }, '501:20'],
    ['rootless Docker', { SecurityOptions: ['name=seccomp,profile=builtin', 'name=rootless'] }, '0:0'],
    ['rootless Podman', { Rootless: true }, '0:0'],
  ])("under %s, code runs as the user that is the service's on the host", async (_, info, User) => {
    const { getuid, getgid } = process;
    Object.assign(process, { getuid: () => 501, getgid: () => 20 });
    defer(() => Object.assign(process, { getuid, getgid }));
    const engine = await mockEngine(info);
    await expect(service({ docker_host: engine.docker_host })()).rejects.toThrow(NOT_ATTACHED);
    expect(engine.created.at(-1)).toMatchObject({ User });
  });

  test('an engine that is absent, or for Windows containers, is refused with the cure', async () => {
    const absent = `unix://${join(scratchDir(defer), 'absent.sock')}`;
    await expect(service({ docker_host: absent })()).rejects.toThrow(/absent\.sock.*Start Docker or Podman/);
    const { docker_host } = await mockEngine({ OSType: 'windows' });
    await expect(service({ docker_host })()).rejects.toThrow('Switch Docker Desktop to Linux containers');
  });
});

if (hasPodman) describe('on Podman', onPodman);
else {
  const declare = process.env.PERDURE_TEST_REQUIRE_ALL ? test : test.skip;
  declare(`on Podman: to run these, ${whyNoPodman}`, () => expect(whyNoPodman).toBeUndefined());
}

function onPodman() {
  const deferToEnd = useCleanup(afterAll);
  let podman: Podman;
  let engine: Settings;
  beforeAll(async () => {
    podman = await startPodman(deferToEnd);
    engine = { docker_host: podman.docker_host, image: podman.image };
  });

  const shell = async (sandbox: Sandbox, script: string) =>
    (await execute(sandbox, { argv: ['bash', '-c', script] })).output;
  const containers = async () => (await podman.cli('ps', '--all', '--quiet')).split('\n').filter(Boolean);
  const inspect = async (format: string) =>
    podman.cli('inspect', `--format=${format}`, ...(await containers()));

  test('code has no privileges, no network and no log, and cannot change the image', async () => {
    const sandbox = await service(engine)({ limits: { memory: '1GB', processes: 10 } });
    expect(await shell(sandbox, 'grep -E "CapEff|CapBnd|NoNewPrivs" /proc/self/status')).toMatch(
      /^CapEff:\s0+\nCapBnd:\s0+\nNoNewPrivs:\s1\n$/,
    );
    expect(await shell(sandbox, 'grep -o "^ *[a-z0-9]*:" /proc/net/dev')).toMatch(/^ *lo:\n$/);
    expect(await shell(sandbox, 'touch /usr/new /run/perdure/new 2>&1 | grep -c Read-only')).toBe('2\n');
    expect(await shell(sandbox, 'cat /proc/1/cmdline')).toMatch(/^\/usr\/bin\/python3\0.*supervisor\.py/);
    expect(await shell(sandbox, 'echo $FROM_IMAGE $PATH')).toMatch(/^yes .*\/opt\/tools:\/usr\/bin:\/bin/);
    expect(
      await inspect('{{.HostConfig.LogConfig.Type}} {{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}'),
    ).toBe(`none ${1.5 * 2 ** 30} 160`);
    await sandbox.close();
    expect(await containers()).toEqual([]);
  });

  test("what code writes is the service's, whoever the image runs as", async () => {
    const dir = scratchDir(defer);
    expect(await shell(await service(engine)({}, dir), 'echo made > file; id -un')).toBe('agent\n');
    const file = join(placesIn(dir).workspace, 'file');
    expect([readFileSync(file, 'utf8'), statSync(file).uid]).toEqual(['made\n', process.getuid!()]);
  });

  test('in plan mode only the scratch space can be written', async () => {
    const dir = scratchDir(defer);
    const sandbox = await service(engine)({ mode: 'plan' }, dir);
    expect(await shell(sandbox, 'touch /tmp/note file')).toMatch(/^touch: .*file.*Read-only file system\n$/);
    expect(existsSync(join(placesIn(dir).scratch, 'note'))).toBe(true);
  });

  test("mounts show the host's folders, but not the data folder or the secrets in them", async () => {
    const [project, out] = [scratchDir(defer), scratchDir(defer)];
    const dataDir = join(project, 'data');
    const secrets = [join(project, '.env'), join(dataDir, 'token')];
    mkdirSync(dataDir);
    for (const file of secrets) writeFileSync(file, 'secret');
    writeFileSync(join(project, 'notes'), 'plain');
    const mounts = [
      { host: project, at: '/mnt/project' },
      { host: dataDir, at: '/mnt/data' },
      { host: out, at: '/mnt/out', writable: true },
    ];
    const sandbox = await service(engine, dataDir, secrets)({ mounts });
    expect(await shell(sandbox, 'grep -r . /mnt')).toBe('/mnt/project/notes:plain\n');
    expect(await shell(sandbox, 'touch /mnt/out/new /mnt/project/new')).toMatch(
      /^touch: .*project.*Read-only.*\n$/,
    );
    expect(existsSync(join(out, 'new'))).toBe(true);
  });

  test('a listed host is reached through the proxy, and only so', async () => {
    const host = await listen((_, response) => response.end('x'.repeat(3_000_000)));
    const sandbox = await service(engine)({ network: { allow: [host] } });
    const fetch = `python3 -c "import urllib.request as r; print(len(r.urlopen('http://${host}').read()))"`;
    expect(await shell(sandbox, fetch)).toBe('3000000\n');
    expect(await shell(sandbox, `env -u http_proxy -u HTTP_PROXY ${fetch}`)).toContain('Connection refused');
  });

  test('sandbox.python is a virtualenv or an interpreter in the image', async () => {
    for (const python of ['/opt/venv', '/opt/venv/bin/python']) {
      const sandbox = await service({ ...engine, python })();
      expect(sandbox.enclosure.python).toBe('/opt/venv/bin/python');
      expect(await shell(sandbox, 'python -c "import sys; print(sys.prefix)"')).toBe('/opt/venv\n');
    }
  });

  test.each([
    ['/opt/absent', /not found in the image \(\/opt\/absent\)\. Set sandbox\.image/],
    ['/opt/venv/pyvenv.cfg', /permission denied/i],
    ['/usr/bin/cat', /cat: invalid option/],
  ])('%s as sandbox.python is refused with the cause, and leaves no container', async (python, cause) => {
    await expect(service({ ...engine, python })()).rejects.toThrow(cause);
    expect(await containers()).toEqual([]);
  });

  test('a container killed from outside fails its command, and the next one works', async () => {
    const start = service(engine);
    const { exited, stream } = (await start()).spawn({ argv: ['sleep', 'infinity'] });
    stream.on('error', () => undefined);
    await podman.cli('kill', ...(await containers()));
    await expect(exited).rejects.toThrow(SandboxLost);
    expect(await containers()).toEqual([]);
    expect(await shell(await start(), 'echo again')).toBe('again\n');
  });

  test("the first start removes what this data folder left, and not another's", async () => {
    const dataDir = scratchDir(defer);
    const leave = (dir: string) => podman.cli('create', `--label=perdure.data-dir=${dir}`, podman.image);
    const [ours, theirs] = [await leave(dataDir), await leave(`${dataDir}-other`)];
    defer(() => podman.cli('rm', theirs));
    const start = service(engine, dataDir);
    const first = await start();
    await start();
    const left = await podman.cli('ps', '--all', '--quiet', '--no-trunc');
    expect([left.includes(ours), left.includes(theirs)]).toEqual([false, true]);
    expect(await shell(first, 'echo alive')).toBe('alive\n');
  });

  test('a service killed with SIGKILL leaves no container', async () => {
    const dir = scratchDir(defer);
    const script = `
      import { createJiti } from 'jiti';
      const jiti = createJiti(import.meta.url);
      const { Sandboxes } = await jiti.import('./src/platform/sandbox/sandboxes.ts');
      const [settings, dataDir, environment] = JSON.parse(process.argv[1]);
      const sandbox = await new Sandboxes(settings, { env: {}, dataDir, secretFiles: [] }).start(dataDir, environment);
      sandbox.spawn({ argv: ['bash', '-c', 'touch running; sleep infinity'] });`;
    const input = JSON.stringify([
      SandboxSettings.parse({ ...engine, backend: 'docker' }),
      dir,
      Environment.parse({}),
    ]);
    const child = spawn(process.execPath, ['--input-type=module', '--eval', script, input], {
      cwd: fileURLToPath(new URL('../..', import.meta.url)),
      env: {},
      stdio: ['ignore', 'ignore', 'inherit'],
    });
    defer(() => child.kill('SIGKILL'));
    await until('the command to run', () => existsSync(join(placesIn(dir).workspace, 'running')));
    expect(await containers()).toHaveLength(1);
    child.kill('SIGKILL');
    await until('the container to go', async () => (await containers()).length === 0);
  });

  test('on hosts other than Linux, code is paused until the last reader is done', async () => {
    const dir = scratchDir(defer);
    const onLinux = await service(engine)({}, dir);
    expect('whilePaused' in onLinux.enclosure).toBe(false);
    await onLinux.close();

    const { environment } = onLinux;
    const enclosure = await docker(SandboxSettings.parse(engine), { env: {}, dataDir: dir }, 'darwin').start({
      host: placesIn(dir),
      isWorkspaceWritable: true,
      mounts: [],
      limits: environment.limits,
      hidden: [],
    });
    const sandbox = await Sandbox.open(enclosure, environment);
    defer(() => sandbox.close());
    const status = () => inspect('{{.State.Status}}');

    const done = latch();
    const slow = enclosure.whilePaused!(() => done.opened.then(status));
    await expect(enclosure.whilePaused!(() => Promise.reject(new Error('unreadable')))).rejects.toThrow(
      'unreadable',
    );
    done.open();
    expect(await slow).toBe('paused');
    expect(await shell(sandbox, 'echo resumed')).toBe('resumed\n');

    await enclosure.whilePaused!(() => sandbox.close());
    expect(await enclosure.whilePaused!(containers)).toEqual([]);
  });
}
