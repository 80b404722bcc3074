import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { toOutputFormat } from '../../../src/platform/models/openai/wire.js';
import { buildChatRequest as buildRequest } from '../../../src/platform/models/openai/chat-request.js';
import { closedPort } from '../../support/closed-port.js';
import { SEEDED, anyCuts, anyWords } from '../../support/model-arbitraries.js';
import { IMAGE, callWith, turn, user } from '../../support/model-calls.js';
import { type Answer, cut, frames } from '../../support/model-server.js';
import { useWire } from '../../support/chat-wire.js';
import { delta } from '../../support/outside.js';

const wire = useWire('openai');
const { complete } = wire;

const finished = (...chunks: object[]): Answer => ({
  body: `${frames([...chunks, delta({}, 'stop')])}data: [DONE]\n\n`,
});
const unfinished = (...chunks: object[]): Answer => ({ body: frames(chunks) });
const refused = (status: number, body: unknown, headers = {}): Answer => ({
  status,
  headers,
  body: typeof body === 'string' ? body : JSON.stringify(body),
});
const said = (content: unknown) => delta({ content });
const OK = finished(said('a'));
const MADE_UP = expect.stringMatching(/^[a-z0-9]{9}$/);

const sent = (settings: object, ...transcript: ReturnType<typeof user>[]): any[] =>
  buildRequest(
    wire.settings(settings),
    callWith({ transcript: [user('task'), ...transcript] }),
  ).messages.slice(1);
const idsOf = (messages: any[]) =>
  messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }: any) => id));

const piece = (fields: object, args: string, name?: string) =>
  delta({ tool_calls: [{ ...fields, function: { name, arguments: args } }] });

test.each<[string, object[]]>([
  [
    'interleaved by index',
    [
      piece({ index: 0, id: 'a' }, '{"n"', 'f'),
      piece({ index: 1, id: 'b' }, '{}', 'g'),
      piece({ index: 0 }, ':1}'),
    ],
  ],
  ['with no index', [piece({ id: 'a' }, '{"n"', 'f'), piece({}, ':1}'), piece({ id: 'b' }, '{}', 'g')]],
  [
    'all at index 0',
    [
      piece({ index: 0, id: 'a' }, '{"n":1}', 'f'),
      piece({ index: 0, id: 'b' }, '{', 'g'),
      piece({ index: 0 }, '}'),
    ],
  ],
  [
    'with the id and name in every chunk',
    [
      piece({ id: 'a' }, '{"n"', 'f'),
      piece({ id: 'a' }, ':1}', 'f'),
      { choices: [{}] },
      {},
      piece({ id: 'b' }, '{}', 'g'),
    ],
  ],
])('calls streamed %s are put together', async (_name, chunks) => {
  expect((await complete(finished(...chunks))).reply.calls).toEqual([
    { id: 'a', name: 'f', arguments: '{"n":1}' },
    { id: 'b', name: 'g', arguments: '{}' },
  ]);
});

test('a call with no id, or with one that was used before, gets a new one', () => {
  const ids = idsOf(sent({}, turn({ calls: ['a', '', 'a'] }), turn({ calls: ['a'] })));
  expect(ids).toEqual(['a', MADE_UP, MADE_UP, MADE_UP]);
  expect(new Set(ids).size).toBe(4);
});

test('a provider gets its own ids untouched, and nine alphanumerics for another’s', () => {
  const turns = [turn({ calls: ['fn.f:0'] }), turn({ provider: 'other', calls: ['toolu_01'] })];
  expect(idsOf(sent({}, ...turns))).toEqual(['fn.f:0', MADE_UP]);
  expect(idsOf(sent({}, ...turns, turn({ calls: ['b'] })))).toEqual([...idsOf(sent({}, ...turns)), 'b']);
});

test.each([
  ['empty arguments', '', 'tool_calls', 'end'],
  ['arguments cut by the output cap', '{"n":', 'length', 'length'],
])('%s are kept as they came, and go back as {}', async (_name, args, finish, stop) => {
  const { reply } = await complete(unfinished(piece({ id: 'a' }, args, 'f'), delta({}, finish)));
  expect(reply).toMatchObject({ stop, calls: [{ arguments: args }] });
  expect(sent({}, turn(reply))[0].tool_calls[0].function.arguments).toBe('{}');
});

