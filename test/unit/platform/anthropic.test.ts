import { expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import type { Effort } from '../../../src/domain/definition.js';
import type { JsonObject } from '../../../src/domain/json.js';
import { buildRequest, complete } from '../../../src/platform/models/anthropic/adapter.js';
import { ProviderSettings } from '../../../src/platform/models/settings.js';
import {
  assertValidAnthropicRequest,
  errorEvent,
  eventsOf,
  refusal,
  sse,
  useAnthropic,
} from '../../support/anthropic.js';
import { closedPort } from '../../support/closed-port.js';
import { useCleanup } from '../../support/hooks.js';
import { anyCall, anyCuts, anyWords } from '../../support/model-arbitraries.js';
import {
  type CallOptions,
  IMAGE,
  STRICT_SCHEMA,
  callOf,
  callTo,
  turn,
  user,
} from '../../support/model-calls.js';
import { type Answer, frames, jsonAnswer } from '../../support/model-server.js';

const server = useAnthropic();
const defer = useCleanup();
const MODEL = 'claude-sonnet-4-5';
const settingsOf = (given: object = {}) =>
  ProviderSettings.parse({ type: 'anthropic', base_url: server.url, prompt_cache: false, ...given });

async function ask(answer: Answer, options?: CallOptions, settings?: object, apiKey?: string): Promise<any> {
  server.answer = answer;
  const result = await complete({ settings: settingsOf(settings), apiKey, env: {} }, callTo(MODEL, options));
  return { ...result, request: server.requests.at(-1) };
}

function requestFor(options: CallOptions, settings?: object): any {
  const request = buildRequest(settingsOf(settings), callTo(MODEL, options));
  assertValidAnthropicRequest(request);
  return request;
}

const text = (words: string) => ({ type: 'text', text: words });
const thinking = (words: string, signature = 'sig') => ({ type: 'thinking', thinking: words, signature });
const toolUse = (id: string, input: unknown) => ({ type: 'tool_use', id, name: 'f', input });
const search = (input: unknown) => ({ type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input });
const HELLO = eventsOf([text('Hello')]);

test('thinking and unknown blocks go back as received and in order, to the same model only', async () => {
  const blocks = (input: unknown) => [
    thinking(''),
    { type: 'redacted_thinking', data: 'xyz' },
    text('One. '),
    { type: 'novelty', detail: [1] },
    thinking('hm'),
    { ...toolUse('toolu_1', input), caller: { type: 'direct' } },
    text('Two.'),
  ];
  const { reply } = await ask(sse(eventsOf(blocks('{"n":1}'), 'tool_use')));
  const transcript = [user('Hi'), turn(JSON.parse(JSON.stringify(reply)))];
  expect(reply).toMatchObject({ text: 'One. Two.', calls: [callOf('toolu_1', '{"n":1}')], stop: 'end' });
  expect(requestFor({ transcript }).messages[1].content).toEqual(blocks({ n: 1 }));
  for (const model of [{ id: 'claude-haiku-4-5' }, { provider: 'elsewhere' }]) {
    expect(requestFor({ transcript, model }).messages[1].content).toEqual([
      text('One. Two.'),
      toolUse('c00000000', { n: 1 }),
    ]);
  }
});

test('thinking that is bound to its prefix is dropped once that prefix changes, and later thinking is kept', async () => {
  const model = { id: 'claude-sonnet-5-5' };
  const answer = sse(eventsOf([thinking(''), toolUse('toolu_1', '{}')], 'tool_use'));
  const openings = (options: CallOptions) =>
    requestFor({ model, ...options }).messages.flatMap(({ role, content }: any) =>
      role === 'assistant' ? content[0].type : [],
    );
  const first = turn((await ask(answer, { model })).reply);
  expect(openings({ transcript: [user('Hi'), first] })).toEqual(['thinking']);
  expect(openings({ transcript: [user('Hi'), first], instructions: 'New' })).toEqual(['tool_use']);

  const compacted = [user('Hi'), user('Summary'), first];
  const second = turn((await ask(answer, { model, transcript: compacted })).reply);
  expect(openings({ transcript: [...compacted, second] })).toEqual(['tool_use', 'thinking']);
});

test('thinking that was cut before its signature is not sent back', async () => {
  const { reply } = await ask(sse(eventsOf([thinking('hm', '')], 'max_tokens')));
  expect(requestFor({ transcript: [user('Hi'), turn(reply), user('Go on')] }).messages[1].content).toEqual([
    text('(no text)'),
  ]);
});

test('results open one message in call order, and no text is blank', () => {
  const results = [
    { text: '', isError: true },
    { text: ' ', isError: false, images: [IMAGE] },
  ];
  const calls = [callOf('a:1', '{"cut', 'a.b'), callOf('a:1')];
  const image = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'aW1n' } };
  const transcript = [
    { role: 'user' as const, text: '', images: [IMAGE] },
    turn({ text: '\n', calls }, results),
    user('More \ud83d'),
  ];
  expect(requestFor({ transcript }).messages.map(({ content }: any) => content)).toEqual([
    [image],
    [{ ...toolUse('c00000000', {}), name: 'a_b' }, toolUse('c00000001', {})],
    [
      { type: 'tool_result', tool_use_id: 'c00000000', content: [text('(no output)')], is_error: true },
      { type: 'tool_result', tool_use_id: 'c00000001', content: [image] },
      text('More \ufffd'),
    ],
  ]);
});

