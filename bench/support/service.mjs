// The built product as a real process, and a model with no latency.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const BIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
export const KEY = 'bench-key-0123456789';

const { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN, BENCH_PROFILE, BENCH_LOG } = process.env;
export const BARE_ENV = { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN };

export const HARDWARE = `${cpus().length} × ${cpus()[0].model}, Node ${process.versions.node}`;
export const quantile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
export const median = (values) => Math.round(quantile(values, 0.5));

/**
 * `reply` gives text, `[tool, arguments]` or `{ text, calls }`, and `bill` gives its usage. Any other path is a tool, which by default
 * answers "ok".
 */
export async function startModel(
  reply,
  tool = (_body, _request, response) => response.end('ok'),
  bill = undefined,
) {
  const server = createServer(async (request, response) => {
    const body = await json(request);
    if (!request.url.endsWith('/chat/completions')) return tool(body, request, response);
    const said = reply(body);
    const calls = (Array.isArray(said) ? [said] : said.calls)?.map(([name, args], index) => ({
      index,
      id: index === 0 ? 'c' : `c${index}`,
      function: { name, arguments: JSON.stringify(args) },
    }));
    const choice = calls
      ? { delta: { content: said.text, tool_calls: calls }, finish_reason: 'tool_calls' }
      : { delta: { content: said }, finish_reason: 'stop' };
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    response.end(`data: ${JSON.stringify({ choices: [choice], usage: bill?.(body) })}\n\ndata: [DONE]\n\n`);
  });
  server.keepAliveTimeout = 600_000;
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
  return `http://127.0.0.1:${server.unref().address().port}`;
}

/** A service with this config, in a folder that `stop` deletes. BENCH_PROFILE names a folder for its CPU profile. */
export async function startService(config, env = {}, flags = [], bin = BIN) {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
  writeFileSync(
    join(dir, 'perdure.yaml'),
    JSON.stringify(typeof config === 'function' ? config(dir) : config),
  );
  const profiling = BENCH_PROFILE ? ['--cpu-prof', '--cpu-prof-dir', BENCH_PROFILE] : [];
  let exited;
  const service = {
    dir,
    async start() {
      const child = spawn(process.execPath, [...profiling, bin, 'serve', '--port', '0', ...flags], {
        cwd: dir,
        env: { ...BARE_ENV, ...env, PERDURE_API_KEY: KEY },
        stdio: ['ignore', 'ignore', 'pipe'],
      });
      exited = once(child, 'exit');
      Object.assign(service, { pid: child.pid, kill: (signal) => (child.kill(signal), exited) });
      service.url = await addressOf(child);
      if (BENCH_LOG) child.stderr.pipe(process.stderr);
      else child.stderr.resume();
    },
    async stop() {
      await service.kill();
      rmSync(dir, { recursive: true, force: true });
    },
    async call(path, body, { key = KEY, method = body ? 'POST' : 'GET' } = {}) {
      const init = { method, headers: { authorization: `Bearer ${key}` }, body: JSON.stringify(body) };
      const response = await fetch(service.url + path, init);
      return response.status === 204 ? undefined : response.json();
    },
    async reach(run, status) {
      while (['queued', 'running'].includes(run.status))
        run = await service.call(`/v1/runs/${run.id}?wait=120`);
      if (run.status !== status) throw new Error(`The run is not ${status}: ${JSON.stringify(run)}`);
      return run;
    },
    async run(submission) {
      const start = performance.now();
      const { id, output } = await service.reach(
        await service.call('/v1/runs?wait=120', submission),
        'completed',
      );
      return { id, output, ms: performance.now() - start };
    },
  };
  await service.start();
  return service;
}

export async function withService(config, work) {
  const service = await startService(config);
  return work(service).finally(service.stop);
}

async function addressOf({ stderr }) {
  const lines = [];
  for await (const line of createInterface(stderr)) {
    lines.push(line);
    if (!line.includes('"msg":"ready"')) continue;
    return `http://127.0.0.1:${JSON.parse(lines.find((each) => each.includes('"msg":"listening"'))).port}`;
  }
  throw new Error(`The service did not start:\n${lines.join('\n')}`);
}
