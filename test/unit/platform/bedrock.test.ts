import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { complete } from '../../../src/platform/models/bedrock/adapter.js';
import { buildRequest } from '../../../src/platform/models/bedrock/request.js';
import { ProviderSettings } from '../../../src/platform/models/settings.js';
import {
  type Event,
  assertValidBedrockRequest,
  eventStream,
  eventsOf,
  refusal,
  useBedrock,
} from '../../support/bedrock.js';
import { closedPort } from '../../support/closed-port.js';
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
import { type Answer, jsonAnswer } from '../../support/model-server.js';

const server = useBedrock();
const CLAUDE = 'us.anthropic.claude-sonnet-4-5-20250929-v1:0';
const NOVA = 'us.amazon.nova-pro-v1:0';
const LLAMA = 'us.meta.llama4-maverick-17b-instruct-v1:0';
const PROFILE = 'arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc';
const env = { AWS_ACCESS_KEY_ID: 'fake-id', AWS_SECRET_ACCESS_KEY: 'fake', AWS_SESSION_TOKEN: 'fake-token' };
const settingsOf = (given: object = {}) =>
  ProviderSettings.parse({
    type: 'bedrock',
    region: 'eu-west-1',
    base_url: server.url,
    prompt_cache: false,
    ...given,
  });

async function ask(answer: Answer, options?: CallOptions, settings?: object, apiKey?: string): Promise<any> {
  server.answer = answer;
  const result = await complete({ settings: settingsOf(settings), apiKey, env }, callTo(CLAUDE, options));
  return { ...result, request: server.requests.at(-1) };
}

const HELLO = eventsOf([{ text: 'Hello' }]);

/** The body as it went over the wire. */
async function sent(options: CallOptions, settings?: object): Promise<any> {
  const { failure, request } = await ask(eventStream(HELLO), options, settings);
  expect(failure).toBeUndefined();
  return request.body;
}

const thinking = (text: string, signature = 'sig') => ({
  reasoningContent: { reasoningText: { text, signature } },
});
const toolUse = (toolUseId: string, input: unknown) => ({ toolUse: { toolUseId, name: 'f', input } });
const image = { image: { format: 'png', source: { bytes: 'aW1n' } } };

test('reasoning goes back as received and in order, to the same model only', async () => {
  const blocks = (input: unknown) => [
    thinking(''),
    { reasoningContent: { redactedContent: '/wA=' } },
    { text: 'One' },
    thinking('hm'),
    toolUse('tooluse_1', input),
  ];
  const { reply } = await ask(eventStream(eventsOf(blocks('{"n":1}'), 'tool_use')));
  const transcript = [user('Hi'), turn(JSON.parse(JSON.stringify(reply)))];
  expect((await sent({ transcript })).messages[1].content).toEqual(blocks({ n: 1 }));
  expect((await sent({ transcript, model: { id: NOVA } })).messages[1].content).toEqual([
    { text: 'One' },
    toolUse('c00000000', { n: 1 }),
  ]);
});

test('a block that the SDK does not know goes back too', async () => {
  const novelty: Event = ['contentBlockDelta', { contentBlockIndex: 9, delta: { novelty: { n: 1 } } }];
  const { reply } = await ask(eventStream(HELLO.toSpliced(1, 0, novelty, ['newEvent', {}])));
  const { messages } = await sent({ transcript: [user('Hi'), turn(reply), user('More')] });
  expect(messages[1].content).toEqual([{ novelty: { n: 1 } }, { text: 'Hello' }]);
});

test('results open one message in call order, in a form that the model takes', async () => {
  const results = [
    { text: '', isError: true },
    { text: ' ', isError: false, images: [IMAGE] },
  ];
  const transcript = [
    user('Hi'),
    turn({ text: ' ', calls: [callOf(''), callOf('')] }, results),
    user('More'),
  ];
  const after = async (id: string) =>
    (await sent({ transcript, model: { id } })).messages.slice(2).map(({ content }: any) => content);
  const result = (n: number, block: object, status?: string) => ({
    toolResult: { toolUseId: `c0000000${n}`, content: [block], status },
  });
  expect(await after(CLAUDE)).toEqual([
    [result(0, { text: '(no output)' }, 'error'), result(1, image), { text: 'More' }],
  ]);
  expect(await after(LLAMA)).toEqual([
    [result(0, { text: 'Error: (no output)' }), result(1, { text: '(the image follows)' })],
    [{ text: '(results received)' }],
    [image, { text: 'More' }],
  ]);
});

const BUSY: Event = ['serviceUnavailableException', { message: 'Busy' }];