const OVERLOADED = errorEvent('overloaded_error', 'Overloaded');

test.each<[string, Answer, boolean]>([
  ['a 529', refusal(529, 'overloaded_error', 'Overloaded'), false],
  ['the first event', sse([OVERLOADED]), false],
  ['an event after some text', sse([...HELLO.slice(0, 4), OVERLOADED]), true],
])('overload as %s is left to the caller to retry', async (_name, answer, mayBeBilled) => {
  const before = server.requests.length;
  const { failure, partial } = await ask(answer);
  expect(failure).toMatchObject({ code: 'provider_unavailable', isTransient: true });
  expect(partial).toEqual(
    mayBeBilled ? expect.objectContaining({ text: 'Hello', stop: 'cut_off', usage: undefined }) : null,
  );
  expect(server.requests).toHaveLength(before + 1);
});

test('pause_turn is a pause, which its own model resumes and another is asked to continue', async () => {
  const { reply } = await ask(sse(eventsOf([text('Looking'), search('{"query":"x"}')], 'pause_turn')));
  expect(reply).toMatchObject({ stop: 'pause', calls: [] });
  const transcript = [user('Hi'), turn(reply)];
  expect(requestFor({ transcript }).messages.at(-1).content).toEqual([
    text('Looking'),
    search({ query: 'x' }),
  ]);
  expect(requestFor({ transcript, model: { id: 'other' } }).messages.at(-1).content).toEqual([
    text('Continue.'),
  ]);
  expect(requestFor({ transcript: [...transcript, user('Stop')] }).messages[1].content).toEqual([
    text('Looking'),
  ]);
});

test('cache tokens come on top of the input, and a repeated count replaces the earlier one', async () => {
  const usage = {
    input_tokens: 10,
    cache_read_input_tokens: 900,
    cache_creation_input_tokens: 50,
    output_tokens: 1,
  };
  const { reply } = await ask(
    sse([
      { type: 'message_start', message: { usage } },
      { type: 'message_delta', delta: {}, usage: { ...usage, output_tokens: 3 } },
      {
        type: 'message_delta',
        delta: { stop_reason: 'end_turn' },
        usage: { input_tokens: null, output_tokens: 7 },
      },
    ]),
  );
  expect(reply.usage).toEqual({ fresh_input: 10, cached_input: 900, cache_write: 50, output: 7 });
});

const invalid = (message: string) => refusal(400, 'invalid_request_error', message);

