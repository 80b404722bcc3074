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

const BIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const KEY = 'bench-key-0123456789';

export const HARDWARE = `${cpus().length} × ${cpus()[0].model}, Node ${process.versions.node}`;
export const median = (values) => Math.round(values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]);

/** `reply` gives text, or `[tool, arguments]`. Any other path is a tool that answers "ok". */
export async function startModel(reply) {
  const server = createServer(async (request, response) => {
    const body = await json(request);
    if (!request.url.endsWith('/chat/completions')) return response.end('ok');
    const said = reply(body);
    const call = { index: 0, id: 'c', function: { name: said[0], arguments: JSON.stringify(said[1]) } };
    const choice = Array.isArray(said)
      ? { delta: { tool_calls: [call] }, finish_reason: 'tool_calls' }
      : { delta: { content: said }, finish_reason: 'stop' };
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${server.unref().address().port}`;
}

/** Runs `work` beside a service with this config, in a folder that is deleted afterwards. */
export async function withService(config, work) {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
  writeFileSync(
    join(dir, 'perdure.yaml'),
    JSON.stringify(typeof config === 'function' ? config(dir) : config),
  );
  const { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN } = process.env;
  const child = spawn(process.execPath, [BIN, 'serve', '--port', '0'], {
    cwd: dir,
    env: { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN, PERDURE_API_KEY: KEY },
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const exited = once(child, 'exit');
  try {
    const url = await addressOf(child);
    child.stderr.resume();
    const call = async (path, body) => {
      const init = {
        method: body ? 'POST' : 'GET',
        headers: { authorization: `Bearer ${KEY}` },
        body: JSON.stringify(body),
      };
      return (await fetch(url + path, init)).json();
    };
    return await work({ dir, url, pid: child.pid, call, run: (submission) => timeRun(call, submission) });
  } finally {
    child.kill();
    await exited;
    rmSync(dir, { recursive: true, force: true });
  }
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

async function timeRun(call, submission) {
  const start = performance.now();
  let run = await call('/v1/runs?wait=120', submission);
  while (run.status === 'running') run = await call(`/v1/runs/${run.id}?wait=120`);
  if (run.status !== 'completed') throw new Error(`The run did not complete: ${JSON.stringify(run)}`);
  return { id: run.id, ms: performance.now() - start, output: run.output };
}
