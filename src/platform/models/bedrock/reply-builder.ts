import { z } from 'zod';
import { JsonObject } from '../../../domain/json.js';
import type { TokenUsage } from '../../../domain/money.js';
import { type ModelReply, readArguments } from '../../../domain/transcript.js';
import { Count, type StreamReader } from '../attempt.js';
import { BlockReader, type ReceivedPiece, toReply } from '../blocks/reply.js';
import type { KnownUsage } from '../provider.js';

const Start = z.object({
  toolUse: z
    .object({ toolUseId: z.string().default(''), name: z.string().default(''), type: z.string().optional() })
    .optional(),
  toolResult: JsonObject.optional(),
});

const Bytes = z.custom<Uint8Array>((value) => ArrayBuffer.isView(value));

const Delta = z.looseObject({
  text: z.string().optional(),
  toolUse: z.object({ input: z.string().default('') }).optional(),
  toolResult: z.array(z.unknown()).optional(),
  reasoningContent: z
    .object({
      text: z.string().optional(),
      signature: z.string().optional(),
      redactedContent: Bytes.optional(),
    })
    .optional(),
  /** The SDK's form of a member that it does not know. */
  $unknown: z.tuple([z.string(), z.unknown()]).optional(),
});
type Delta = z.infer<typeof Delta>;

const Event = z.object({
  contentBlockStart: z.object({ contentBlockIndex: z.int().default(0), start: Start.default({}) }).optional(),
  contentBlockDelta: z.object({ contentBlockIndex: z.int().default(0), delta: Delta.default({}) }).optional(),
  messageStop: z.looseObject({ stopReason: z.string() }).optional(),
  metadata: JsonObject.optional(),
});

/** The cache's tokens come on top of `inputTokens`. */
const Counts = z.object({
  inputTokens: Count,
  outputTokens: Count,
  cacheReadInputTokens: Count.default(0),
  cacheWriteInputTokens: Count.default(0),
});
const Usage = Counts.transform((data): TokenUsage => ({
  fresh_input: data.inputTokens,
  cached_input: data.cacheReadInputTokens,
  cache_write: data.cacheWriteInputTokens,
  output: data.outputTokens,
}));

interface OpenBlock {
  start: z.infer<typeof Start>;
  deltas: Delta[];
}

/** Puts a reply together from its events. */
export class ReplyBuilder extends BlockReader<OpenBlock> implements StreamReader {
  add(event: unknown): string {
    const { contentBlockStart: opening, contentBlockDelta, messageStop, metadata } = Event.parse(event);
    this.hasStarted = true;
    this.stopReason ??= messageStop?.stopReason;
    Object.assign(this.envelope, messageStop, metadata);
    if (opening) this.open(opening.contentBlockIndex, { start: opening.start, deltas: [] });
    if (!contentBlockDelta) return '';
    // Text and reasoning have no event to open their block.
    const { contentBlockIndex: index, delta } = contentBlockDelta;
    (this.blockByIndex.get(index) ?? this.open(index, { start: {}, deltas: [] })).deltas.push(delta);
    return delta.text ?? '';
  }

  build(): ModelReply {
    const citations = this.blocks.flatMap(({ deltas }) => deltas.flatMap(({ citation }) => citation ?? []));
    return toReply(this.call, {
      protocol: 'bedrock',
      pieces: this.blocks.flatMap(toPieces),
      stopReason: this.stopReason,
      usage: Usage.safeParse(this.envelope.usage).data,
      envelope: { ...this.envelope, ...(citations.length > 0 && { citations }) },
    });
  }

  /** The count comes last, but a model that fails before its first block has written nothing. */
  knownUsage(isProvidersError: boolean): KnownUsage {
    return isProvidersError && this.blocks.length === 0 ? { output: 0 } : {};
  }
}

function toPieces({ start: { toolUse, toolResult }, deltas }: OpenBlock): ReceivedPiece[] {
  if (toolUse) {
    const json = deltas.map((delta) => delta.toolUse?.input ?? '').join('');
    const call = { id: toolUse.toolUseId, name: toolUse.name, arguments: json };
    if (toolUse.type !== 'server_tool_use') return [{ kind: 'call', call }];
    const input = readArguments(call);
    return [{ kind: 'other', block: { toolUse: { ...toolUse, input: input.ok ? input.value : {} } } }];
  }
  if (toolResult) {
    const content = deltas.flatMap((delta) => delta.toolResult ?? []);
    return [{ kind: 'other', block: { toolResult: { ...toolResult, content } } }];
  }
  const text = deltas.map((delta) => delta.text ?? '').join('');
  return [
    ...toThinking(deltas.flatMap((delta) => delta.reasoningContent ?? [])),
    ...(text ? [{ kind: 'text' as const, text }] : []),
    ...deltas.flatMap(({ $unknown }) => ($unknown ? [{ kind: 'other' as const, block: { $unknown } }] : [])),
  ];
}

function toThinking(deltas: NonNullable<Delta['reasoningContent']>[]): ReceivedPiece[] {
  if (deltas.length === 0) return [];
  const redactedContent = Buffer.concat(deltas.flatMap((delta) => delta.redactedContent ?? [])).toString(
    'base64',
  );
  if (redactedContent)
    return [{ kind: 'thinking', block: { reasoningContent: { redactedContent } }, isSigned: true }];
  const text = deltas.map((delta) => delta.text ?? '').join('');
  const signature = deltas.map((delta) => delta.signature ?? '').join('');
  const reasoningText = signature ? { text, signature } : { text };
  return [{ kind: 'thinking', block: { reasoningContent: { reasoningText } }, isSigned: signature !== '' }];
}
