// What lies outside the product: a model that refuses what the providers refuse, and the endpoints of HTTP tools.
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text as readText } from 'node:stream/consumers';
import { DIALECTS, type Dialect, imagesIn } from './dialects.js';
import { frames } from './frames.js';
import { type Refusal, assertUsableImages } from './provider-rules.js';

export { delta } from './dialects.js';

export const PRICE = { input: 2, output: 10 };

export interface ModelRequest {
  url: string;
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
  images: { type: string; data: string }[];
  receivedAt: number;
  isClosed: boolean;
}

export interface Reply {
  text?: string;
  calls?: [name: string, args?: object | string][];
  finish?: string;
  outputTokens?: number;
  omitUsage?: boolean;
  /** More fields for the response's last event, in OpenAI's protocols. */
  envelope?: object;
  /** Answers with an HTTP error instead. */
  error?: { status: number; code?: string; message?: string; headers?: Record<string, string> };
  /** Sent in place of the chunks that `text` and `calls` would make. */
  chunks?: object[];
  /** Chunks that follow the content when the test lets them, so that it can act in the middle of a reply. */
  rest?: Promise<object[]>;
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
  /** Well-formed requests that were refused as a real provider would, and that the product may get past. */
  refusals: Refusal[] = [];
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
    this.refusals = [];
  }

  task(...lines: Line[]): Task {
    return this.taskFor(`task <${this.#tasks.length}>`, ...lines);
  }

  /** For words that the product chooses. */
  taskFor(input: string, ...lines: Line[]): Task {
    const task = new Task(input, lines);
    this.#tasks.push(task);
    return task;
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = JSON.parse((await readText(request)) || '{}');
    if (request.url === '/v1/models') return void response.end('{"data":[]}');
    const dialect = DIALECTS[request.url!];
    if (dialect) return this.#complete(dialect, body, request, response);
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

  async #complete(
    dialect: Dialect,
    body: any,
    { url, headers }: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const refuse = ({
      status,
      headers,
      code,
      message = 'refused by the test',
    }: NonNullable<Reply['error']>) => {
      response.writeHead(status, { 'content-type': 'application/json', ...headers });
      response.end(JSON.stringify(dialect.errorBody({ code, message })));
    };
    const refusal = dialect.vet(body);
    if (refusal) {
      this.refusals.push(refusal);
      return refuse(refusal);
    }
    const images = imagesIn(body);
    await assertUsableImages(images);
    const messages = dialect.messagesOf(body);
    const textsOf = (role: string): string[] => messages.filter((m) => m.role === role).map(textOf);
    const task = this.#tasks.findLast(({ input }) =>
      textsOf('user').some((text) => !isStatus(text) && text.includes(input)),
    );
    if (!task) throw new Error('a request for no scripted task');

    const turn = textsOf('assistant').length;
    const attempt = task.requests.filter((earlier) => earlier.turn === turn).length + 1;
    const request = {
      url: url!,
      body,
      headers,
      images,
      turn,
      attempt,
      results: textsOf('tool'),
      messages: messages.filter((message) => !isStatus(textOf(message))),
      userTexts: textsOf('user').filter((text) => !isStatus(text)),
      statuses: textsOf('user').filter(isStatus),
      receivedAt: performance.now(),
      isClosed: false,
    };
    task.requests.push(request);
    response.once('close', () => (request.isClosed = true));
    const line = task.lines[turn] ?? task.lines.at(-1)!;
    const reply = typeof line === 'function' ? await line(request) : line;
    if (reply.error) return refuse(reply.error);

    const { usage, usd } = billFor(body, reply);
    task.billedUsd += usd;
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    await new Promise((resolve) =>
      response.write(frames(reply.chunks ?? dialect.content(reply, turn, usage)), resolve),
    );
    if (reply.rest) response.write(frames(await reply.rest));
    if (reply.after === 'hang') return;
    if (reply.after === 'reset') return void response.destroy();
    if (reply.after === 'end') return void response.end();
    response.end(
      frames(dialect.ending(reply, turn, usage)) + (url!.includes('chat') ? 'data: [DONE]\n\n' : ''),
    );
  }
}

/** What the provider reports and charges for a reply, also for one that it does not finish. */
export function billFor(body: any, reply: Reply) {
  const usage = {
    prompt_tokens: Math.ceil(
      Buffer.byteLength(JSON.stringify([body.messages ?? body.input, body.tools])) / 3,
    ),
    completion_tokens: Math.min(
      reply.outputTokens ?? 5,
      body.max_tokens ?? body.max_completion_tokens ?? body.max_output_tokens,
    ),
  };
  return { usage, usd: (usage.prompt_tokens * PRICE.input + usage.completion_tokens * PRICE.output) / 1e6 };
}

const isStatus = (text: string) => text.startsWith('[Perdure] Status\n');

export function textOf({ content }: any): string {
  return Array.isArray(content) ? content.map((part) => part.text ?? '').join('') : (content ?? '');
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
