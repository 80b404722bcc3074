// Anthropic's Messages: what it refuses, and the events of a reply.
import assert from 'node:assert/strict';
import {
  assertNotBlank,
  assertValidThinking,
  assertValidTurns,
  assertWellFormed,
} from './anthropic-bedrock-rules.js';
import { cut } from './frames.js';
import { assertUsableSchema } from './provider-rules.js';

/** Throws on a request that the Messages API would refuse. */
export function assertValidAnthropicRequest(body: any): void {
  const { model, max_tokens: maxTokens, system = [], tools = [], messages } = body;
  assert(model && Number.isInteger(maxTokens) && maxTokens > 0, 'model and max_tokens are required');
  assertWellFormed(body);
  assertValidThinking(model, body, maxTokens);
  assertValidTurns(
    messages,
    {
      callId: (block) => (block.type === 'tool_use' ? block.id : undefined),
      resultId: (block) => (block.type === 'tool_result' ? block.tool_use_id : undefined),
      isThinking: (block) => block.type.endsWith('thinking'),
    },
    { hasTools: tools.length > 0, thinksOnBudget: body.thinking?.type === 'enabled' },
  );
  const last = messages.at(-1);
  assert(last.role === 'user' || last.content.at(-1).type !== 'text', 'prefill is not supported');

  const blocks = [...system, ...messages.flatMap((message: any) => message.content)];
  blocks.forEach(assertValidBlock);
  assert([...tools, ...blocks].filter((item) => item.cache_control).length <= 4, 'at most 4 cache markers');
  for (const { name, type, input_schema: schema } of tools) {
    assert.match(name, /^[\w-]{1,128}$/);
    if (!type) assertUsableSchema(schema);
  }
}

function assertValidBlock(block: any): void {
  if (block.type === 'text') assertNotBlank(block.text);
  if (block.type === 'thinking') assert(block.signature && !block.cache_control, 'invalid thinking block');
  if (block.type === 'image')
    assert(block.source.data && /^image\/(png|jpeg|gif|webp)$/.test(block.source.media_type));
  if (block.type === 'tool_use') {
    assert.match(block.name, /^[\w-]{1,128}$/);
    assert(
      block.input && typeof block.input === 'object' && !Array.isArray(block.input),
      'input must be an object',
    );
  }
  if (block.type === 'tool_result') {
    block.content.forEach(assertValidBlock);
    const isText = block.content.length > 0 && block.content.every((inner: any) => inner.type === 'text');
    assert(!block.is_error || isText, 'an error result must be text');
  }
}

export function errorEvent(type: string, message: string, errorCode?: string) {
  return { type: 'error', error: { type, message, details: errorCode && { error_code: errorCode } } };
}

/** The events of one reply. An `input` is the JSON text, and `cuts` split each text into deltas. */
export function eventsOf(blocks: any[], stop = 'end_turn', cuts: number[] = []): any[] {
  const usage = { input_tokens: 10, output_tokens: 1 };
  return [
    {
      type: 'message_start',
      message: { id: 'msg_1', role: 'assistant', content: [], stop_reason: null, usage },
    },
    ...blocks.flatMap((block, index) => {
      const deltas = (type: string, field: string, text?: string) =>
        (text ? cut(text, cuts) : []).map((piece) => ({
          type: 'content_block_delta',
          index,
          delta: { type, [field]: piece },
        }));
      const empty = { text: '', thinking: '', signature: '', input: {} };
      const opening = Object.fromEntries(Object.entries(empty).filter(([field]) => field in block));
      return [
        { type: 'content_block_start', index, content_block: { ...block, ...opening } },
        { type: 'ping' },
        ...deltas('text_delta', 'text', block.text),
        ...deltas('thinking_delta', 'thinking', block.thinking),
        ...deltas('signature_delta', 'signature', block.signature),
        ...deltas('input_json_delta', 'partial_json', block.input),
        { type: 'content_block_stop', index },
      ];
    }),
    { type: 'message_delta', delta: { stop_reason: stop }, usage: { output_tokens: 5 } },
    { type: 'message_stop' },
  ];
}