test.each<[string, Answer, boolean]>([
  ['a 503', refusal(503, 'ServiceUnavailableException', 'Busy'), false],
  ['the first event', eventStream([BUSY]), false],
  ['an event after some text', eventStream([...HELLO.slice(0, 2), BUSY]), true],
])('overload as %s is left to the caller to retry', async (_name, answer, mayBeBilled) => {
  const before = server.requests.length;
  const { failure, partial } = await ask(answer);
  expect(failure).toMatchObject({ code: 'provider_unavailable', isTransient: true });
  expect(partial).toEqual(mayBeBilled ? expect.objectContaining({ text: 'Hello', stop: 'cut_off' }) : null);
  expect(server.requests).toHaveLength(before + 1);
});

test('a reply that paused at another provider is continued', async () => {
  const { messages } = await sent({ transcript: [user('Hi'), turn({ text: 'Looking', stop: 'pause' })] });
  expect(messages.at(-1)).toEqual({ role: 'user', content: [{ text: 'Continue.' }] });
});

test('cache tokens come on top of the input, and a reply that lost its usage is still whole', async () => {
  const usage = {
    inputTokens: 10,
    outputTokens: 7,
    cacheReadInputTokens: 900,
    cacheWriteInputTokens: 50,
    totalTokens: 967,
  };
  const { reply } = await ask(eventStream([...HELLO, ['metadata', { usage }]]));
  expect(reply.usage).toEqual({ fresh_input: 10, cached_input: 900, cache_write: 50, output: 7 });
  expect((await ask(eventStream(HELLO.slice(0, -1)))).reply).toMatchObject({ stop: 'end', usage: undefined });
});

test.each([
  ['max_tokens', 'length'],
  ['guardrail_intervened', 'refusal'],
  ['content_filtered', 'refusal'],
  ['stop_sequence', 'end'],
])('%s stops a reply as %s', async (reason, stop) => {
  expect((await ask(eventStream(eventsOf([{ text: 'a' }], reason)))).reply.stop).toBe(stop);
});

const invalid = (message: string) => refusal(400, 'ValidationException', message);
const throttled = (message: string) => refusal(429, 'ThrottlingException', message);

