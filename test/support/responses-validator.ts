// What OpenAI's Responses refuses when nothing is stored.
import assert from 'node:assert/strict';
import { z } from 'zod';
import { Effort } from '../../src/domain/definition.js';
import { Arguments, DataUrl, Name, ServiceTier, Text, WellFormed, format, tool } from './chat-validator.js';
import { assertUsableSchema } from './provider-rules.js';

const Part = z.union([
  z.strictObject({ type: z.literal('input_text'), text: Text }),
  z.strictObject({ type: z.literal('input_image'), image_url: DataUrl, detail: z.literal('auto') }),
]);
const Content = z.union([Text, z.array(Part).min(1)]);
const CallId = Text.max(64);

const Item = z.union([
  z.strictObject({ role: z.literal('system'), content: WellFormed }),
  z.strictObject({ role: z.literal('user'), content: Content }),
  z.strictObject({ role: z.literal('assistant'), content: Text }),
  z.strictObject({
    type: z.literal('message'),
    id: Text,
    role: z.literal('assistant'),
    status: z.literal('completed'),
    phase: z.enum(['commentary', 'final_answer']).optional(),
    content: z.array(
      z.strictObject({ type: z.literal('output_text'), text: WellFormed, annotations: z.tuple([]) }),
    ),
  }),
  z.strictObject({
    type: z.literal('reasoning'),
    id: Text,
    summary: z.array(z.unknown()),
    encrypted_content: Text,
  }),
  z.strictObject({
    type: z.literal('function_call'),
    id: Text.optional(),
    call_id: CallId,
    name: Name,
    arguments: Arguments,
  }),
  z.strictObject({ type: z.literal('function_call_output'), call_id: CallId, output: Content }),
]);

const Request = z.strictObject({
  model: Text,
  // The API takes top-level `instructions` too, but its newest models bill them uncached on every turn.
  input: z.array(Item).min(1),
  tools: z
    .array(z.strictObject({ type: z.literal('function'), ...tool, strict: z.literal(false) }))
    .min(1)
    .optional(),
  text: z.strictObject({ format: z.strictObject({ type: z.literal('json_schema'), ...format }) }).optional(),
  reasoning: z.strictObject({ effort: Effort }).optional(),
  include: z.tuple([z.literal('reasoning.encrypted_content')]).optional(),
  max_output_tokens: z.int().min(16),
  service_tier: ServiceTier.optional(),
  store: z.literal(false),
  stream: z.literal(true),
});

export function assertValidResponsesRequest(body: unknown): void {
  const { input, tools = [] } = Request.parse(JSON.parse(JSON.stringify(body)));
  for (const { parameters } of tools) assertUsableSchema(parameters);
  const used = new Set<string>();
  const awaited: string[] = [];
  for (const [index, item] of input.entries()) {
    if (!('type' in item)) assert.equal(awaited.length, 0, 'a call with no result');
    else if (item.type === 'reasoning')
      assert.ok('id' in (input[index + 1] ?? {}), 'reasoning without its following item');
    else if (item.type === 'function_call_output')
      assert.equal(item.call_id, awaited.shift(), 'a result out of order');
    else if (item.type === 'function_call') {
      assert.ok(!used.has(item.call_id), 'a repeated call id');
      used.add(item.call_id);
      awaited.push(item.call_id);
    }
  }
  assert.equal(awaited.length, 0, 'a call with no result');
}
