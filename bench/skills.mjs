// What many skills add to a prompt and to a run, through the real service. Run with `npm run bench:skills`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

const BIN = fileURLToPath(new URL('../dist/src/cli/main.js', import.meta.url));
const KEY = 'bench-key-0123456789';
const COUNTS = [15, 50, 500];
const REPEATS = 7;
const TOPICS = ['invoices', 'payslips', 'receipts', 'expenses', 'accounts'];

const root = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
const median = (values) => Math.round(values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]);

// All of one length, so that a prompt's size depends on how many it names and not on which.
function writeSkill(n) {
  const name = `office-${1000 + n}`;
  const description = `Reconcile the ${TOPICS[n % TOPICS.length]} of branch ${1000 + n}. Use at the end of a month, or when an auditor asks.`;
  mkdirSync(join(root, 'skills', name), { recursive: true });
  writeFileSync(
    join(root, 'skills', name, 'SKILL.md'),
    `---\nname: ${name}\ndescription: ${description}\n---\n${'One step of the work.\n'.repeat(100)}`,
  );
}

/** A run's first request. The model calls `shell` once, then answers. */
let opening;
const model = createServer(async (request, response) => {
  const body = await json(request);
  const isFirst = !body.messages.some(({ role }) => role === 'tool');
  if (isFirst) opening = body;
  const call = { index: 0, id: 'c', function: { name: 'shell', arguments: '{"command":"true"}' } };
  const choice = isFirst
    ? { delta: { tool_calls: [call] }, finish_reason: 'tool_calls' }
    : { delta: { content: 'Done.' }, finish_reason: 'stop' };
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
});

function launch() {
  const agent = { model: 'mock/any', tools: ['load_skill', 'shell'] };
  const config = {
    providers: { mock: { type: 'openai', base_url: `http://127.0.0.1:${model.address().port}/v1` } },
    skills: ['./skills'],
    agents: {
      usual: agent,
      listing: { ...agent, skills: { max_listed: 1000 } },
      bare: { ...agent, tools: ['shell'] },
    },
  };
  writeFileSync(join(root, 'perdure.yaml'), JSON.stringify(config));
  const { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN } = process.env;
  return spawn(process.execPath, [BIN, 'serve', '--port', '0'], {
    cwd: root,
    env: { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN, PERDURE_API_KEY: KEY },
    stdio: ['ignore', 'ignore', 'pipe'],
  });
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

async function run(url, agent) {
  const start = performance.now();
  const response = await fetch(`${url}/v1/runs?wait=120`, {
    method: 'POST',
    headers: { authorization: `Bearer ${KEY}` },
    body: JSON.stringify({ agent, input: 'Reconcile the invoices of branch 1010.' }),
  });
  const ended = await response.json();
  if (ended.status !== 'completed') throw new Error(`The run did not complete: ${JSON.stringify(ended)}`);
  const prompt = JSON.stringify([opening.messages, opening.tools]);
  return { ms: performance.now() - start, bytes: Buffer.byteLength(prompt), prompt };
}

async function measure(url, count) {
  for (let n = 0; n < count; n++) writeSkill(n);
  const [listing, usual, bare] = [await run(url, 'listing'), [], []];
  for (let n = 0; n < REPEATS; n++) {
    usual.push(await run(url, 'usual'));
    bare.push(await run(url, 'bare'));
  }
  if (!usual[0].prompt.includes('office-1010')) throw new Error('The prompt lacks the skill that fits.');
  return {
    skills: count,
    'prompt bytes': usual[0].bytes,
    'if all were listed': listing.bytes,
    'run ms': median(usual.map(({ ms }) => ms)),
    'with no skills': median(bare.map(({ ms }) => ms)),
  };
}

await once(model.listen(0, '127.0.0.1'), 'listening');
const service = launch();
const exited = once(service, 'exit');
try {
  const url = await addressOf(service);
  service.stderr.resume();
  const rows = [];
  for (const count of COUNTS) rows.push(await measure(url, count));
  console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.versions.node}; medians of ${REPEATS}`);
  console.table(rows);
  const [fifty, fiveHundred] = rows.slice(-2).map((row) => row['prompt bytes']);
  if (fiveHundred > fifty) throw new Error('The prompt is larger with 500 skills than with 50.');
} finally {
  service.kill();
  await exited;
  model.close().closeAllConnections();
  rmSync(root, { recursive: true, force: true });
}
