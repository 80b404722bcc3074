import { expect, test } from '@jest/globals';
import type { ModelSpec } from '../../src/domain/definition.js';
import type { TranscriptEntry } from '../../src/domain/transcript.js';
import { openAiProvider } from '../../src/models/openai/provider.js';
import { ProviderSettings } from '../../src/models/provider.js';
import { freePort } from '../../src/net/ports.js';
import { useOutside } from '../support/hooks.js';
import { type Reply, answer, delta } from '../support/outside.js';
import { never } from '../support/until.js';

const outside = useOutside();
const model: ModelSpec = {
  name: 'm',
  provider: 'mock',
  id: 'm',
  context_window: null,
  max_output_tokens: 9,
  price: null,
  params: {},
};

async function complete(
  line: Reply | (() => Promise<Reply>),
  settings: object = {},
  earlier: TranscriptEntry[] = [],
) {
  const task = outside.task(line);
  const provider = openAiProvider(
    ProviderSettings.parse({ type: 'openai', base_url: `${outside.url}/v1`, ...settings }),
    undefined,
  );
  const prompt = {
    instructions: '',
    tools: [],
    transcript: [{ role: 'user' as const, text: task.input }, ...earlier],
  };
  const result: any = await provider.complete({
    model,
    prompt,
    maxOutputTokens: 9,
    signal: new AbortController().signal,
    onChunk: () => {},
  });
  return { ...result, request: task.last };
}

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
  expect((await complete({ chunks })).reply.calls).toEqual([
    { id: 'a', name: 'f', arguments: '{"n":1}' },
    { id: 'b', name: 'g', arguments: '{}' },
  ]);
});

test('cached tokens are not also counted as fresh, and usage of zero is no usage', async () => {
  const usageOf = async (usage: object) =>
    (await complete({ chunks: [{ usage }], omitUsage: true })).reply.usage;
  expect(
    await usageOf({
      prompt_tokens: 1000,
      completion_tokens: 5,
      prompt_tokens_details: { cached_tokens: 900 },
    }),
  ).toEqual({
    fresh_input: 100,
    cached_input: 900,
    cache_write: 0,
    output: 5,
  });
  expect(await usageOf({ prompt_tokens: 0, completion_tokens: 0 })).toBeUndefined();
});

test.each<[string, Reply, string, boolean, boolean]>([
  [
    'a rate limit',
    { error: { status: 429, code: 'rate_limit_exceeded' } },
    'provider_rate_limited',
    true,
    false,
  ],
  ['a spent quota', { error: { status: 429, code: 'insufficient_quota' } }, 'provider_quota', false, false],
  ['an outage', { error: { status: 503 } }, 'provider_unavailable', true, false],
  ['a bad request', { error: { status: 400 } }, 'provider_rejected', false, false],
  ['a missing model', { error: { status: 404 } }, 'model_not_found', false, false],
  [
    'an overflow sent as a 500',
    { error: { status: 500, message: 'the request exceeds the available context size' } },
    'context_overflow',
    false,
    false,
  ],
  [
    'an error that opens a stream',
    { chunks: [{ error: { code: 502, message: 'upstream' } }] },
    'provider_unavailable',
    true,
    false,
  ],
  [
    'an error after some text',
    { chunks: [delta({ content: 'a' }), { error: { message: 'oops' } }] },
    'provider_unavailable',
    true,
    true,
  ],
  ['a stream that just ends', { text: 'a', after: 'end' }, 'provider_unavailable', true, true],
  ['a reset connection', { text: 'a', after: 'reset' }, 'provider_unavailable', true, true],
  ['a chunk of another shape', { chunks: [{ choices: 'many' }] }, 'provider_bad_response', false, true],
])(
  '%s is sorted by whether to retry and whether it may have been billed',
  async (_name, reply, code, isTransient, mayBeBilled) => {
    const { failure, partial } = await complete(reply);
    expect([failure.code, failure.isTransient, partial !== null]).toEqual([code, isTransient, mayBeBilled]);
  },
);

test('a server that is not there costs nothing, and one that is no model says so', async () => {
  const absent = await complete(answer(''), { base_url: `http://127.0.0.1:${await freePort()}/v1` });
  expect(absent).toMatchObject({
    partial: null,
    failure: { isTransient: true, message: expect.stringMatching(/ECONNREFUSED/) },
  });
  const wrong = await complete(answer(''), { base_url: `${outside.url}/tool/site` });
  expect(wrong.failure).toMatchObject({ code: 'provider_bad_response', isTransient: false });
});

test('silence before or within a reply ends the call, and names the setting', async () => {
  expect((await complete(never, { first_chunk_timeout: '50ms' })).failure.message).toMatch(
    /providers\.mock\.first_chunk_timeout/,
  );
  const stalled = await complete({ text: 'a', after: 'hang' }, { idle_timeout: '50ms' });
  expect(stalled).toMatchObject({
    failure: { code: 'provider_timeout', isTransient: true },
    partial: { text: 'a' },
  });
});

test('a request holds nothing unasked, and no key where there is none', async () => {
  const { request } = await complete(answer('a'), { stream_usage: false });
  expect(Object.keys(request.body)).toEqual(['model', 'messages', 'max_tokens', 'stream']);
  expect(request.headers.authorization).toBeUndefined();
});

test('a provider gets its own ids and fields back, and never another’s', async () => {
  const turn = (provider: string, ids: string[]): TranscriptEntry => ({
    role: 'assistant',
    reply: {
      provider,
      model: 'm',
      text: '',
      stop: 'end',
      extra: { reasoning: 'r' },
      calls: ids.map((id) => ({ id, name: 'f', arguments: '' })),
    },
    results: ids.map(() => ({ text: 'ok', isError: false })),
  });
  const { request } = await complete(answer('a'), {}, [
    turn('mock', ['fn.f:0', '', 'fn.f:0']),
    turn('other', ['theirs']),
  ]);
  const [own, foreign] = request.body.messages.filter(({ role }: any) => role === 'assistant');
  const madeUp = expect.stringMatching(/^[a-z0-9]{9}$/);
  expect([own.reasoning, own.tool_calls.map(({ id }: any) => id)]).toEqual(['r', ['fn.f:0', madeUp, madeUp]]);
  expect([foreign.reasoning, foreign.tool_calls]).toEqual([
    undefined,
    [{ id: madeUp, type: 'function', function: { name: 'f', arguments: '{}' } }],
  ]);
});
