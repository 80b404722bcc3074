import { once } from 'node:events';
import { type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { messageOf } from '../domain/text.js';
import { STATUS_HEADING } from '../domain/transcript.js';
import { oneLine } from '../sdk/client/format.js';

/** What the model was sent. */
export interface ScriptedRequest {
  model: string;
  instructions: string;
  tools: string[];
  /** The conversation, without Perdure's status messages, which hold the time. */
  messages: { role: 'user' | 'assistant' | 'tool'; text: string }[];
  /** The results of the calls in the model's last reply. */
  results: string[];
}

/** What the model answers to one request. */
export interface ScriptedReply {
  text?: string;
  calls?: { name: string; arguments: object }[];
  /** Default: a token for every four characters. */
  usage?: { input: number; output: number };
  /** An HTTP error in place of a reply. */
  error?: { status: number; message: string };
}

/** A reply, or a function that makes one from the request. What the function throws fails the test. */
export type ScriptedStep =
  ScriptedReply | ((request: ScriptedRequest) => ScriptedReply | Promise<ScriptedReply>);

/**
 * A reply of text alone.
 * @example model.script(say('Done.'));
 */
export const say = (text: string): ScriptedReply => ({ text });

/**
 * A reply that calls a tool.
 * @example model.script(call('read_file', { path: 'a.txt' }), say('Done.'));
 */
export const call = (name: string, args: object = {}): ScriptedReply => ({
  calls: [{ name, arguments: args }],
});

/**
 * Several calls, or text and calls, in one reply.
 * @example model.script(together(say('Looking.'), call('list_files')), say('Done.'));
 */
export const together = (...replies: ScriptedReply[]): ScriptedReply => ({
  text: replies.map(({ text = '' }) => text).join(''),
  calls: replies.flatMap(({ calls = [] }) => calls),
});

/**
 * An HTTP error from the provider. A 429 or a 5xx is retried, and the retry takes the next step.
 * @example model.script(fail(503), say('Done.'));
 */
export const fail = (status: number, message = 'The script says to fail.'): ScriptedReply => ({
  error: { status, message },
});

const Content = z.union([
  z.string(),
  z
    .array(z.object({ text: z.string().default('') }))
    .transform((parts) => parts.map(({ text }) => text).join('')),
]);

const Body = z.object({
  model: z.string(),
  messages: z.array(
    z.object({ role: z.enum(['system', 'user', 'assistant', 'tool']), content: Content.nullish() }),
  ),
  tools: z.array(z.object({ function: z.object({ name: z.string() }) })).default([]),
  max_tokens: z.number().default(Infinity),
});

/**
 * A model that says only what it is told to. An unexpected request and an unused step both fail the test.
 * @example const model = (await ScriptedModel.start()).script(say('Hello')); // Serves at `model.url`.
 */
export class ScriptedModel {
  readonly requests: ScriptedRequest[] = [];
  /** The scripts, by the text that a conversation must contain. The script for '' takes all the others. */
  readonly #scripts = new Map<string, ScriptedStep[]>();
  readonly #faults: Error[] = [];
  readonly #server = createServer((request, response) => {
    if (!request.url?.endsWith('/chat/completions'))
      return refuse(response, 404, 'A scripted model only chats.');
    json(request)
      .then((body) => this.#answer(Body.parse(body), response))
      .catch((error: unknown) => {
        this.#faults.push(error as Error);
        refuse(response, 400, messageOf(error));
      });
  });

  private constructor() {}

  static async start(): Promise<ScriptedModel> {
    const model = new ScriptedModel();
    await once(model.#server.listen(0, '127.0.0.1').unref(), 'listening');
    return model;
  }

  /** A `base_url` for a provider of the type `openai`. */
  get url(): string {
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/v1`;
  }

  /** Adds steps, one for each request to come. */
  script(...steps: ScriptedStep[]): this {
    return this.scriptFor('', ...steps);
  }

  /** Adds steps for conversations in which a user's message contains `text`. Sub-agents ask in no fixed order. */
  scriptFor(text: string, ...steps: ScriptedStep[]): this {
    this.#scripts.set(text, [...(this.#scripts.get(text) ?? []), ...steps]);
    return this;
  }

  /** Throws the first fault since it was last asked. */
  assertNoFault(): void {
    const [first] = this.#faults.splice(0);
    if (first) throw first;
  }

  /** Throws the first fault, or if steps are left over. Either way the script is then empty. */
  assertDone(): void {
    const left = [...this.#scripts].filter(([, steps]) => steps.length > 0);
    this.#scripts.clear();
    this.assertNoFault();
    const describe = ([text, steps]: (typeof left)[number]) =>
      `${steps.length}${text && ` for "${text}"`}, starting with ${typeof steps[0] === 'function' ? 'a function' : JSON.stringify(steps[0])}`;
    if (left.length > 0)
      throw new Error(`The model was never asked for some of its steps: ${left.map(describe).join('; ')}`);
  }

  async stop(): Promise<void> {
    this.#server.close().closeAllConnections();
    await once(this.#server, 'close');
  }

  async #answer(body: z.infer<typeof Body>, response: ServerResponse): Promise<void> {
    const request = viewOf(body);
    const number = this.requests.push(request);
    const holds = (text: string) =>
      request.messages.some((message) => message.role === 'user' && message.text.includes(text));
    const step = (
      [...this.#scripts].find(([text, steps]) => text && steps.length > 0 && holds(text))?.[1] ??
      this.#scripts.get('')
    )?.shift();
    if (!step)
      throw new Error(
        `The script has no step for request ${number}, which ends with ${JSON.stringify(oneLine(request.messages.at(-1)?.text ?? '', 300))}.`,
      );
    const { text = '', calls = [], usage, error } = typeof step === 'function' ? await step(request) : step;
    if (error) return refuse(response, error.status, error.message);

    const tokensIn = (value: unknown) => Math.ceil(JSON.stringify(value).length / 4);
    const tool_calls = calls.map(({ name, arguments: args }, index) => ({
      index,
      id: `call_${number}_${index}`,
      type: 'function',
      function: { name, arguments: JSON.stringify(args) },
    }));
    const delta = { role: 'assistant', content: text, tool_calls };
    const finish_reason = calls.length > 0 ? 'tool_calls' : 'stop';
    const prompt_tokens = usage?.input ?? tokensIn(body);
    const completion_tokens = usage?.output ?? Math.min(tokensIn([text, calls]), body.max_tokens);
    const chunks = [
      { choices: [{ delta, finish_reason }] },
      { choices: [], usage: { prompt_tokens, completion_tokens } },
    ];
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    response.end(`${chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join('')}data: [DONE]\n\n`);
  }
}

function viewOf({ model, messages: all, tools }: z.infer<typeof Body>): ScriptedRequest {
  const messages = all.flatMap(({ role, content }) =>
    role === 'system' || (role === 'user' && content?.startsWith(STATUS_HEADING))
      ? []
      : [{ role, text: content ?? '' }],
  );
  const sinceReply = messages.slice(messages.findLastIndex(({ role }) => role === 'assistant') + 1);
  return {
    model,
    instructions: all.find(({ role }) => role === 'system')?.content ?? '',
    tools: tools.map((tool) => tool.function.name),
    messages,
    results: sinceReply.filter(({ role }) => role === 'tool').map(({ text }) => text),
  };
}

function refuse(response: ServerResponse, status: number, message: string): void {
  response
    .writeHead(status, { 'content-type': 'application/json' })
    .end(JSON.stringify({ error: { message } }));
}
