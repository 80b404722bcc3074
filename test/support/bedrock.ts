import assert from 'node:assert/strict';
import { gzipSync } from 'node:zlib';
import {
  assertNotBlank,
  assertValidThinking,
  assertValidTurns,
  assertWellFormed,
} from './anthropic-bedrock-rules.js';
import { type Answer, cut, jsonAnswer, useModelServer } from './model-server.js';

/** Throws on a request that Converse would refuse. Takes the SDK's input, or a wire body with `modelId` added. */
export function assertValidBedrockRequest(body: any): void {
  const {
    modelId,
    system = [],
    messages,
    toolConfig,
    inferenceConfig,
    additionalModelRequestFields: native = {},
  } = body;
  assert(modelId && inferenceConfig.maxTokens >= 1, 'modelId and maxTokens are required');
  assertWellFormed(body);
  assertValidThinking(modelId, native, inferenceConfig.maxTokens);
  assertValidTurns(
    messages,
    {
      callId: (block) => block.toolUse?.toolUseId,
      resultId: (block) => block.toolResult?.toolUseId,
      isThinking: (block) => 'reasoningContent' in block,
    },
    { hasTools: toolConfig !== undefined, thinksOnBudget: native.thinking?.type === 'enabled' },
  );
  assert.equal(messages.at(-1).role, 'user', 'the last turn must be a user message');
  assert(!toolConfig || toolConfig.tools.length > 0, 'toolConfig.tools must not be empty');
  for (const { toolSpec } of toolConfig?.tools ?? []) {
    assert.match(toolSpec.name, /^[\w-]{1,64}$/);
    assert(toolSpec.description !== '' && toolSpec.inputSchema.json.type === 'object', 'bad toolSpec');
  }

  const lists: any[][] = [system, ...messages.map((message: any) => message.content)];
  assert(lists.flat().filter((block) => block.cachePoint).length <= 4, 'at most 4 cache points');
  for (const blocks of lists) {
    blocks.forEach((block, index) => assertValidBlock(modelId, block, blocks[index - 1]));
    const toolBlocks = blocks.filter((block) => block.toolUse || block.toolResult);
    if (/meta\.|mistral\./.test(modelId)) {
      assert(
        [0, blocks.length].includes(toolBlocks.length),
        'conversation and tool blocks cannot share a turn',
      );
    }
  }
}

function assertValidBlock(modelId: string, block: any, previous?: any): void {
  const isClaudeOrNova = /claude|nova/.test(modelId);
  assert.equal(Object.keys(block).length, 1, 'a block has one member');
  if ('text' in block) assertNotBlank(block.text);
  if (block.image)
    assert(/^(png|jpeg|gif|webp)$/.test(block.image.format) && block.image.source.bytes.length > 0);
  if (block.reasoningContent?.reasoningText && /claude/.test(modelId)) {
    assert(block.reasoningContent.reasoningText.signature, 'thinking needs its signature');
  }
  if (block.cachePoint) {
    assert(isClaudeOrNova && !/claude-3-(haiku|5-sonnet)/.test(modelId), 'this model has no prompt cache');
    assert(
      previous && !previous.reasoningContent && !(previous.toolResult && /nova/.test(modelId)),
      'misplaced cache point',
    );
  }
  if (block.toolUse) {
    const { name, input } = block.toolUse;
    assert.match(name, /^[\w-]{1,64}$/);
    assert(input && typeof input === 'object' && !Array.isArray(input), 'input must be an object');
  }
  if (block.toolResult) {
    const { content, status } = block.toolResult;
    content.forEach((inner: any) => assertValidBlock(modelId, inner));
    const isText = content.length > 0 && content.every((inner: any) => 'text' in inner);
    assert(isClaudeOrNova || (isText && !status), 'this model takes only text in a result');
    assert(status !== 'error' || isText, 'an error result must be text');
  }
}

export function useBedrock() {
  return useModelServer((url, body) => {
    const modelId = /^\/model\/([^/]+)\/converse-stream$/.exec(url)?.[1];
    if (!modelId) return refusal(404, 'UnknownOperationException', 'Not found');
    try {
      assertValidBedrockRequest({ ...body, modelId: decodeURIComponent(modelId) });
      return undefined;
    } catch (error) {
      return refusal(400, 'ValidationException', String(error));
    }
  });
}

export function refusal(status: number, type: string, message: string): Answer {
  return jsonAnswer(status, { message }, { 'x-amzn-errortype': type, 'retry-after': '7' });
}

export type Event = [name: string, payload: object];

export function eventStream(events: Event[], options: Partial<Answer> = {}): Answer {
  return {
    headers: { 'content-type': 'application/vnd.amazon.eventstream' },
    body: Buffer.concat(events.map(frame)),
    ...options,
  };
}

function frame([name, payload]: Event): Buffer {
  const kind = name.endsWith('Exception') ? 'exception' : 'event';
  const fields = { ':message-type': kind, [`:${kind}-type`]: name, ':content-type': 'application/json' };
  const STRING_TYPE = 7;
  const headers = Buffer.concat(
    Object.entries(fields).map(([key, value]) =>
      Buffer.from([key.length, ...Buffer.from(key), STRING_TYPE, 0, value.length, ...Buffer.from(value)]),
    ),
  );
  const body = Buffer.from(JSON.stringify(payload));
  const prelude = withChecksum(
    Buffer.concat([uint32(16 + headers.length + body.length), uint32(headers.length)]),
  );
  return withChecksum(Buffer.concat([prelude, headers, body]));
}

/** A gzip trailer opens with the CRC-32 of its content. */
function withChecksum(bytes: Buffer): Buffer {
  return Buffer.concat([bytes, uint32(gzipSync(bytes).subarray(-8).readUInt32LE())]);
}

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** The events of one reply. An `input` is the JSON text, and `cuts` split each text into deltas. */
export function eventsOf(blocks: any[], stopReason = 'end_turn', cuts: number[] = []): Event[] {
  return [
    ['messageStart', { role: 'assistant' }],
    ...blocks.flatMap(({ text, reasoningContent, toolUse }, contentBlockIndex): Event[] => {
      const pieces = (whole?: string) => (whole ? cut(whole, cuts) : []);
      const { reasoningText, redactedContent } = reasoningContent ?? {};
      const deltas = [
        ...pieces(text).map((text) => ({ text })),
        ...pieces(reasoningText?.text).map((text) => ({ reasoningContent: { text } })),
        ...pieces(reasoningText?.signature).map((signature) => ({ reasoningContent: { signature } })),
        ...(redactedContent ? [{ reasoningContent: { redactedContent } }] : []),
        ...pieces(toolUse?.input).map((input) => ({ toolUse: { input } })),
      ];
      const start: Event = [
        'contentBlockStart',
        { contentBlockIndex, start: { toolUse: { ...toolUse, input: undefined } } },
      ];
      return [
        ...(toolUse ? [start] : []),
        ...deltas.map((delta): Event => ['contentBlockDelta', { contentBlockIndex, delta }]),
        ['contentBlockStop', { contentBlockIndex }],
      ];
    }),
    ['messageStop', { stopReason }],
    ['metadata', { usage: { inputTokens: 10, outputTokens: 5, totalTokens: 15 } }],
  ];
}
