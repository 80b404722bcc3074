import { execFile } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { createServer, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { create } from 'tar';
import { findTemporal } from '../../../src/platform/temporal/binary.js';

const run = promisify(execFile);
const ARCHIVE = `temporal_cli_1.7.0_${process.platform}_${process.arch.replace('x64', 'amd64')}.tar.gz`;

let home: string;
let bin: string;
let cacheDir: string;
let server: Server;
let downloadUrl: string;
let archive: Buffer;
let checksums: string;
let sendArchive: (response: ServerResponse) => void;
let requests: string[];
let messages: string[];

beforeEach(async () => {
  home = await mkdtemp(join(tmpdir(), 'perdure-binary-'));
  bin = join(home, 'bin');
  cacheDir = join(home, 'cache');
  await mkdir(bin);
  requests = [];
  messages = [];
  await writeProgram(join(home, 'temporal'), 'downloaded');
  await publish(['temporal']);
  sendArchive = (response) => response.end(archive);
  server = createServer((request, response) => {
    requests.push(request.url ?? '');
    if (request.url === '/checksums.txt') response.end(checksums);
    else if (request.url === `/${ARCHIVE}`) sendArchive(response);
    else response.writeHead(404).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  downloadUrl = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
});

afterEach(async () => {
  server.close();
  server.closeAllConnections();
  await rm(home, { recursive: true });
});

function writeProgram(path: string, says: string) {
  return writeFile(path, `#!/bin/sh\nprintf ${says}\n`, { mode: 0o755 });
}

async function output(program: string) {
  return (await run(program, { env: {} })).stdout;
}

async function publish(files: string[]) {
  archive = await buffer(create({ cwd: home, gzip: true }, files));
  const sha256 = createHash('sha256').update(archive).digest('hex');
  checksums = `${'0'.repeat(64)}  another.zip\n${sha256}  ${ARCHIVE}\n`;
}

/** Puts an installer on PATH that records its call, writes a `temporal`, and then runs `ending`. */
function writeInstaller(name: string, ending = '') {
  const script = `#!${process.execPath}
    const fs = require('node:fs');
    const args = process.argv.slice(2);
    fs.writeFileSync(process.env.HOME + '/call.json', JSON.stringify({ args, env: process.env }));
    const bin = args[args.indexOf('--prefix') + 1] + '/bin';
    fs.mkdirSync(bin, { recursive: true });
    fs.writeFileSync(bin + '/temporal', '#!/bin/sh\\nprintf ${name}', { mode: 0o755 });
    ${ending}`;
  return writeFile(join(bin, name), script, { mode: 0o755 });
}

async function installerCall() {
  return JSON.parse(await readFile(join(home, 'call.json'), 'utf8')) as { args: string[]; env: object };
}

function find(env: NodeJS.ProcessEnv = {}) {
  const progress = (message: string) => messages.push(message);
  return findTemporal({ env: { PATH: bin, HOME: home, ...env }, progress, cacheDir, downloadUrl });
}

function findInAnotherProcess() {
  const script = `
    import { createJiti } from 'jiti';
    const { findTemporal } = await createJiti(import.meta.url).import('../src/platform/temporal/binary.ts');
    const options = ${JSON.stringify({ cacheDir, downloadUrl })};
    process.stdout.write(await findTemporal({ ...options, env: process.env, progress() {} }));`;
  return run(process.execPath, ['--input-type=module', '--eval', script], {
    cwd: fileURLToPath(new URL('../../..', import.meta.url)),
    env: { PATH: bin, HOME: home },
  });
}

test('the setting comes before PATH, and PATH before the cache', async () => {
  await find();
  await writeProgram(join(bin, 'temporal'), 'path');
  await writeProgram(join(home, 'chosen'), 'setting');
  expect(await output(await find())).toBe('path');
  expect(await output(await find({ PERDURE_TEMPORAL_BIN: join(home, 'chosen') }))).toBe('setting');
});

test.each(['missing', 'text', 'bin'])('a setting that is no program (%s) is refused', async (name) => {
  await writeFile(join(home, 'text'), 'not a program');
  await writeProgram(join(bin, 'temporal'), 'path');
  await expect(find({ PERDURE_TEMPORAL_BIN: join(home, name) })).rejects.toThrow(
    `PERDURE_TEMPORAL_BIN: ${join(home, name)} is not an executable file`,
  );
});

test.each(['micromamba', 'mamba', 'conda'])('%s installs from conda-forge alone, once', async (name) => {
  await writeInstaller(name);
  const program = await find();
  expect(await output(program)).toBe(name);
  expect((await installerCall()).args.join(' ')).toMatch(
    /--override-channels -c conda-forge temporalio-cli=1\.7\.0$/,
  );
  expect(await find()).toBe(program);
  expect(messages).toEqual([expect.stringContaining(`from conda-forge with ${name}`)]);
  expect(requests).toEqual([]);
});

test('the installer gets network settings and no keys', async () => {
  await writeInstaller('micromamba');
  const settings = { https_proxy: downloadUrl, SSL_CERT_FILE: join(home, 'ca.pem'), MAMBA_ROOT_PREFIX: home };
  await find({ ...settings, OPENAI_API_KEY: 'hidden', DATABASE_URL: 'hidden', CONDA_TOKEN: 'hidden' });
  const { env } = await installerCall();
  expect(env).toMatchObject(settings);
  expect(Object.values(env)).not.toContain('hidden');
});

test('when conda fails, its reason is shown and the download takes over', async () => {
  await writeInstaller('conda', `console.error('channel is down'); process.exit(1);`);
  expect(await output(await find())).toBe('downloaded');
  expect(messages).toContainEqual(expect.stringContaining('channel is down'));
});

test('the download shows progress, and is not made again', async () => {
  await writeFile(join(home, 'LICENSE'), randomBytes(10_500_000));
  await publish(['LICENSE', 'temporal']);
  const program = await find();
  expect(await output(program)).toBe('downloaded');
  expect(messages.at(-1)).toBe(`Downloaded 10 MB of ${ARCHIVE}`);
  expect(await find()).toBe(program);
  expect(requests).toEqual(['/checksums.txt', `/${ARCHIVE}`]);
});

test('a program deleted from the cache is fetched again', async () => {
  await rm(await find());
  expect(await output(await find())).toBe('downloaded');
});

test('an archive that fails its checksum is refused, and nothing of it is kept', async () => {
  sendArchive = (response) => response.end(Buffer.concat([archive, Buffer.alloc(1)]));
  await expect(find()).rejects.toThrow(`${ARCHIVE} does not match checksums.txt`);
  expect(await readdir(cacheDir, { recursive: true })).toEqual(['temporalio-cli-1.7.0']);
});

test('a download that is cut off fails, and the next one succeeds', async () => {
  sendArchive = (response) => response.write(archive.subarray(0, 20), () => response.destroy());
  await expect(find()).rejects.toThrow('other side closed');
  sendArchive = (response) => response.end(archive);
  expect(await output(await find())).toBe('downloaded');
});

test('a failure names every way tried, and the cure', async () => {
  sendArchive = (response) => response.writeHead(503).end();
  await expect(find()).rejects.toThrow(
    [
      '  - PERDURE_TEMPORAL_BIN: not set',
      '  - PATH: no temporal',
      `  - ${cacheDir}: not cached`,
      '  - conda-forge: none of micromamba, mamba, conda is on PATH',
      `  - ${downloadUrl}: ${ARCHIVE} answered HTTP 503`,
      'Install it',
    ].join('\n'),
  );
});

test('an install whose process was killed does not pass for finished', async () => {
  await writeInstaller('micromamba', `process.kill(process.ppid, 'SIGKILL');`);
  await expect(findInAnotherProcess()).rejects.toMatchObject({ signal: 'SIGKILL' });
  await rm(join(bin, 'micromamba'));
  expect(await output(await find())).toBe('downloaded');
});

test('two processes that fetch at once both get a working program', async () => {
  // Neither gets the archive until both have asked for it.
  const waiting: ServerResponse[] = [];
  sendArchive = (response) => {
    if (waiting.push(response) === 2) for (const each of waiting) each.end(archive);
  };
  for (const { stdout } of await Promise.all([findInAnotherProcess(), findInAnotherProcess()])) {
    expect(await output(stdout)).toBe('downloaded');
  }
});
