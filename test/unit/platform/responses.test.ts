import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { buildResponsesRequest as buildRequest } from '../../../src/platform/models/openai/responses-request.js';
import { SEEDED, anyCuts, anyWords } from '../../support/model-arbitraries.js';
import { IMAGE, callWith, turn, user } from '../../support/model-calls.js';
import { type Answer, cut, frames } from '../../support/model-server.js';
import { useWire } from '../../support/chat-wire.js';
import { assertValidResponsesRequest } from '../../support/responses-validator.js';

const { complete, settings } = useWire('openai-responses');

const usage = {
  input_tokens: 1000,
  output_tokens: 5,
  input_tokens_details: { cached_tokens: 900, cache_write_tokens: 60 },
};
const thought = (id: string) => ({ type: 'reasoning', id, summary: [], encrypted_content: `sealed ${id}` });
const message = (text: string, fields = {}) => ({
  type: 'message',
  id: 'msg_1',
  role: 'assistant',
  status: 'completed',
  content: [{ type: 'output_text', text, annotations: [] }],
  ...fields,
});
const call = (n: number, args = '{}') => ({
  type: 'function_call',
  id: `fc_${n}`,
  call_id: `call_${n}`,
  name: 'f',
  arguments: args,
});

function eventsOf(output: any[], points: number[] = []): object[] {
  const itemEvents = output.flatMap((item, output_index) => {
    const deltas = (kind: string, whole = '') =>
      whole
        ? cut(whole, points).map((delta) => ({
            type: `response.${kind}.delta`,
            item_id: item.id,
            output_index,
            delta,
          }))
        : [];
    return [
      { type: 'response.output_item.added', output_index, item: { type: item.type, id: item.id } },
      ...deltas('output_text', item.content?.[0].text),
      ...deltas('refusal', item.content?.[0].refusal),
      ...deltas('function_call_arguments', item.arguments),
      { type: 'response.output_item.done', output_index, item },
    ];
  });
  return [{ type: 'response.created', response: { id: 'resp_1', output: [], usage: null } }, ...itemEvents];
}

function stream(output: object[], status = 'completed', fields = {}, points: number[] = []) {
  const last = { type: `response.${status}`, response: { id: 'resp_1', status, output, usage, ...fields } };
  return { body: frames([...eventsOf(output, points), last]) };
}

function sent(...transcript: ReturnType<typeof user>[]): any[] {
  const body = buildRequest(settings(), callWith({ transcript: [user('task'), ...transcript] }));
  assertValidResponsesRequest(body);
  return (body.input as object[]).slice(1);
}

test('a request stores nothing, and holds nothing unasked', async () => {
  const { request } = await complete(stream([message('a')]));
  expect(request.url).toBe('/v1/responses');
  expect(request.body).toEqual({
    model: 'm',
    input: [{ role: 'user', content: 'task' }],
    max_output_tokens: 99,
    store: false,
    stream: true,
  });
});

test('effort and a schema are added to the model’s own parameters', () => {
  const params = { reasoning: { summary: 'auto' }, text: { verbosity: 'low' }, store: true };
  const schema = { type: 'object' };
  expect(
    buildRequest(settings(), callWith({ outputSchema: schema }, { effort: 'high', params })),
  ).toMatchObject({
    reasoning: { summary: 'auto', effort: 'high' },
    include: ['reasoning.encrypted_content'],
    text: { verbosity: 'low', format: { type: 'json_schema', name: 'answer', schema, strict: false } },
    store: false,
  });
});

test('encrypted reasoning goes back in order, and only to the same model at the same provider', async () => {
  const output = [thought('rs_1'), message('a', { phase: 'commentary' }), thought('rs_2'), call(1)];
  const { reply } = await complete(stream(output));
  expect(sent(turn(reply))).toEqual([
    ...output,
    { type: 'function_call_output', call_id: 'call_1', output: 'ok' },
  ]);
  for (const other of [{ provider: 'other' }, { model: 'other' }]) {
    expect(sent(turn({ ...reply, ...other }))).toEqual([
      { role: 'assistant', content: 'a' },
      { type: 'function_call', call_id: 'c00000000', name: 'f', arguments: '{}' },
      { type: 'function_call_output', call_id: 'c00000000', output: 'ok' },
    ]);
  }
});

test('reasoning that cannot go back takes the ids of its items with it', async () => {
  const { reply } = await complete(stream([{ ...thought('rs_1'), encrypted_content: null }, call(1)]));
  expect(sent(turn(reply)).map(({ type, id }) => [type, id])).toEqual([
    ['function_call', undefined],
    ['function_call_output', undefined],
  ]);
});

