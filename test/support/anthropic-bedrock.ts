import assert from 'node:assert/strict';
import { once } from 'node:events';
import { type IncomingHttpHeaders, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, beforeAll } from '@jest/globals';
import fc from 'fast-check';
import { Effort, type ModelSpec } from '../../src/domain/definition.js';
import type { CallResult, Image, ModelReply, TranscriptEntry } from '../../src/domain/transcript.js';
import type { ModelCall, Prompt } from '../../src/models/provider.js';

export interface Answer {
  status?: number;
  headers: Record<string, string>;
  body: Buffer;
  /** Offsets at which the body is split into writes, modulo its length. */
  cuts?: number[];
  after?: 'reset' | 'hang';
}

/** A loopback server that gives `answer` to each request, unless `refusal` has another. */
export function useModelServer(refusal: (url: string, body: any) => Answer | undefined) {
  const state = {
    url: '',
    answer: undefined as unknown as Answer,
    requests: [] as { url: string; headers: IncomingHttpHeaders; body: any; closed: Promise<unknown> }[],
  };
  const server = createServer(async (request, response) => {
    const body = JSON.parse(Buffer.concat(await request.toArray()).toString());
    state.requests.push({
      url: request.url!,
      headers: request.headers,
      body,
      closed: once(response, 'close'),
    });
    const {
      status = 200,
      headers,
      body: bytes,
      cuts = [],
      after,
    } = refusal(request.url!, body) ?? state.answer;
    response.writeHead(status, headers);
    for (const piece of splitAt([...bytes], cuts)) {
      await new Promise((sent) => response.write(Buffer.from(piece), sent));
      await nextTurn();
    }
    if (after === 'reset') response.destroy();
    else if (after !== 'hang') response.end();
  });
  beforeAll(async () => {
    await once(server.listen(0, '127.0.0.1'), 'listening');
    state.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  });
  afterAll(() => {
    server.closeAllConnections();
    server.close();
  });
  return state;
}

export function jsonAnswer(status: number, body: object, headers: Record<string, string> = {}): Answer {
  return {
    status,
    headers: { 'content-type': 'application/json', ...headers },
    body: Buffer.from(JSON.stringify(body)),
  };
}

export function splitAt<T>(items: T[], cuts: number[]): T[][] {
  const starts = [0, ...cuts.map((cut) => cut % (items.length + 1))].sort((a, b) => a - b);
  return starts.map((start, n) => items.slice(start, starts[n + 1]));
}

export const splitText = (text: string, cuts: number[]) =>
  splitAt([...text], cuts).map((piece) => piece.join(''));

export function assertNotBlank(text: string): void {
  assert.match(text, /[^\s\u0085]/, 'text must not be blank');
}

export function assertWellFormed(body: unknown): void {
  JSON.stringify(body, (key, value) => {
    assert(key.isWellFormed() && (typeof value !== 'string' || value.isWellFormed()), 'lone surrogate');
    return value;
  });
}

/** The rules that both APIs have for turns, over each one's own blocks. */
export function assertValidTurns(
  messages: { role: string; content: any[] }[],
  read: {
    callId(block: any): string | undefined;
    resultId(block: any): string | undefined;
    isThinking(block: any): boolean;
  },
  { hasTools, thinksOnBudget }: { hasTools: boolean; thinksOnBudget: boolean },
): void {
  assert(messages.length > 0, 'at least one message is required');
  const seen = new Set<string>();
  let open: string[] = [];
  let asked = 0;
  for (const [index, { role, content }] of messages.entries()) {
    assert.equal(role, index % 2 ? 'assistant' : 'user', 'roles must alternate');
    assert(content.length > 0, 'content must not be empty');
    const answered = content.flatMap((block) => read.resultId(block) ?? []);
    assert.deepEqual(answered, open, 'each call needs its result in the next message');
    assert.deepEqual(content.slice(0, open.length).map(read.resultId), open, 'results must come first');
    if (role === 'user' && answered.length === 0) asked = index;
    open = content.flatMap((block) => read.callId(block) ?? []);
    for (const id of open) {
      assert(hasTools, 'tools must be defined');
      assert.match(id, /^[\w-]{1,64}$/);
      assert(!seen.has(id), 'ids must be unique');
      seen.add(id);
    }
    assert(!read.isThinking(content.at(-1)), 'the final block cannot be thinking');
  }
  assert.deepEqual(open, [], 'each call needs its result');
  const opening = messages[asked + 1];
  assert(
    !thinksOnBudget || !opening || read.isThinking(opening.content[0]),
    'the turn must start with thinking',
  );
}

