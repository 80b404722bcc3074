import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import type { Effort } from '../../../src/domain/definition.js';
import { buildChatRequest } from '../../../src/platform/models/openai/chat-request.js';
import { buildResponsesRequest } from '../../../src/platform/models/openai/responses-request.js';
import { PRESETS, ProviderSettings } from '../../../src/platform/models/settings.js';
import { assertValidChatRequest } from '../../support/chat-validator.js';
import { useWire } from '../../support/chat-wire.js';
import { SEEDED, anyEffort, anyPrompt } from '../../support/model-arbitraries.js';
import { callWith } from '../../support/model-calls.js';
import { assertValidResponsesRequest } from '../../support/responses-validator.js';

const { settings } = useWire('openai');
const types = Object.entries(PRESETS).flatMap(([type, { protocol }]) =>
  protocol === 'openai' ? [type] : [],
);

test.each(types)('any transcript makes a valid request for %s, which extends the one before', (type) => {
  const own = settings({ type });
  const property = fc.property(
    // A provider gets its own ids back untouched, so these are ones that the strictest could have made.
    anyPrompt({ model: 'm', ids: fc.constantFrom('', 'abcDEF123', 'abcDEF456', 'c00000001') }),
    anyEffort,
    fc.nat(),
    (prompt, effort, point) => {
      const turnsOf = (transcript: typeof prompt.transcript) => {
        const call = callWith({ ...prompt, transcript }, { effort });
        const body: any = (own.api === 'chat' ? buildChatRequest : buildResponsesRequest)(own, call);
        return { body, turns: body.messages ?? body.input };
      };
      const { body, turns } = turnsOf(prompt.transcript);
      if (own.api === 'chat') assertValidChatRequest(body, type);
      else assertValidResponsesRequest(body);
      const earlier = turnsOf(prompt.transcript.slice(0, 1 + (point % prompt.transcript.length))).turns;
      expect(JSON.stringify(turns.slice(0, earlier.length))).toBe(JSON.stringify(earlier));
    },
  );
  fc.assert(property, SEEDED);
});

test.each<[string, Effort, object]>([
  ['azure', 'high', { max_completion_tokens: 99, reasoning_effort: 'high' }],
  ['openrouter', 'low', { max_tokens: 99, reasoning: { effort: 'low' } }],
  ['deepseek', 'max', { max_tokens: 99, thinking: { type: 'enabled' }, reasoning_effort: 'max' }],
  ['volcengine', 'none', { max_completion_tokens: 99, thinking: { type: 'disabled' } }],
  ['cohere', 'high', { max_tokens: 99 }],
])('%s gets the output cap and an effort of %s in its own words', (type, effort, fields) => {
  const body = buildChatRequest(settings({ type, stream_usage: false }), callWith({}, { effort }));
  expect(body).toEqual({ model: 'm', messages: expect.anything(), stream: true, ...fields });
});

test('what holds of OpenAI, and its key, do not follow its protocol to another host unless stated', () => {
  expect(ProviderSettings.parse({ type: 'openai' })).toMatchObject({
    api_key_env: 'OPENAI_API_KEY',
    max_tokens_field: 'max_completion_tokens',
    images: true,
    structured_output: 'always',
  });
  expect(settings()).toMatchObject({
    api_key_env: undefined,
    max_tokens_field: 'max_tokens',
    images: false,
    structured_output: 'never',
  });
  expect(settings({ images: true }).images).toBe(true);
});

test('a preset at another host keeps its quirks but not its key, and each can be overridden', () => {
  expect(settings({ type: 'mistral', stream_usage: true })).toMatchObject({
    api_key_env: undefined,
    alternate_roles: true,
    stream_usage: true,
  });
});

test('a preset keeps its key when its own base URL is spelled out', () => {
  const { base_url, api_key_env } = PRESETS.deepseek;
  expect(ProviderSettings.parse({ type: 'deepseek', base_url })).toMatchObject({ api_key_env });
});

test('Azure needs the base URL of a resource', () => {
  expect(ProviderSettings.safeParse({ type: 'azure' }).error?.issues).toMatchObject([{ path: ['base_url'] }]);
  expect(settings({ type: 'azure' }).api_key_env).toBe('AZURE_OPENAI_API_KEY');
});
