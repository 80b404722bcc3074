import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { scratchDir } from './hooks.js';

const ENV = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' };

/** Git's own `http-backend` behind a password, serving `team/app.git` with two commits on `main`. */
export async function startGitServer(
  defer: (cleanup: () => unknown) => void,
  password: string,
  files: Record<string, string>,
) {
  const root = scratchDir(defer);
  const run = (cwd: string, ...args: string[]) =>
    execFileSync('git', ['-c', 'user.name=t', '-c', 'user.email=t@localhost', ...args], {
      cwd,
      env: ENV,
      encoding: 'utf8',
    }).trim();
  const seed = join(root, 'seed');
  mkdirSync(seed);
  run(seed, 'init', '-q', '-b', 'main');
  run(seed, 'commit', '-q', '--allow-empty', '-m', 'Start');
  for (const [path, text] of Object.entries(files)) writeFileSync(join(seed, path), text);
  run(seed, 'add', '-A');
  run(seed, 'commit', '-q', '-m', 'Add the app');
  run(root, 'clone', '-q', '--bare', 'seed', 'team/app.git');

  const server = {
    url: '',
    pushes: 0,
    /** Awaited once a push has been applied, before it is answered. */
    afterPush: async () => {},
    git: (...args: string[]) => run(join(root, 'team/app.git'), ...args),
  };
  const http = createServer(async (request, response) => {
    if (request.headers.authorization !== `Basic ${btoa(`x-access-token:${password}`)}`) {
      return void response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
    }
    const url = new URL(request.url!, 'http://localhost');
    const env = {
      ...ENV,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: '1',
      REMOTE_USER: 'agent',
      PATH_INFO: url.pathname,
      QUERY_STRING: url.search.slice(1),
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers['content-type'],
      HTTP_CONTENT_ENCODING: request.headers['content-encoding'],
      HTTP_GIT_PROTOCOL: request.headers['git-protocol'] as string,
    };
    const backend = spawn('git', ['http-backend'], { env, stdio: ['pipe', 'pipe', 'ignore'] });
    request.pipe(backend.stdin).on('error', () => {});
    const output = await buffer(backend.stdout);
    if (url.pathname.endsWith('/git-receive-pack')) {
      server.pushes += 1;
      await server.afterPush();
    }
    const split = output.indexOf('\r\n\r\n');
    const { Status = '200', ...headers } = Object.fromEntries(
      output
        .toString('latin1', 0, split)
        .split('\r\n')
        .map((line) => line.split(': ')),
    );
    response.writeHead(parseInt(Status), headers).end(output.subarray(split + 4));
  });
  await once(http.listen(0, '127.0.0.1'), 'listening');
  defer(() => http.close().closeAllConnections());
  server.url = `http://127.0.0.1:${(http.address() as AddressInfo).port}`;
  return server;
}