test.each<[string, Answer, string, boolean, boolean]>([
  ['a rate limit', refusal(429, 'rate_limit_error', 'Slow down'), 'provider_rate_limited', true, false],
  [
    'a spend limit',
    refusal(429, 'rate_limit_error', 'No', 'enforced_spend_limit_reached'),
    'provider_quota',
    false,
    false,
  ],
  [
    'spent credit',
    invalid('Your credit balance is too low to access the API.'),
    'provider_quota',
    false,
    false,
  ],
  [
    'a usage limit',
    invalid('You have reached your specified workspace API usage limits.'),
    'provider_quota',
    false,
    false,
  ],
  ['a bad key', refusal(401, 'authentication_error', 'No'), 'provider_auth', false, false],
  ['a missing model', refusal(404, 'not_found_error', 'model: x'), 'model_not_found', false, false],
  ['a bad request', invalid('temperature: out of range'), 'provider_rejected', false, false],
  [
    'a long prompt',
    invalid('prompt is too long: 201 tokens > 200 maximum'),
    'context_overflow',
    false,
    false,
  ],
  [
    'no room for output',
    invalid('input length and `max_tokens` exceed context limit'),
    'context_overflow',
    false,
    false,
  ],
  ['a bare 413', { status: 413, headers: {}, body: Buffer.from('<html>') }, 'context_overflow', false, false],
  [
    'a full llama.cpp',
    sse([{ type: 'error', code: 500, message: 'Context size has been exceeded.' }]),
    'context_overflow',
    false,
    false,
  ],
  [
    'a window that fills',
    sse(eventsOf([text('a')], 'model_context_window_exceeded')),
    'context_overflow',
    false,
    true,
  ],
  [
    'a call off its schema',
    sse(eventsOf([toolUse('a', '{}')], 'schema_enforcement_failed')),
    'bad_tool_call',
    false,
    true,
  ],
  ['a stream that just ends', sse(HELLO.slice(0, 4)), 'provider_unavailable', true, true],
  ['a reset connection', sse(HELLO.slice(0, 4), { after: 'reset' }), 'provider_unavailable', true, true],
  [
    'a stream that ends within an event',
    { ...sse([]), body: frames(HELLO.slice(0, 4)).slice(0, -9) },
    'provider_unavailable',
    true,
    true,
  ],
  [
    'an event that is not JSON',
    { ...sse([]), body: 'event: ping\ndata: {oops\n\n' },
    'provider_bad_response',
    false,
    true,
  ],
  ['an answer that is no stream', jsonAnswer(200, {}), 'provider_bad_response', false, true],
])(
  '%s is sorted by whether to retry and whether it may have been billed',
  async (_name, answer, ...expected) => {
    const { failure, partial } = await ask(answer);
    expect([failure.code, failure.isTransient, partial !== null]).toEqual(expected);
  },
);

test('Retry-After is passed on, and a request that never left costs nothing', async () => {
  expect((await ask(refusal(429, 'rate_limit_error', 'Slow down'))).failure.retryAfterMs).toBe(7000);
  const absent = await ask(sse(HELLO), {}, { base_url: `http://127.0.0.1:${await closedPort()}` });
  expect(absent).toMatchObject({ failure: { isTransient: true }, partial: null });
  expect(await ask(sse(HELLO), {}, {}, 'not\na key')).toMatchObject({
    failure: { isTransient: false },
    partial: null,
  });
  expect(await ask(sse(HELLO), { signal: AbortSignal.abort() })).toMatchObject({ partial: null });
});

test('a server that ignores the output cap is hung up on', async () => {
  const flood = eventsOf(Array.from({ length: 600 }, () => text('a'.repeat(16_000))));
  const { failure, partial, request } = await ask(sse(flood, { after: 'hang' }), { maxOutputTokens: 99 });
  expect(failure).toMatchObject({
    code: 'provider_bad_response',
    message: expect.stringMatching(/more than \d+ bytes/),
  });
  expect(partial.stop).toBe('cut_off');
  await request.closed;
});

test('an event that is nested too deeply is refused, and only what came before it is kept', async () => {
  const nested = JSON.parse(`${'{"a":'.repeat(200)}1${'}'.repeat(200)}`);
  const { failure, partial } = await ask(
    sse(
      HELLO.toSpliced(4, 0, {
        type: 'content_block_start',
        index: 1,
        content_block: { type: 'novelty', nested },
      }),
    ),
  );
  expect(failure).toMatchObject({
    code: 'provider_bad_response',
    message: expect.stringMatching(/nested/),
  });
  expect([partial.text, partial.extra]).toEqual(['Hello', undefined]);
});