test.each<[string, Answer, string, boolean, boolean]>([
  [
    'a throttle',
    throttled('Too many tokens, please wait before trying again.'),
    'provider_rate_limited',
    true,
    false,
  ],
  [
    'a throttle in the stream',
    eventStream([['throttlingException', { message: 'Wait' }]]),
    'provider_rate_limited',
    true,
    false,
  ],
  [
    'a daily quota',
    throttled('Too many tokens per day, please wait before trying again.'),
    'provider_quota',
    false,
    false,
  ],
  ['no access', refusal(403, 'AccessDeniedException', 'No'), 'provider_auth', false, false],
  ['a missing model', invalid('The provided model identifier is invalid.'), 'model_not_found', false, false],
  ['a bad request', invalid('Malformed input request'), 'provider_rejected', false, false],
  ['a fault in the model', refusal(424, 'ModelErrorException', 'Oops'), 'provider_unavailable', true, false],
  ['a long input', invalid('Input is too long for requested model.'), 'context_overflow', false, false],
  [
    'a long prompt in the stream',
    eventStream([['validationException', { message: 'prompt is too long' }]]),
    'context_overflow',
    false,
    false,
  ],
  ['a bare 413', { status: 413, headers: {}, body: Buffer.from('<html>') }, 'context_overflow', false, false],
  [
    'a window that fills',
    eventStream(eventsOf([], 'model_context_window_exceeded')),
    'context_overflow',
    false,
    true,
  ],
  ['a malformed call', eventStream(eventsOf([], 'malformed_tool_use')), 'bad_tool_call', false, true],
  ['a stream that just ends', eventStream(HELLO.slice(0, 2)), 'provider_unavailable', true, true],
  [
    'a reset connection',
    eventStream(HELLO.slice(0, 2), { after: 'reset' }),
    'provider_unavailable',
    true,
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

test('Retry-After is passed on, and a server that is not there costs nothing', async () => {
  expect((await ask(throttled('Wait'))).failure.retryAfterMs).toBe(7000);
  const absent = await ask(eventStream(HELLO), {}, { base_url: `http://127.0.0.1:${await closedPort()}` });
  expect(absent).toMatchObject({ failure: { isTransient: true }, partial: null });
});

test('a server that ignores the output cap is hung up on', async () => {
  const flood = eventsOf(Array.from({ length: 600 }, () => ({ text: 'a'.repeat(16_000) })));
  const { failure, partial, request } = await ask(eventStream(flood, { after: 'hang' }), {
    maxOutputTokens: 99,
  });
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
    eventStream(
      HELLO.toSpliced(2, 0, ['contentBlockDelta', { contentBlockIndex: 1, delta: { novelty: nested } }]),
    ),
  );
  expect(failure).toMatchObject({
    code: 'provider_bad_response',
    message: expect.stringMatching(/nested/),
  });
  expect([partial.text, partial.extra]).toEqual(['Hello', undefined]);
});

test('a cancel or a malformed event hangs up, and the text so far is kept', async () => {
  const cancel = new AbortController();
  const onChunk = (piece: string) => piece && cancel.abort();
  const cancelled = await ask(eventStream(HELLO.slice(0, 2), { after: 'hang' }), {
    signal: cancel.signal,
    onChunk,
  });
  expect(cancelled.partial.text).toBe('Hello');
  await cancelled.request.closed;

  const malformed = await ask(eventStream([['messageStop', {}]], { after: 'hang' }));
  expect(malformed.failure.code).toBe('provider_bad_response');
  await malformed.request.closed;
});

test.each<[string, Answer]>([
  ['opens with an exception', eventStream([BUSY])],
  ['is no stream', jsonAnswer(200, {})],
])('an answer that %s and never ends is hung up on', async (_name, answer) => {
  const { ok, request } = await ask({ ...answer, after: 'hang' });
  expect(ok).toBe(false);
  await request.closed;
});

test('a key goes as a bearer token, and without one the request is signed', async () => {
  expect((await ask(eventStream(HELLO), {}, {}, 'key')).request.headers.authorization).toBe('Bearer key');
  const { ok, request } = await ask(
    eventStream(HELLO),
    { model: { id: PROFILE } },
    { base_url: `${server.url}/v1` },
  );
  expect(ok).toBe(true);
  expect(request.headers.authorization).toMatch(
    /^AWS4-HMAC-SHA256 Credential=fake-id\/\d+\/eu-west-1\/bedrock\//,
  );
  expect(request.headers['x-amz-security-token']).toBe('fake-token');
});

test('base_url follows from the region', () => {
  const parse = (region: string) => ProviderSettings.safeParse({ type: 'bedrock', region }).data?.base_url;
  expect(parse('eu-west-1')).toBe('https://bedrock-runtime.eu-west-1.amazonaws.com');
  expect(parse('Ireland')).toBeUndefined();
});

test.each([
  [CLAUDE, [true, true, false, true]],
  [NOVA, [true, true, false, false]],
  [LLAMA, [false, false, false, false]],
  ['anthropic.claude-3-5-sonnet-20240620-v1:0', [false, false, false, false]],
])('%s gets cache points only where it takes them', async (id, expected) => {
  const transcript = [user('Hi'), turn({ calls: [callOf('a')] })];
  const { system, messages } = await sent(
    { instructions: 'Work', transcript, model: { id } },
    { prompt_cache: true },
  );
  expect(
    [system, ...messages.map(({ content }: any) => content)].map((blocks) => 'cachePoint' in blocks.at(-1)),
  ).toEqual(expected);
});

test('params, effort and a schema each reach their place, and none raises the output cap', async () => {
  const params = {
    top_p: 1,
    top_k: 5,
    max_tokens: 99_999,
    inferenceConfig: { maxTokens: 99_999 },
    serviceTier: { type: 'flex' },
  };
  const {
    messages: _messages,
    toolConfig: _tools,
    ...fields
  } = await sent({ model: { params, effort: 'max' }, outputSchema: STRICT_SCHEMA });
  expect(fields).toEqual({
    inferenceConfig: { topP: 1, maxTokens: 4096 },
    serviceTier: { type: 'flex' },
    additionalModelRequestFields: { top_k: 5, thinking: { type: 'enabled', budget_tokens: 3072 } },
    outputConfig: {
      textFormat: {
        type: 'json_schema',
        structure: { jsonSchema: { name: 'output', schema: JSON.stringify(STRICT_SCHEMA) } },
      },
    },
  });
  const other = await sent({ model: { id: LLAMA, effort: 'max' }, outputSchema: STRICT_SCHEMA });
  expect(Object.keys(other).sort()).toEqual(['inferenceConfig', 'messages', 'toolConfig']);
});

test('however a stream is split into events and bytes, the reply is the same', async () => {
  const block = fc.oneof(
    anyWords.map((text) => ({ text })),
    anyWords.map((words) => thinking(words)),
    anyWords.map((words) => toolUse('a', JSON.stringify({ words }))),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(block, { maxLength: 4 }), anyCuts, anyCuts, async (blocks, deltaCuts, cuts) => {
      let streamed = '';
      const whole = await ask(eventStream(eventsOf(blocks)));
      const split = await ask(eventStream(eventsOf(blocks, 'end_turn', deltaCuts), { cuts }), {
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
    [thinking('a', ''), { text: ' \n' }],
    [thinking('a'), { text: 'Hello' }, toolUse('a', '{}')],
  ]) {
    extras.push((await ask(eventStream(eventsOf(blocks)))).reply.extra);
  }
  const settings = settingsOf({ prompt_cache: true });
  fc.assert(
    fc.property(anyCall([CLAUDE, 'global.anthropic.claude-opus-5-5', NOVA, LLAMA, PROFILE], extras), (call) =>
      assertValidBedrockRequest(buildRequest(settings, call)),
    ),
    { seed: 1, numRuns: 600 },
  );
});