export function assertValidThinking(
  modelId: string,
  { thinking, output_config }: any,
  maxTokens: number,
): void {
  if (thinking?.type === 'enabled') {
    assert.doesNotMatch(modelId, /claude-[a-z]+-(4-[78]|5)/, 'thinking.type.enabled is not supported');
    assert(
      thinking.budget_tokens >= 1024 && thinking.budget_tokens < maxTokens,
      'budget_tokens is out of range',
    );
  }
  if (thinking?.type === 'adaptive')
    assert.match(modelId, /claude-[a-z]+-(4-[678]|5)/, 'adaptive is not supported');
  if (thinking?.type === 'disabled')
    assert.doesNotMatch(modelId, /fable|mythos|(opus|sonnet)-5-5/, 'disabled is not supported');
  assert(
    [undefined, 'low', 'medium', 'high', 'xhigh', 'max'].includes(output_config?.effort),
    'unknown effort',
  );
}

export const TOOL = { name: 'f', description: '', parameters: { type: 'object' } };
export const IMAGE = { media_type: 'image/png', hash: 'h' } as const;
export const STRICT_SCHEMA = {
  type: 'object',
  properties: { n: { type: 'integer' } },
  required: ['n'],
  additionalProperties: false,
};

export type CallOptions = Partial<Omit<ModelCall, 'model' | 'prompt'> & Prompt> & {
  model?: Partial<ModelSpec>;
};

export function callTo(
  id: string,
  {
    model,
    instructions = '',
    tools = [TOOL],
    transcript = [user('Hi')],
    outputSchema,
    ...rest
  }: CallOptions = {},
): ModelCall {
  return {
    model: {
      name: 'm',
      provider: 'mock',
      id,
      context_window: null,
      max_output_tokens: 4096,
      price: null,
      params: {},
      ...model,
    },
    prompt: { instructions, tools, transcript, outputSchema },
    maxOutputTokens: 4096,
    signal: new AbortController().signal,
    imageData: () => 'aW1n',
    onChunk: () => {},
    ...rest,
  };
}

export function user(text: string): TranscriptEntry {
  return { role: 'user', text };
}

export function turn(reply: Partial<ModelReply>, results?: CallResult[]): TranscriptEntry {
  const whole: ModelReply = { provider: 'other', model: 'other', text: '', calls: [], stop: 'end', ...reply };
  return {
    role: 'assistant',
    reply: whole,
    results: results ?? whole.calls.map(() => ({ text: 'done', isError: false })),
  };
}

export const callOf = (id: string, args = '{}', name = 'f') => ({ id, name, arguments: args });

export const anyCuts = fc.array(fc.nat(), { maxLength: 8 });
export const anyWords = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 12 });

/** Any call that the provider interface allows. `extras` are what the model's own replies may hold. */
export function anyCall(modelIds: string[], extras: ModelReply['extra'][]): fc.Arbitrary<ModelCall> {
  const text = fc.oneof(
    fc.constantFrom('', ' \n', '\u0085', '\ud83d', '\\ud83d', 'a\0', 'Hello'),
    fc.string(),
  );
  const images = fc.constantFrom<Image[] | undefined>(undefined, [], [IMAGE]);
  const call = fc.record({
    id: fc.oneof(fc.constantFrom('', 'a', 'c00000001', 'functions.f:0', 'x'.repeat(99)), text),
    name: fc.oneof(fc.constantFrom('f', 'a.b', 'n'.repeat(200)), text),
    arguments: fc.oneof(fc.constantFrom('{"a', '[]', 'null', '{"\\ud83d":"\\\\\\udc00"}', '{"n":1}'), text),
  });
  const asked = fc.record({ role: fc.constant('user' as const), text, images });
  return fc.constantFrom(...modelIds).chain((id) => {
    const answered = fc
      .record({
        provider: fc.constantFrom('mock', 'mock', 'other'),
        model: fc.constantFrom(id, id, 'other'),
        text: fc.oneof(fc.constant('Hello'), text),
        stop: fc.constantFrom('end', 'end', 'length', 'refusal', 'pause', 'cut_off'),
        extra: fc.constantFrom(undefined, { reasoning_content: 'hm' }, ...extras),
        pairs: fc.array(fc.tuple(call, fc.record({ text, isError: fc.boolean(), images })), { maxLength: 3 }),
      })
      .map(({ pairs, ...reply }) =>
        turn(
          { ...reply, calls: pairs.map(([made]) => made) },
          pairs.map(([, result]) => result),
        ),
      );
    return fc
      .record({
        first: asked,
        rest: fc.array(fc.oneof(asked, answered, answered), { maxLength: 6 }),
        instructions: text,
        tools: fc.constantFrom<Prompt['tools']>(
          [],
          [TOOL],
          [{ ...TOOL, description: '\ud83d', parameters: { anyOf: [{}] } }],
        ),
        effort: fc.constantFrom(undefined, ...Effort.options),
        maxOutputTokens: fc.constantFrom(1, 1024, 1400, 64_000),
      })
      .map(({ first, rest, effort, ...options }) => {
        const last = rest.at(-1);
        const isAnswered =
          last?.role === 'assistant' && last.reply.calls.length === 0 && last.reply.stop !== 'pause';
        return callTo(id, {
          ...options,
          model: { effort },
          transcript: [first, ...rest, ...(isAnswered ? [first] : [])],
        });
      });
  });
}