test('a cancel or a malformed event hangs up, a ping counts as a chunk, and the text so far is kept', async () => {
  const cancel = new AbortController();
  const onChunk = jest.fn((piece: string) => piece && cancel.abort());
  const cancelled = await ask(sse(HELLO.slice(0, 4), { after: 'hang' }), { signal: cancel.signal, onChunk });
  expect(cancelled.partial.text).toBe('Hello');
  expect(onChunk).toHaveBeenCalledTimes(4);
  await cancelled.request.closed;

  const malformed = await ask(sse([{ type: 'content_block_delta' }], { after: 'hang' }));
  expect(malformed.failure.code).toBe('provider_bad_response');
  await malformed.request.closed;
});

test('no call runs that a refusal or the output cap cut short', async () => {
  const events = eventsOf([toolUse('a', '{}')], 'refusal');
  events.at(-2).delta.stop_details = { type: 'refusal', explanation: 'Not that.' };
  expect((await ask(sse(events))).reply).toMatchObject({ stop: 'refusal', text: 'Not that.', calls: [] });
  const { reply } = await ask(sse(eventsOf([toolUse('a', ''), toolUse('b', '')], 'max_tokens')));
  expect(reply).toMatchObject({ stop: 'length', calls: [callOf('a', '{}'), callOf('b', '{')] });
});

test('only the configured key is sent, whatever the environment holds, and base_url may end in /v1', async () => {
  const ambient = {
    ANTHROPIC_API_KEY: 'ambient',
    ANTHROPIC_AUTH_TOKEN: 'ambient',
    ANTHROPIC_CUSTOM_HEADERS: 'X-Secret: ambient\nAuthorization: ambient',
  };
  const replaced = jest.replaceProperty(process, 'env', ambient);
  defer(() => replaced.restore());
  const keyless = await ask(sse(HELLO), {}, { base_url: `${server.url}/v1/` });
  expect(keyless.ok).toBe(true);
  expect(JSON.stringify(keyless.request.headers)).not.toMatch(/ambient|authorization|x-api-key/);
  const { request } = await ask(sse(HELLO), {}, {}, 'key');
  expect(request.headers).toMatchObject({ authorization: 'Bearer key', 'x-api-key': 'key' });
});

test('each request marks the instructions, its own end, and the end of the request before it', () => {
  const step = turn({ calls: [callOf('a'), callOf('b')] });
  const request = requestFor(
    { instructions: 'Work', transcript: [user('Hi'), step, step] },
    { prompt_cache: true },
  );
  const marks = (blocks: any[]) => blocks.map((block) => (block.cache_control ? 'x' : '.')).join('');
  expect([request.system, ...request.messages.map(({ content }: any) => content)].map(marks)).toEqual([
    'x',
    '.',
    '..',
    '.x',
    '..',
    '.x',
  ]);
  expect(JSON.stringify(requestFor({ instructions: 'Work' }))).not.toContain('cache_control');
});

const budget = (tokens: number) => ({ thinking: { type: 'enabled', budget_tokens: tokens } });
const adaptive = (effort: string) => ({ thinking: { type: 'adaptive' }, output_config: { effort } });

test.each<[string, Effort | undefined, number, object]>([
  ['claude-3-5-haiku-20241022', 'high', 64_000, {}],
  ['claude-3-7-sonnet-latest', 'low', 64_000, budget(2048)],
  ['claude-opus-4-20250514', 'max', 4000, budget(3000)],
  ['claude-haiku-4-5-20251001', 'high', 1024, {}],
  ['claude-haiku-4-5', 'none', 64_000, {}],
  ['claude-sonnet-4-6', 'xhigh', 500, adaptive('high')],
  ['claude-opus-4-7', 'xhigh', 500, adaptive('xhigh')],
  ['claude-sonnet-5', 'none', 500, { thinking: { type: 'disabled' } }],
  ['claude-fable-5', 'none', 500, adaptive('low')],
  ['claude-opus-5-5', 'none', 500, adaptive('low')],
  ['claude-opus-5-5', undefined, 500, {}],
])('%s at effort %s thinks within %d tokens', (id, effort, maxOutputTokens, expected) => {
  const { thinking, output_config, max_tokens } = requestFor({ model: { id, effort }, maxOutputTokens });
  expect({ thinking, output_config, max_tokens }).toEqual({ ...expected, max_tokens: maxOutputTokens });
});