test('the calls decide, whatever the finish reason says', async () => {
  expect((await complete(finished(piece({ id: 'a' }, '{}', 'f')))).reply).toMatchObject({
    stop: 'end',
    calls: [{ id: 'a' }],
  });
  expect((await complete(unfinished(said('a'), delta({}, 'tool_calls')))).reply).toMatchObject({
    stop: 'end',
    calls: [],
  });
});

test('chunks with no choices or no delta, and keep-alive comments, are passed over', async () => {
  const { body } = finished({}, { choices: [] }, { choices: [{}] }, said(null), said('a'));
  expect((await complete({ body: `: OPENROUTER PROCESSING\n\n${body as string}` })).reply.text).toBe('a');
});

const google = (code: number, message: string, details: object[] = []) =>
  refused(code, [{ error: { code, message, details } }]);
const tooLarge = 'Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000';

test.each<[string, Answer, string, boolean, boolean]>([
  [
    'an error that opens a stream',
    unfinished({ error: { code: 502, message: 'upstream' } }),
    'provider_unavailable',
    true,
    false,
  ],
  [
    'an error after a call',
    finished(piece({ id: 'a' }, '{}', 'f'), { error: { message: 'oops' } }),
    'provider_unavailable',
    true,
    true,
  ],
  [
    'a rejection in a stream',
    unfinished({ error: { code: 400, message: 'no' } }),
    'provider_rejected',
    false,
    false,
  ],
  [
    'Groq’s early stop',
    finished(said('a'), { x_groq: { error: 'over capacity' } }),
    'provider_unavailable',
    true,
    true,
  ],
  [
    'DeepSeek’s early stop',
    unfinished(said('a'), delta({}, 'insufficient_system_resource')),
    'provider_unavailable',
    true,
    true,
  ],
  ['a stream that just ends', unfinished(said('a')), 'provider_unavailable', true, true],
  ['a refusal that just ends', unfinished(delta({ refusal: 'I ca' })), 'provider_unavailable', true, true],
  ['a reset connection', { ...unfinished(said('a')), after: 'reset' }, 'provider_unavailable', true, true],
  [
    'a call that Groq refuses',
    refused(400, { error: { code: 'tool_use_failed', message: 'no' } }),
    'bad_tool_call',
    false,
    false,
  ],
  [
    'the same in a stream',
    unfinished(said('a'), { error: { code: 'tool_use_failed', status_code: 400 } }),
    'bad_tool_call',
    false,
    true,
  ],
  [
    'a call that Gemini refuses',
    unfinished(delta({}, 'function_call_filter: MALFORMED_FUNCTION_CALL')),
    'bad_tool_call',
    false,
    true,
  ],
  [
    'a rate limit',
    refused(429, { error: { code: 'rate_limit_exceeded' } }),
    'provider_rate_limited',
    true,
    false,
  ],
  ['a spent quota', refused(429, { error: { code: 'insufficient_quota' } }), 'provider_quota', false, false],
  [
    'Gemini’s daily quota',
    google(429, 'Quota', [{ violations: [{ quotaId: 'GenerateRequestsPerDayPerProjectPerModel' }] }]),
    'provider_quota',
    false,
    false,
  ],
  [
    'a 413 for tokens per minute',
    refused(413, 'Limit reached on tokens per minute'),
    'provider_rate_limited',
    true,
    false,
  ],
  [
    'a request beyond a minute’s tokens',
    refused(413, { error: { message: tooLarge, code: 'rate_limit_exceeded' } }),
    'provider_quota',
    false,
    false,
  ],
  [
    'a wrong key at Gemini',
    google(400, 'API key not valid. Please pass a valid API key.'),
    'provider_auth',
    false,
    false,
  ],
  ['an outage', refused(503, ''), 'provider_unavailable', true, false],
  ['a bad request', refused(400, {}), 'provider_rejected', false, false],
  ['a missing model', refused(404, { error: 'no such model' }), 'model_not_found', false, false],
  ['a chunk of another shape', finished({ choices: 'many' }), 'provider_bad_response', false, true],
  [
    'a web page',
    { body: '<html>', headers: { 'content-type': 'text/html' } },
    'provider_bad_response',
    false,
    true,
  ],
])(
  '%s is sorted by whether to retry and whether it may have been billed',
  async (_name, reply, code, isTransient, mayBeBilled) => {
    const { failure, partial } = await complete(reply);
    expect([failure.code, failure.isTransient, partial !== null]).toEqual([code, isTransient, mayBeBilled]);
  },
);

