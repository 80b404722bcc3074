import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { SERVER, type Wire, type WireEvent, type WireReply, type WireRequest } from './dialect.js';

const Part = z.object({
  type: z.string(),
  text: z.string().optional(),
  source: z.object({ data: z.string().optional() }).optional(),
});
const listOf = <T extends z.ZodType>(part: T) =>
  z.preprocess(
    (value) => (typeof value === 'string' ? [{ type: 'text', text: value }] : (value ?? [])),
    z.array(part),
  );

const Block = Part.extend({
  id: z.string().optional(),
  tool_use_id: z.string().optional(),
  content: listOf(Part),
  is_error: z.boolean().default(false),
});

const Request = z.object({
  system: listOf(Part),
  messages: z.array(z.object({ role: z.string(), content: listOf(Block) })).min(1),
  tools: z
    .array(
      z.object({
        name: z.string(),
        description: z.string().default(''),
        input_schema: JsonObject.optional(),
      }),
    )
    .default([]),
});

type Part = z.infer<typeof Part>;

const textOf = (parts: Part[]) => parts.flatMap(({ text }) => text ?? []).join('\n\n');

/** Anthropic's Messages, from the server's side. */
export const messagesWire: Wire = {
  path: '/v1/messages',
  read,
  write,
  overflow: {
    status: 400,
    event: { type: 'error', error: { type: 'invalid_request_error', message: 'prompt is too long' } },
  },
};

function read(body: unknown): WireRequest {
  const { system, messages, tools } = Request.parse(body);
  const request: WireRequest = {
    // That line is for Anthropic's own server, and differs between requests, which would defeat a prompt cache.
    instructions: textOf(system.filter(({ text }) => !text?.startsWith('x-anthropic-billing-header'))),
    tools: tools.flatMap(({ input_schema: parameters, ...tool }) =>
      parameters ? [{ ...tool, parameters }] : [],
    ),
    entries: [],
    results: new Map(),
  };
  for (const { role, content } of messages) {
    const text = textOf(content);
    if (role === 'assistant') {
      request.entries.push({ role, text, callIds: content.flatMap(({ id }) => id ?? []) });
      continue;
    }
    for (const { tool_use_id: id, content: parts, is_error: isError } of content) {
      const images = parts.flatMap(({ type, source }) => (type === 'image' && source?.data) || []);
      if (id) request.results.set(id, { text: textOf(parts), isError, images });
    }
    if (text) request.entries.push({ role: 'user', text });
  }
  return request;
}

function write({ id, text, calls, stop, usage }: WireReply): WireEvent[] {
  const blocks = [
    ...(text || calls.length === 0
      ? [
          [
            { type: 'text', text: '' },
            { type: 'text_delta', text },
          ],
        ]
      : []),
    ...calls.map((call) => [
      {
        type: 'tool_use',
        id: call.id,
        name: call.isServed ? `mcp__${SERVER}__${call.name}` : call.name,
        input: {},
      },
      { type: 'input_json_delta', partial_json: JSON.stringify(call.input) },
    ]),
  ];
  const counts = {
    input_tokens: usage?.fresh_input ?? 0,
    cache_read_input_tokens: usage?.cached_input ?? 0,
    cache_creation_input_tokens: usage?.cache_write ?? 0,
    output_tokens: usage?.output ?? 0,
  };
  const stop_reason = calls.length > 0 ? 'tool_use' : stop === 'length' ? 'max_tokens' : 'end_turn';
  return [
    {
      type: 'message_start',
      message: { id, type: 'message', role: 'assistant', model: SERVER, content: [], usage: counts },
    },
    ...blocks.flatMap(([content_block, delta], index) => [
      { type: 'content_block_start', index, content_block },
      { type: 'content_block_delta', index, delta },
      { type: 'content_block_stop', index },
    ]),
    { type: 'message_delta', delta: { stop_reason }, usage: counts },
    { type: 'message_stop' },
  ];
}
