// The one task that every contender does, and the model and the tool that it does it with.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const RESULT_BYTES = 2048;

/** `turns` model calls, each but the last calling the tool. With `stream`, the last trickles out. */
export class Task {
  static all = [];
  /** When each model call and each tool call arrived. */
  askedAt = [];
  calledAt = [];

  constructor(turns, { tool = 'look', stream } = {}) {
    Object.assign(this, { turns, tool, stream, id: Task.all.push(this) - 1 });
    this.input = `Do task ${this.id}.`;
  }

  /** The times from each model call to the next. */
  get turnMs() {
    return this.askedAt.slice(1).map((at, index) => at - this.askedAt[index]);
  }
}

/** A turn as it is with a real model: 100 tokens over 2 s, and then three calls of 200 ms, one with an outside effect. */
export const REALISTIC = { tokens: 100, everyMs: 20, tools: ['look', 'look', 'pay'], toolMs: 200 };

export class RealisticTask extends Task {
  isRealistic = true;
  /** How long the model took in each turn, and the slowest of that turn's calls. */
  modelMs = [];
  toolMs = [];

  get ownMs() {
    return [...this.modelMs, ...this.toolMs].reduce((sum, ms) => sum + ms, 0);
  }
}

/** Each is different and none compresses well, or a database would get its storage cheaply. */
function resultOf({ task, page, part = 0 }) {
  const noise = createHash('shake256', { outputLength: RESULT_BYTES })
    .update(`${task} ${page} ${part}`)
    .digest('base64');
  return `page ${page}: ${noise.replace(/[+/0-9]/g, ' ')}`.slice(0, RESULT_BYTES);
}

async function chat({ messages, tools }, bytes, response) {
  const task = Task.all[/Do task (\d+)\./.exec(messages.find(({ role }) => role === 'user').content)?.[1]];
  const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  const say = (delta, finish_reason) => send({ choices: [{ delta, finish_reason }] });
  const page =
    Number(/page (\d+)/.exec(messages.findLast(({ role }) => role === 'tool')?.content)?.[1] ?? 0) + 1;
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  if (tools) task.askedAt.push(performance.now());
  if (!tools) say({ content: 'Earlier pages were read.' }, 'stop');
  else if (task.isRealistic) {
    const began = performance.now();
    const isLast = page === task.turns;
    for (let sent = 1; sent <= REALISTIC.tokens; sent++) {
      await sleep(began + sent * REALISTIC.everyMs - performance.now());
      say({ content: isLast && sent === REALISTIC.tokens ? 'Done.' : 'word ' });
    }
    const tool_calls = REALISTIC.tools.map((name, index) => ({
      index,
      id: `call_${page}_${index}`,
      type: 'function',
      function: { name, arguments: JSON.stringify({ task: task.id, page, part: index }) },
    }));
    say(isLast ? {} : { tool_calls }, isLast ? 'stop' : 'tool_calls');
    task.modelMs.push(performance.now() - began);
  } else if (page < task.turns) {
    const call = { name: task.tool, arguments: JSON.stringify({ task: task.id, page }) };
    say({ tool_calls: [{ index: 0, id: `call_${page}`, type: 'function', function: call }] }, 'tool_calls');
  } else {
    await task.stream?.beforeFirst?.();
    // Each token is the time at which it left.
    for (let sent = 0; sent < (task.stream?.tokens ?? 0) && !response.destroyed; sent++) {
      await sleep(task.stream.everyMs);
      say({ content: `${performance.now().toFixed(1)} ` });
    }
    say({ content: 'Done.' }, 'stop');
  }
  send({ choices: [], usage: { prompt_tokens: Math.ceil(bytes / 4), completion_tokens: 20 } });
  response.end('data: [DONE]\n\n');
}

export async function startOutside() {
  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    if (!body) return response.destroy();
    if (request.url.endsWith('/chat/completions'))
      return chat(body, Number(request.headers['content-length']), response);
    const [task, began] = [Task.all[body.task], performance.now()];
    task.calledAt.push(began);
    if (task.isRealistic) {
      await sleep(REALISTIC.toolMs);
      task.toolMs[body.page - 1] = Math.max(task.toolMs[body.page - 1] ?? 0, performance.now() - began);
    }
    response.end(resultOf(body));
  });
  server.keepAliveTimeout = 600_000;
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
  return `http://127.0.0.1:${server.unref().address().port}`;
}

export const INSTRUCTIONS = 'Read every page.';
export const LOOK = {
  description: 'Reads a page',
  parameters: {
    type: 'object',
    properties: { task: { type: 'number' }, page: { type: 'number' }, part: { type: 'number' } },
  },
};

export function configFor(outside, model = {}) {
  const reader = {
    model: 'mock',
    instructions: INSTRUCTIONS,
    tools: ['look', 'pay'],
    budget: { max_turns: 10_000, soft_turns: 10_000 },
  };
  return {
    providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
    models: { mock: { provider: 'mock', id: 'mock', price: { input: 0.01, output: 0.01 }, ...model } },
    tools: {
      look: { type: 'http', url: `${outside}/look`, effect: 'read', ...LOOK },
      pay: { type: 'http', url: `${outside}/pay`, effect: 'external', ...LOOK },
    },
    agents: { reader, payer: { ...reader, approval: { policy: 'auto' } } },
  };
}
