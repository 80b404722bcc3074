// What lies outside the product: a model that speaks Chat Completions, and the endpoints of HTTP tools.
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text as readText } from 'node:stream/consumers';

export const PRICE = { input: 2, output: 10 };

export interface ModelRequest {
  body: any;
  headers: IncomingMessage['headers'];
  /** How many replies the transcript already holds. */
  turn: number;
  /** 1 for the first request of this turn. */
  attempt: number;
  results: string[];
  /** These two are without the statuses. */
  messages: any[];
  userTexts: string[];
  statuses: string[];
  receivedAt: number;
  isClosed: boolean;
}

export interface Reply {
  text?: string;
  calls?: [name: string, args?: object | string][];
  finish?: string;
  outputTokens?: number;
  omitUsage?: boolean;
  /** Answers with an HTTP error instead. */
  error?: { status: number; code?: string; message?: string; headers?: Record<string, string> };
  /** Sent in place of the chunks that `text` and `calls` would make. */
  chunks?: object[];
  /** After the content: leave the stream open, end it unfinished, or reset the connection. */
  after?: 'hang' | 'end' | 'reset';
}

type Line = Reply | ((request: ModelRequest) => Reply | Promise<Reply>);

export interface Hit {
  tool: string;
  url: string;
  args: any;
  headers: IncomingMessage['headers'];
}

type ToolAnswer =
  string | Buffer | { status: number; body?: string; headers?: Record<string, string> } | { reset: true };

export const answer = (text: string): Reply => ({ text });
export const use = (name: string, args: object | string = {}): Reply => ({ calls: [[name, args]] });
export const delta = (fields: object, finish_reason: string | null = null) => ({
  choices: [{ delta: fields, finish_reason }],
});

/** One scripted conversation. The model knows it by its `input`, so tests can share a service. */
export class Task {
  requests: ModelRequest[] = [];
  billedUsd = 0;

  constructor(
    readonly input: string,
    /** By turn; the last line repeats. */
    public lines: Line[],
  ) {}

  get last(): ModelRequest {
    return this.requests.at(-1)!;
  }
}

export class Outside {
  url = '';
  hits: Hit[] = [];
  tools: Record<string, (hit: Hit) => ToolAnswer | Promise<ToolAnswer>> = {};
  /** Requests that a real provider would have refused. Tests end by asserting that there are none. */
  complaints: string[] = [];
  #tasks: Task[] = [];
  #server = createServer((request, response) => {
    this.#serve(request, response).catch((error) => {
      this.complaints.push(String(error));
      response.writeHead(400).end(JSON.stringify({ error: { message: String(error) } }));
    });
  });

  async start(): Promise<void> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  reset(): void {
    this.hits = [];
    this.tools = {};
    this.complaints = [];
  }

  task(...lines: Line[]): Task {
    const task = new Task(`task <${this.#tasks.length}>`, lines);
    this.#tasks.push(task);
    return task;
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = JSON.parse((await readText(request)) || '{}');
    if (request.url === '/v1/chat/completions') return this.#chat(body, request, response);
    const hit = {
      tool: request.url!.split(/[/?]/)[2]!,
      url: request.url!,
      args: body,
      headers: request.headers,
    };
    this.hits.push(hit);
    const result = await (this.tools[hit.tool]?.(hit) ?? `${hit.tool} did ${JSON.stringify(body)}`);
    if (typeof result === 'string' || Buffer.isBuffer(result)) response.end(result);
    else if ('reset' in result) response.destroy();
    else response.writeHead(result.status, result.headers).end(result.body);
  }

  async #chat(body: any, { headers }: IncomingMessage, response: ServerResponse): Promise<void> {
    const textsOf = (role: string): string[] => body.messages.filter((m: any) => m.role === role).map(textOf);
    assertValidTranscript(body.messages);
    const task = this.#tasks.findLast(({ input }) =>
      textsOf('user').some((text) => !isStatus(text) && text.includes(input)),
    );
    if (!task) throw new Error('a request for no scripted task');

    const turn = textsOf('assistant').length;
    const attempt = task.requests.filter((earlier) => earlier.turn === turn).length + 1;
    const request = {
      body,
      headers,
      turn,
      attempt,
      results: textsOf('tool'),
      messages: body.messages.filter((message: any) => !isStatus(textOf(message))),
      userTexts: textsOf('user').filter((text) => !isStatus(text)),
      statuses: textsOf('user').filter(isStatus),
      receivedAt: performance.now(),
      isClosed: false,
    };
    task.requests.push(request);
    response.once('close', () => (request.isClosed = true));
    const line = task.lines[turn] ?? task.lines.at(-1)!;
    const reply = typeof line === 'function' ? await line(request) : line;
    if (reply.error) {
      const { status, headers, code, message = 'refused by the test' } = reply.error;
      response.writeHead(status, { 'content-type': 'application/json', ...headers });
      return void response.end(JSON.stringify({ error: { code, message } }));
    }

    const { usage, usd } = billFor(body, reply);
    task.billedUsd += usd;
    const frames = (chunks: object[]) => chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join('');
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    await new Promise((resolve) =>
      response.write(frames(reply.chunks ?? contentChunks(reply, turn)), resolve),
    );
    if (reply.after === 'hang') return;
    if (reply.after === 'reset') return void response.destroy();
    if (reply.after === 'end') return void response.end();
    const ending = [
      delta({}, reply.finish ?? (reply.calls ? 'tool_calls' : 'stop')),
      ...(reply.omitUsage ? [] : [{ choices: [], usage }]),
    ];
    response.end(`${frames(ending)}data: [DONE]\n\n`);
  }
}