test('thinking on a budget waits for the end of a tool loop that began without it', () => {
  const transcript = [user('Hi'), turn({ calls: [callOf('a')] })];
  const model = { effort: 'low' as const };
  expect(requestFor({ model, transcript }).thinking).toBeUndefined();
  expect(
    requestFor({ model, transcript: [...transcript, turn({ text: 'Done' }), user('Next')] }),
  ).toMatchObject(budget(2048));
});

test('params are merged in, but cannot raise the output cap', () => {
  const params = {
    top_k: 5,
    max_tokens: 99_999,
    ...budget(50_000),
    output_config: { effort: 'low' },
    tools: [{ type: 'web_search_20250305', name: 'web_search' }],
  };
  expect(requestFor({ model: { params }, outputSchema: STRICT_SCHEMA })).toMatchObject({
    top_k: 5,
    max_tokens: 4096,
    ...budget(3072),
    output_config: { effort: 'low', format: { type: 'json_schema', schema: STRICT_SCHEMA } },
    tools: [{ name: 'f' }, { name: 'web_search' }],
  });
});

const holding = (property: object) => ({ ...STRICT_SCHEMA, properties: { n: property } });

test.each<[string, JsonObject]>([
  ['an open object', holding({ type: 'object' })],
  ['a bound', holding({ type: 'integer', minimum: 1 })],
  ['recursion', holding({ $ref: '#' })],
  ['a free value', holding({})],
  [
    '25 optional properties',
    {
      ...STRICT_SCHEMA,
      properties: Object.fromEntries(Array.from({ length: 25 }, (_, n) => [n, { type: 'string' }])),
    },
  ],
])('an output schema is left out for %s', (_name, outputSchema) => {
  expect(requestFor({ outputSchema }).output_config).toBeUndefined();
});

test('an output schema is left out for a model that predates them', () => {
  expect(
    requestFor({ outputSchema: STRICT_SCHEMA, model: { id: 'claude-opus-4-1' } }).output_config,
  ).toBeUndefined();
});

test('calls in the history become text when the prompt has no tools', () => {
  const { messages } = requestFor({
    tools: [],
    transcript: [user('Hi'), turn({ calls: [callOf('a', '{"n":1}')] }, [{ text: 'done', isError: false }])],
  });
  expect(messages.slice(1).map(({ content }: any) => content)).toEqual([
    [text('[Call c00000000: f {"n":1}]')],
    [text('[Result of call c00000000]'), text('done')],
  ]);
});

test('however a stream is split into events and bytes, the reply is the same', async () => {
  const block = fc.oneof(
    anyWords.map(text),
    anyWords.map((words) => thinking(words)),
    anyWords.map((words) => toolUse('a', JSON.stringify({ words }))),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(block, { maxLength: 4 }), anyCuts, anyCuts, async (blocks, deltaCuts, cuts) => {
      let streamed = '';
      const whole = await ask(sse(eventsOf(blocks)));
      const split = await ask(sse(eventsOf(blocks, 'end_turn', deltaCuts), { cuts }), {
        onChunk: (piece) => (streamed += piece),
      });
      expect(split.reply).toEqual(whole.reply);
      expect(streamed).toBe(whole.reply.text);
    }),
    { seed: 1, numRuns: 40 },
  );
});

test('any transcript gives a valid request', async () => {
  const extras = [];
  for (const blocks of [
    [thinking('')],
    [thinking('a', ''), text(' \n')],
    [thinking('a'), text('Hello'), toolUse('a', '{}')],
    [text('Hello'), search('{}')],
  ]) {
    extras.push((await ask(sse(eventsOf(blocks)))).reply.extra);
  }
  const settings = settingsOf({ prompt_cache: true });
  fc.assert(
    fc.property(anyCall([MODEL, 'claude-opus-4-7', 'claude-opus-5-5'], extras), (call) =>
      assertValidAnthropicRequest(buildRequest(settings, call)),
    ),
    { seed: 1, numRuns: 600 },
  );
});