test('a provider may opt out, but a reset, an abort or an empty stream is still no reply', async () => {
  const lax = { require_finish_reason: false };
  const half = unfinished(said('a'));
  expect((await complete(half, lax)).reply).toMatchObject({ text: 'a', stop: 'end' });
  expect((await complete({ ...half, after: 'reset' }, lax)).ok).toBe(false);
  expect((await complete(unfinished(), lax)).ok).toBe(false);
  const stop = new AbortController();
  const call = { ...callWith(), signal: stop.signal, onChunk: () => stop.abort() };
  expect(await complete({ ...half, after: 'hang' }, lax, call)).toMatchObject({
    ok: false,
    partial: { text: 'a' },
  });
});

test('silence before or within a reply ends the call, and names the setting', async () => {
  const silent = await complete({ body: ': alive\n\n', after: 'hang' }, { first_chunk_timeout: '50ms' });
  expect(silent.failure.message).toMatch(/providers\.mock\.first_chunk_timeout/);
  expect(await complete({ ...unfinished(said('a')), after: 'hang' }, { idle_timeout: '50ms' })).toMatchObject(
    {
      failure: { code: 'provider_timeout', isTransient: true },
      partial: { text: 'a' },
    },
  );
});

test('reasoning goes back to the model that wrote it, unless its provider refuses that', async () => {
  const { reply } = await complete(
    finished(delta({ reasoning_content: 'h' }), delta({ reasoning_content: 'm' }), said('a')),
  );
  const turns = [turn(reply), turn({ ...reply, provider: 'other' }), turn({ ...reply, model: 'other' })];
  const reasoningAt = (type: string) => sent({ type }, ...turns).map((message) => message.reasoning_content);
  expect(reasoningAt('openai')).toEqual(['hm', undefined, undefined]);
  expect(reasoningAt('deepseek')).toEqual(['hm', ' ', ' ']);
  expect(reasoningAt('groq')).toEqual([undefined, undefined, undefined]);
});

test('Gemini gets its signatures back, and a stand-in on calls that it did not make', async () => {
  const signed = (thought_signature: string) => ({ google: { thought_signature } });
  const { reply } = await complete(
    finished(piece({ id: 'a', extra_content: signed('sig') }, '{}', 'f'), piece({ id: 'b' }, '{}', 'f')),
  );
  const calls = sent({ type: 'gemini' }, turn(reply), turn({ ...reply, provider: 'other' })).flatMap(
    (message) => message.tool_calls ?? [],
  );
  expect(calls.map((call) => call.extra_content)).toEqual([
    signed('sig'),
    undefined,
    signed('skip_thought_signature_validator'),
    undefined,
  ]);
});

test('OpenRouter’s reasoning_details go back as whole blocks', async () => {
  const text = { type: 'reasoning.text', index: 0, format: 'anthropic-claude-v1' };
  const sealed = (data: string) => ({ type: 'reasoning.encrypted', index: 0, data });
  const pieces = [
    { ...text, text: 'h' },
    { ...text, text: 'm' },
    { ...text, signature: 's' },
    sealed('x'),
    sealed('y'),
  ];
  const { reply } = await complete(finished(...pieces.map((each) => delta({ reasoning_details: [each] }))));
  expect(sent({ type: 'openrouter' }, turn(reply))[0].reasoning_details).toEqual([
    { ...text, text: 'hm', signature: 's' },
    sealed('x'),
    sealed('y'),
  ]);
});

const textChunk = (text: string) => ({ type: 'text', text });
const thinking = (text: string) => ({ type: 'thinking', thinking: [textChunk(text)] });

test('Mistral’s thinking chunks stay out of the text, and go back as chunks', async () => {
  const { reply } = await complete(
    finished(said([thinking('h')]), said([thinking('m'), textChunk('a')]), said('b')),
  );
  expect(reply.text).toBe('ab');
  expect(sent({ type: 'mistral' }, turn(reply))[0].content).toEqual([thinking('hm'), textChunk('ab')]);
});