test('a reply whose text has been shortened goes back as it now is', async () => {
  const { reply } = await complete(stream([thought('rs_1'), message('long')]));
  expect(sent(turn({ ...reply, text: 'short' }), user('more'))[0]).toEqual({
    role: 'assistant',
    content: 'short',
  });
});

test('commentary is no part of a final answer, and finished items stand in for an empty output', async () => {
  const output = [message('Hm.', { phase: 'commentary' }), message('{}', { phase: 'final_answer' })];
  expect((await complete(stream(output, 'completed', { output: [] }))).reply.text).toBe('{}');
});

test('images go in user messages and in results', () => {
  const parts = (text: string) => [
    { type: 'input_text', text },
    { type: 'input_image', image_url: 'data:image/png;base64,AAAA', detail: 'auto' },
  ];
  const input = sent(
    user('look', [IMAGE]),
    turn({ calls: ['a'] }, [{ text: 'seen', isError: false, images: [IMAGE] }]),
  );
  expect(input).toMatchObject([{ content: parts('look') }, {}, { output: parts('seen') }]);
});

test('the buckets never overlap, and missing usage is no usage', async () => {
  expect((await complete(stream([]))).reply.usage).toEqual({
    fresh_input: 40,
    cached_input: 900,
    cache_write: 60,
    output: 5,
  });
  expect((await complete(stream([], 'completed', { usage: null }))).reply.usage).toBeUndefined();
});

test('a call cut by the output cap is kept as it came, and goes back as {}', async () => {
  const { reply } = await complete(
    stream([call(1, '{"n":')], 'incomplete', { incomplete_details: { reason: 'max_output_tokens' } }),
  );
  expect(reply).toMatchObject({ stop: 'length', calls: [{ arguments: '{"n":' }] });
  expect(sent(turn(reply))[0].arguments).toBe('{}');
});

test('a refusal and a filtered reply are both refusals', async () => {
  const refusal = message('', { content: [{ type: 'refusal', refusal: 'No.' }] });
  expect((await complete(stream([refusal]))).reply).toMatchObject({ stop: 'refusal', text: 'No.' });
  expect(
    (await complete(stream([], 'incomplete', { incomplete_details: { reason: 'content_filter' } }))).reply
      .stop,
  ).toBe('refusal');
});

const failed = (code: string, output: object[] = []) =>
  stream(output, 'failed', { usage: null, error: { code, message: 'no' } });

test.each<[string, Answer, string, boolean, boolean]>([
  [
    'a failure after reasoning',
    failed('server_error', [thought('rs_1')]),
    'provider_unavailable',
    true,
    true,
  ],
  ['a refused prompt', failed('invalid_prompt'), 'provider_rejected', false, false],
  [
    'an error event',
    { body: frames([{ type: 'error', code: 'rate_limit_exceeded', message: 'no' }]) },
    'provider_rate_limited',
    true,
    false,
  ],
  ['a stream that just ends', { body: frames(eventsOf([message('a')])) }, 'provider_unavailable', true, true],
  [
    'a spent quota',
    { body: frames([{ type: 'error', error: { code: 'insufficient_quota' } }]) },
    'provider_quota',
    false,
    false,
  ],
  ['an overflow', failed('context_length_exceeded'), 'context_overflow', false, false],
  ['a stream of another protocol', { body: frames([{ choices: [] }]) }, 'provider_bad_response', false, true],
])(
  '%s is sorted by whether to retry and whether it may have been billed',
  async (_name, reply, code, isTransient, mayBeBilled) => {
    const { failure, partial } = await complete(reply);
    expect([failure.code, failure.isTransient, partial !== null]).toEqual([code, isTransient, mayBeBilled]);
  },
);

test('however a stream is split into events and into bytes, the reply is the same', async () => {
  const property = fc.asyncProperty(
    anyWords,
    fc.array(anyWords, { maxLength: 3 }),
    anyCuts,
    anyCuts,
    async (answer, values, events, bytes) => {
      const calls = values.map((value, n) => call(n, JSON.stringify({ value })));
      const output = [thought('rs_1'), message(answer), ...calls];
      const { body } = stream(output, 'completed', {}, events);
      const { reply, streamed } = await complete({ body, cuts: bytes });
      expect(streamed).toBe(answer);
      expect(reply).toMatchObject({
        text: answer,
        stop: 'end',
        calls: calls.map((each) => ({ id: each.call_id, arguments: each.arguments })),
        extra: { output },
      });
    },
  );
  await fc.assert(property, { ...SEEDED, numRuns: 40 });
});
