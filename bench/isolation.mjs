// Whether one run's schema or replies can stop the rest. Run with `npm run bench:isolation`.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { HARDWARE, median, startModel, startService, withService } from './support/service.mjs';
import { residentMb, sqliteBytes } from './support/sizes.mjs';

const [HOSTILE_RUNS, SAMPLES, MAX_SLOWDOWN] = [50, 15, 3];
const [RUNS, REPLIES, REPLY_BYTES, HEAP_MB, MAX_GROWTH_MB] = [24, 8, 16_000_000, 512, 5];

const configFor = (url, more = {}) => ({
  providers: { mock: { type: 'openai', base_url: `${url}/v1` } },
  models: { any: { provider: 'mock', id: 'any', context_window: 200_000, price: { input: 0, output: 0 } } },
  agents: { clerk: { model: 'any', tools: Object.keys(more.tools ?? {}) } },
  ...more,
});

/** The other tenant's run has a pattern too, so it needs the same threads as the hostile ones. */
async function besideHostileSchemas() {
  let calls = 0;
  const model = await startModel(() =>
    JSON.stringify({ title: `Quarterly report for the northern region and the southern region, ${calls++}` }),
  );
  const schemaWith = (pattern) => ({ type: 'object', properties: { title: { type: 'string', pattern } } });
  return withService(configFor(model), async (service) => {
    const { key } = await service.call('/v1/keys', { tenant: 'other', roles: ['submit'] });
    const submit = (n) =>
      fetch(`${service.url}/v1/runs`, {
        method: 'POST',
        headers: { authorization: `Bearer ${key}` },
        // Each has a schema of its own, so nothing that is learnt of one helps with the next.
        body: JSON.stringify({
          agent: 'clerk',
          input: 'x',
          output_schema: schemaWith(`^(\\w+\\s?)*(?:${n})?$`),
        }),
      });
    const sample = async () => {
      const times = [];
      while (times.length < SAMPLES) {
        times.push(
          (await service.run({ agent: 'clerk', input: 'x', output_schema: schemaWith('^Quarterly') })).ms,
        );
        await sleep(300);
      }
      return { median: median(times), slowest: Math.round(Math.max(...times)) };
    };
    await sample();
    const alone = await sample();
    const before = calls;
    await Promise.all(Array.from({ length: HOSTILE_RUNS }, (_, n) => submit(n)));
    while (calls < before + HOSTILE_RUNS) await sleep(20);
    return { alone, beside: await sample() };
  });
}

/** Every reply differs, so that none is stored only once. */
async function withLargeReplies() {
  const rest = Buffer.from('{"id":1,"name":"some customer"},'.repeat(REPLY_BYTES / 32)).subarray(32);
  let served = 0;
  const server = createServer(async (request, response) => {
    const { messages } = await json(request);
    if (!messages) return void response.write(String(served++).padEnd(32), () => response.end(rest));
    const tool_calls = Array.from({ length: REPLIES }, (_, index) => ({
      index,
      id: `c${index}`,
      function: { name: 'list', arguments: '{}' },
    }));
    const choice = messages.some(({ role }) => role === 'tool')
      ? { delta: { content: 'Done.' }, finish_reason: 'stop' }
      : { delta: { tool_calls }, finish_reason: 'tool_calls' };
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  const tools = {
    list: { type: 'http', url: `${url}/list`, description: 'Lists customers', effect: 'read' },
  };
  const service = await startService(configFor(url, { tools }), {
    NODE_OPTIONS: `--max-old-space-size=${HEAP_MB}`,
  });
  let [peakMb, slowestMs, isDone] = [0, 0, false];
  const watch = async () => {
    for (; !isDone; await sleep(500)) {
      const from = performance.now();
      await fetch(`${service.url}/healthz`);
      slowestMs = Math.max(slowestMs, performance.now() - from);
      peakMb = Math.max(peakMb, residentMb(service.pid));
    }
  };
  try {
    const database = join(service.dir, '.perdure', 'perdure.db');
    const [before, start] = [sqliteBytes(database), performance.now()];
    const runs = Promise.all(Array.from({ length: RUNS }, () => service.run({ agent: 'clerk', input: 'x' })));
    await Promise.all([runs.finally(() => (isDone = true)), watch()]);
    return {
      seconds: Math.round((performance.now() - start) / 1000),
      'replies sent': served,
      'database growth, MB': Number(((sqliteBytes(database) - before) / 1e6).toFixed(1)),
      'peak resident MB': Math.round(peakMb),
      'slowest /healthz, ms': Math.round(slowestMs),
    };
  } finally {
    await service.stop();
  }
}

console.log(HARDWARE);
const times = await besideHostileSchemas();
const slowdown = times.beside.median / times.alone.median;
console.table(times);
console.log(
  `Beside ${HOSTILE_RUNS} hostile schemas a run takes ${slowdown.toFixed(1)} times as long; the target is ${MAX_SLOWDOWN}.`,
);
const large = await withLargeReplies();
console.table(large);
console.log(
  `${RUNS} runs of ${REPLIES} large replies completed in a heap of ${HEAP_MB} MB; the target for growth is ${MAX_GROWTH_MB} MB.`,
);
if (slowdown > MAX_SLOWDOWN || large['database growth, MB'] >= MAX_GROWTH_MB) process.exitCode = 1;