const STATUS = { role: 'user', text: 'status', isStatus: true } as const;

test('where roles must alternate, a status joins the task, with no filler that seems to answer it', () => {
  const call = callWith({ transcript: [user('task'), STATUS] });
  expect(buildRequest(wire.settings({ type: 'llamacpp' }), call).messages).toEqual([
    { role: 'user', content: 'task\n\nstatus' },
  ]);
});

test('where roles must alternate, a status joins the last result before it', () => {
  const [, ...afterCalls] = sent({ type: 'llamacpp' }, turn({ calls: ['a', 'b'] }), STATUS);
  expect(afterCalls).toMatchObject([
    { role: 'tool', content: 'ok' },
    { role: 'tool', content: 'ok\n\nstatus' },
  ]);
});

test('a request holds nothing unasked, and no key where there is none', async () => {
  const { request } = await complete(OK, { stream_usage: false });
  expect(Object.keys(request.body)).toEqual(['model', 'messages', 'max_tokens', 'stream']);
  expect(Object.keys(request.headers).filter((name) => /^(x-|openai|authorization)/.test(name))).toEqual([]);
  const keyed = await complete(OK, { max_tokens_field: 'max_completion_tokens' }, callWith(), 'key');
  expect(Object.keys(keyed.request.body)).toEqual([
    'model',
    'messages',
    'max_completion_tokens',
    'stream',
    'stream_options',
  ]);
  expect(keyed.request).toMatchObject({
    url: '/v1/chat/completions',
    headers: { authorization: 'Bearer key' },
  });
});

test('usage that is missing or zero is no usage', async () => {
  expect((await complete(OK)).reply.usage).toBeUndefined();
  expect(
    (await complete(finished({ usage: { prompt_tokens: 0, completion_tokens: 0 } }))).reply.usage,
  ).toBeUndefined();
});

const counts = { prompt_tokens: 1000, completion_tokens: 5 };
const cached = { ...counts, prompt_tokens_details: { cached_tokens: 900 } };

test.each<[string, object]>([
  ['OpenAI', { usage: cached }],
  ['DeepSeek', { usage: { ...counts, prompt_cache_hit_tokens: 900, prompt_cache_miss_tokens: 100 } }],
  ['Groq', { x_groq: { usage: cached } }],
  ['Gemini', { usage: { ...cached, completion_tokens: 2, total_tokens: 1005 } }],
])('%s’s cached tokens are not also counted as fresh', async (_name, chunk) => {
  expect((await complete(finished(chunk))).reply.usage).toEqual({
    fresh_input: 100,
    cached_input: 900,
    cache_write: 0,
    output: 5,
  });
});

test('a rate limit says how long to wait, in a header or in Gemini’s body', async () => {
  expect((await complete(refused(429, {}, { 'retry-after': '3' }))).failure.retryAfterMs).toBe(3000);
  expect((await complete(google(429, 'Slow down', [{ retryDelay: '7.5s' }]))).failure.retryAfterMs).toBe(
    7500,
  );
});

test.each<[string, Answer]>([
  ['OpenAI', refused(400, { error: { code: 'context_length_exceeded', message: 'no' } })],
  [
    'Gemini',
    google(400, 'The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).'),
  ],
  [
    'Mistral',
    refused(400, {
      object: 'error',
      message: 'Prompt contains 40000 tokens, too large for model with 32768 maximum context length',
    }),
  ],
  ['Groq', refused(400, { error: { message: 'Please reduce the length of the messages or completion.' } })],
  [
    'Cohere',
    refused(400, { message: 'too many tokens: total number of tokens in the prompt cannot exceed 128000' }),
  ],
  ['Ark', refused(400, { error: { message: 'Total tokens of image and text exceed max message tokens.' } })],
  [
    'OpenRouter',
    refused(400, { error: { message: 'Provider returned error', metadata: { raw: 'prompt is too long' } } }),
  ],
  [
    'vLLM',
    refused(400, {
      message: 'The decoder prompt (length 9000) is longer than the maximum model length of 8192.',
    }),
  ],
  ['llama.cpp, as plain text', refused(500, 'the request exceeds the available context size')],
  ['a proxy', refused(413, '<h1>Request Entity Too Large</h1>')],
])('an overflow is known in the words of %s', async (_name, reply) => {
  expect(await complete(reply)).toMatchObject({
    failure: { code: 'context_overflow', isTransient: false },
    partial: null,
  });
});

