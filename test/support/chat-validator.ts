// What the servers that speak Chat Completions refuse.
import assert from 'node:assert/strict';
import { z } from 'zod';
import { Effort } from '../../src/domain/definition.js';
import { assertUsableSchema, assertValidCacheMarkers } from './provider-rules.js';

export const WellFormed = z.string().refine((text) => text.isWellFormed(), 'a lone surrogate');
export const Text = WellFormed.regex(/\S/);
export const Name = z.string().regex(/^[\w-]{1,64}$/);
export const DataUrl = z.string().regex(/^data:image\/(png|jpeg|gif|webp);base64,/);
export const Arguments = Text.refine((text) => z.looseObject({}).safeParse(JSON.parse(text)).success);
export const format = {
  name: Name,
  schema: z.looseObject({ type: z.literal('object') }),
  strict: z.boolean(),
};
export const tool = { name: Name, description: z.string().optional(), parameters: z.looseObject({}) };

export const ServiceTier = z.enum(['auto', 'default', 'flex', 'scale', 'priority', 'fast', 'ultrafast']);

const cache_control = z.strictObject({ type: z.literal('ephemeral') }).optional();
const TextPart = z.strictObject({ type: z.literal('text'), text: Text, cache_control });
const Part = z.union([
  TextPart,
  z.strictObject({
    type: z.literal('image_url'),
    image_url: z.strictObject({ url: DataUrl }),
    cache_control,
  }),
]);

const Call = z.strictObject({
  id: Text,
  type: z.literal('function'),
  function: z.strictObject({ name: Name, arguments: Arguments }),
  // A server gets back the fields that it sent.
  extra_content: z.unknown().optional(),
  signature: z.string().optional(),
});

const Message = z.discriminatedUnion('role', [
  z.strictObject({
    role: z.literal('system'),
    content: z.union([WellFormed, z.tuple([TextPart.extend({ text: WellFormed })])]),
  }),
  z.strictObject({ role: z.literal('user'), content: z.union([Text, z.array(Part).min(1)]) }),
  z.strictObject({
    role: z.literal('tool'),
    content: z.union([Text, z.tuple([TextPart])]),
    tool_call_id: Text,
  }),
  z.strictObject({
    role: z.literal('assistant'),
    content: z.union([Text, z.null(), z.array(z.looseObject({ type: z.string() })).min(1)]),
    tool_calls: z.array(Call).min(1).optional(),
    reasoning: z.string().optional(),
    reasoning_content: z.string().optional(),
    reasoning_details: z.array(z.unknown()).optional(),
  }),
]);

const Request = z.strictObject({
  model: Text,
  messages: z.array(Message).min(1),
  tools: z
    .array(z.strictObject({ type: z.literal('function'), function: z.strictObject(tool) }))
    .min(1)
    .optional(),
  response_format: z
    .strictObject({ type: z.literal('json_schema'), json_schema: z.strictObject(format) })
    .optional(),
  reasoning_effort: Effort.optional(),
  reasoning: z.strictObject({ effort: Effort }).optional(),
  thinking: z.strictObject({ type: z.enum(['enabled', 'disabled']) }).optional(),
  max_tokens: z.int().min(1).optional(),
  max_completion_tokens: z.int().min(1).optional(),
  service_tier: ServiceTier.optional(),
  temperature: z.number().optional(),
  stream: z.literal(true),
  stream_options: z.strictObject({ include_usage: z.literal(true) }).optional(),
});

/** Given a preset's name, also applies the rules of that server alone. */
export function assertValidChatRequest(body: unknown, server = ''): void {
  const request = Request.parse(JSON.parse(JSON.stringify(body)));
  const { messages } = request;
  const roles = messages.map(({ role }) => role).join(' ');
  assert.ok(!request.max_tokens !== !request.max_completion_tokens, 'not exactly one output cap');
  assert.match(roles, /^(system )?user( user| assistant| tool)*(?<!assistant)$/);

  assertValidCacheMarkers(request);
  for (const { function: fn } of request.tools ?? []) assertUsableSchema(fn.parameters);

  let awaited: string[] = [];
  for (const message of messages) {
    if (message.role === 'tool') assert.equal(message.tool_call_id, awaited.shift(), 'a result out of order');
    else assert.equal(awaited.length, 0, 'a call with no result');
    if (message.role !== 'assistant') continue;
    assert.ok(message.content ?? message.tool_calls, 'an empty reply');
    awaited = (message.tool_calls ?? []).map(({ id }) => id);
  }
  assert.equal(awaited.length, 0, 'a call with no result');

  const replies = messages.filter((message) => message.role === 'assistant');
  const ids = replies.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id));
  assert.equal(new Set(ids).size, ids.length, 'a repeated call id');

  if (['mistral', 'vllm', 'llamacpp'].includes(server))
    assert.doesNotMatch(roles, /(user|tool) user|assistant assistant/);
  if (['mistral', 'cohere'].includes(server)) assert.equal(request.stream_options, undefined);
  if (server === 'mistral') for (const id of ids) assert.match(id, /^[a-zA-Z0-9]{9}$/);
  for (const { reasoning_content, tool_calls } of replies) {
    if (server === 'deepseek') assert.ok(reasoning_content, 'a reply with no reasoning');
    if (server === 'groq') assert.equal(reasoning_content, undefined);
    if (server === 'gemini' && tool_calls) assert.ok(tool_calls[0]?.extra_content, 'an unsigned call');
  }
}
