import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { promptTokens } from '../../domain/money.js';
import { SERVER, type Wire, type WireEvent, type WireReply, type WireRequest } from './dialect.js';

const Parts = z.preprocess(
  (value) => (typeof value === 'string' ? [{ text: value }] : (value ?? [])),
  z.array(z.object({ text: z.string().optional(), image_url: z.string().optional() })),
);

const Request = z.object({
  instructions: z.string().nullish(),
  input: z
    .array(
      z.object({
        type: z.string().default('message'),
        role: z.string().optional(),
        content: Parts,
        call_id: z.string().default(''),
        output: Parts,
      }),
    )
    .min(1),
  tools: z
    .array(
      z.object({
        name: z.string().default(''),
        description: z.string().default(''),
        parameters: JsonObject.optional(),
      }),
    )
    .default([]),
});

const textOf = (parts: z.infer<typeof Parts>) => parts.flatMap(({ text }) => text ?? []).join('\n\n');

/** OpenAI's Responses, from the server's side. */
export const responsesWire: Wire = {
  path: '/v1/responses',
  read,
  write,
  overflow: {
    event: {
      type: 'response.failed',
      response: {
        error: { code: 'context_length_exceeded', message: 'The input exceeds the context window.' },
      },
    },
  },
};

function read(body: unknown): WireRequest {
  const { instructions, input, tools } = Request.parse(body);
  const opening = input.findIndex(({ role }) => role !== 'developer' && role !== 'system');
  const request: WireRequest = {
    instructions: [instructions, ...input.slice(0, opening).map(({ content }) => textOf(content))]
      .filter(Boolean)
      .join('\n\n'),
    tools: tools.flatMap(({ parameters, ...tool }) => (parameters ? [{ ...tool, parameters }] : [])),
    entries: [],
    results: new Map(),
  };
  // One reply is several items: its text, then its calls.
  let reply: { role: 'assistant'; text: string; callIds: string[] } | undefined;
  const openReply = (text: string) => {
    request.entries.push((reply = { role: 'assistant', text, callIds: [] }));
    return reply;
  };
  for (const { type, role, content, call_id: id, output } of input.slice(opening)) {
    if (type === 'function_call') (reply ?? openReply('')).callIds.push(id);
    else if (role === 'assistant') openReply(textOf(content));
    else {
      reply = undefined;
      const images = output.flatMap(
        ({ image_url }) => /^data:[^,]*;base64,(.+)$/.exec(image_url ?? '')?.[1] ?? [],
      );
      if (type === 'function_call_output')
        request.results.set(id, { text: textOf(output), isError: false, images });
      if (type === 'message') request.entries.push({ role: 'user', text: textOf(content) });
    }
  }
  return request;
}

function write({ id, text, calls, usage }: WireReply): WireEvent[] {
  const items = [
    ...(text ? [{ type: 'message', role: 'assistant', content: [{ type: 'output_text', text }] }] : []),
    ...calls.map((call) => ({
      type: 'function_call',
      call_id: call.id,
      name: call.name,
      ...(call.isServed && { namespace: `mcp__${SERVER}` }),
      arguments: JSON.stringify(call.input),
    })),
  ];
  const [input_tokens, output_tokens] = usage ? [promptTokens(usage), usage.output] : [0, 0];
  const counts = { input_tokens, output_tokens, total_tokens: input_tokens + output_tokens };
  return [
    { type: 'response.created', response: { id } },
    ...items.map((item) => ({ type: 'response.output_item.done', item })),
    { type: 'response.completed', response: { id, usage: counts } },
  ];
}