test('a server that is not there costs nothing', async () => {
  expect(await complete(OK, { base_url: `http://127.0.0.1:${await closedPort()}/v1` })).toMatchObject({
    partial: null,
    failure: { isTransient: true, message: expect.stringMatching(/ECONNREFUSED/) },
  });
});

test('a server that ignores the output cap is hung up on', async () => {
  const flood = unfinished(...Array.from({ length: 600 }, () => said('a'.repeat(16_000))));
  const { failure } = await complete({ ...flood, after: 'hang' });
  expect(failure).toMatchObject({
    code: 'provider_bad_response',
    message: expect.stringMatching(/more than \d+ bytes/),
  });
});

test('the images of results follow all the results, in a user message', () => {
  const results = [
    { text: 'seen', isError: false, images: [IMAGE] },
    { text: 'no', isError: true },
  ];
  const picture = { type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } };
  expect(sent({}, user('look', [IMAGE]), turn({ calls: ['a', 'b'] }, results))).toMatchObject([
    { role: 'user', content: [textChunk('look'), picture] },
    { role: 'assistant' },
    { role: 'tool', content: 'seen' },
    { role: 'tool', content: 'Error: no' },
    { role: 'user', content: [{ text: expect.stringContaining('f (a)') }, picture] },
  ]);
});

const closed = (properties: object) => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

test('a schema is asked for as a response format', () => {
  const schema = closed({ n: { type: 'number' } });
  expect(buildRequest(wire.settings(), callWith({ outputSchema: schema })).response_format).toEqual({
    type: 'json_schema',
    json_schema: { name: 'answer', schema, strict: true },
  });
});

test.each<[string, Record<string, unknown>, boolean | undefined]>([
  [
    'closed throughout',
    closed({ rows: { type: 'array', items: closed({ n: { type: ['number', 'null'] } }) } }),
    true,
  ],
  ['with an optional field', { ...closed({ n: { type: 'number' } }), required: [] }, false],
  ['with an open object inside', closed({ rows: { type: 'array', items: { type: 'object' } } }), false],
  ['with a keyword beyond the subset', closed({ n: { type: 'string', not: { const: 'a' } } }), false],
  ['with a field of any type', closed({ n: {} }), false],
  ['for a list', { type: 'array' }, undefined],
])('a schema %s is strict only if it qualifies', (_name, schema, strict) => {
  expect(toOutputFormat(schema)?.strict).toBe(strict);
});

test('however a stream is split into events and into bytes, the reply is the same', async () => {
  const newline = fc.constantFrom('\n', '\r\n');
  const property = fc.asyncProperty(
    anyWords,
    anyWords,
    fc.array(anyWords, { maxLength: 3 }),
    anyCuts,
    anyCuts,
    newline,
    async (thought, answer, values, events, bytes, eol) => {
      const calls = values.map((value, index) => ({
        id: `id${index}`,
        name: 'f',
        arguments: JSON.stringify({ value }),
      }));
      const { body } = finished(
        ...cut(thought, events).map((each) =>
          delta({ reasoning: each, reasoning_details: [{ type: 'reasoning.text', text: each }] }),
        ),
        ...cut(answer, events).map(said),
        ...calls.flatMap(({ id, arguments: args }, index) => [
          piece({ index, id }, '', 'f'),
          ...cut(args, events).map((each) => piece({ index }, each)),
        ]),
        { choices: [], usage: counts },
      );
      const { reply, streamed } = await complete({
        body: (body as string).replaceAll('\n', eol),
        cuts: bytes,
      });
      expect(streamed).toBe(answer);
      expect(reply).toMatchObject({ text: answer, calls, stop: 'end', usage: { output: 5 } });
      expect(reply.extra).toEqual({
        reasoning: thought,
        reasoning_details: [{ type: 'reasoning.text', text: thought }],
      });
    },
  );
  await fc.assert(property, { ...SEEDED, numRuns: 40 });
});