/** What the provider reports and charges for a reply, also for one that it does not finish. */
export function billFor(body: any, reply: Reply) {
  const usage = {
    prompt_tokens: Math.ceil(Buffer.byteLength(JSON.stringify([body.messages, body.tools])) / 3),
    completion_tokens: Math.min(reply.outputTokens ?? 5, body.max_tokens),
  };
  return { usage, usd: (usage.prompt_tokens * PRICE.input + usage.completion_tokens * PRICE.output) / 1e6 };
}

const isStatus = (text: string) => text.startsWith('[Perdure] Status\n');

export function textOf({ content }: any): string {
  return Array.isArray(content) ? content.map((part) => part.text ?? '').join('') : (content ?? '');
}

function contentChunks({ text = '', calls = [] }: Reply, turn: number): object[] {
  return [
    delta({ role: 'assistant' }),
    ...text.split(/(?<= )/).map((content) => delta({ content })),
    ...calls.map(([name, args = {}], index) => {
      const fn = { name, arguments: typeof args === 'string' ? args : JSON.stringify(args) };
      return delta({ tool_calls: [{ index, id: `t${turn}c${index}`, type: 'function', function: fn }] });
    }),
  ];
}

function assertValidTranscript(messages: any[]): void {
  let awaited: string[] = [];
  for (const message of messages) {
    const { role, tool_calls = [], tool_call_id } = message;
    if (!textOf(message).isWellFormed()) throw new Error('a lone surrogate');
    if (role === 'tool') {
      if (awaited.shift() !== tool_call_id) throw new Error('a result out of order');
    } else {
      if (awaited.length > 0) throw new Error('a call with no result');
      awaited = tool_calls.map((call: any) => (JSON.parse(call.function.arguments), call.id));
      if (awaited.includes('') || new Set(awaited).size < awaited.length)
        throw new Error('a missing or repeated call id');
    }
  }
  if (awaited.length > 0) throw new Error('a call with no result');
}

/** The agent `clerk`, with an HTTP tool of each effect, and `free`, which is the same but never asks. */
export function configFor(outside: Outside): any {
  const tool = (name: string, effect: string) => ({
    type: 'http',
    url: `${outside.url}/tool/${name}`,
    description: `Does ${name}`,
    parameters: { type: 'object', properties: { n: { type: 'number' } } },
    effect,
  });
  const clerk = {
    model: 'small',
    instructions: 'Keep the books.',
    tools: ['look', 'save', 'pay', 'ask_human'],
  };
  return {
    providers: { mock: { type: 'openai', base_url: `${outside.url}/v1`, api_key_env: 'MODEL_KEY' } },
    models: { small: { provider: 'mock', id: 'small-1', max_output_tokens: 1000, price: PRICE } },
    tools: { look: tool('look', 'read'), save: tool('save', 'idempotent'), pay: tool('pay', 'external') },
    agents: { clerk, free: { ...clerk, approval: { policy: 'auto' } } },
  };
}
