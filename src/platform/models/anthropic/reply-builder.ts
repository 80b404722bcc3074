import { z } from 'zod';
import { JsonObject, isJsonObject } from '../../../domain/json.js';
import { type TokenUsage, promptTokens } from '../../../domain/money.js';
import { type ModelReply, readArguments } from '../../../domain/transcript.js';
import { Count, type StreamReader, Typed, knownFrom } from '../attempt.js';
import { BlockReader, type ReceivedPiece, toReply } from '../blocks/reply.js';
import type { KnownUsage } from '../provider.js';

const MessageStart = z.object({ message: z.looseObject({ usage: JsonObject.nullish() }) });
const BlockStart = z.object({ index: z.int(), content_block: Typed });
const BlockDelta = z.object({ index: z.int(), delta: Typed });
const MessageDelta = z.looseObject({
  delta: z.looseObject({ stop_reason: z.string().nullish() }),
  usage: JsonObject.nullish(),
});

/** The cache's tokens come on top of `input_tokens`. */
const Counts = z.object({
  input_tokens: Count,
  output_tokens: Count,
  cache_read_input_tokens: Count.default(0),
  cache_creation_input_tokens: Count.default(0),
});
const Usage = Counts.transform((data): TokenUsage => ({
  fresh_input: data.input_tokens,
  cached_input: data.cache_read_input_tokens,
  cache_write: data.cache_creation_input_tokens,
  output: data.output_tokens,
}));

interface OpenBlock {
  block: JsonObject;
  inputJson: string;
}

/** Puts a reply together from its events, and drops nothing that they hold. */
export class ReplyBuilder extends BlockReader<OpenBlock> implements StreamReader {
  readonly #usage: JsonObject = {};

  add(event: unknown): string {
    switch (Typed.parse(event).type) {
      case 'message_start': {
        const { usage, content: _content, ...envelope } = MessageStart.parse(event).message;
        this.hasStarted = true;
        this.#note(envelope, usage);
        return '';
      }
      case 'content_block_start': {
        const { index, content_block: block } = BlockStart.parse(event);
        this.open(index, { block, inputJson: '' });
        return block.type === 'text' ? stringOf(block.text) : '';
      }
      case 'content_block_delta':
        return this.#extend(BlockDelta.parse(event));
      case 'message_delta': {
        const { type: _type, delta, usage, ...envelope } = MessageDelta.parse(event);
        this.stopReason = delta.stop_reason ?? this.stopReason;
        this.#note({ ...envelope, ...delta }, usage);
        return '';
      }
      default:
        return '';
    }
  }

  build(): ModelReply {
    const pieces = this.blocks.map(toPiece);
    const { stop_details: details } = this.envelope;
    const explanation =
      isJsonObject(details) && !pieces.some(({ kind }) => kind === 'text') && stringOf(details.explanation);
    return toReply(this.call, {
      protocol: 'anthropic',
      pieces: explanation ? [...pieces, { kind: 'text', text: explanation }] : pieces,
      stopReason: this.stopReason,
      // Until the last event, the count of output is a placeholder.
      usage: this.stopReason === undefined ? undefined : Usage.safeParse(this.#usage).data,
      envelope: { ...this.envelope, usage: this.#usage },
    });
  }

  /** The first event counts the input. A model that fails before its first block has written nothing. */
  knownUsage(isProvidersError: boolean): KnownUsage {
    const usage = Usage.safeParse(this.#usage).data;
    return {
      input: usage && promptTokens(usage) > 0 ? knownFrom(usage).input : undefined,
      output: isProvidersError && this.blocks.length === 0 ? 0 : undefined,
    };
  }

  /** Counts are running totals, so a later one replaces an earlier one. */
  #note(envelope: JsonObject, usage: JsonObject | null | undefined): void {
    Object.assign(this.envelope, withoutNulls(envelope));
    Object.assign(this.#usage, withoutNulls(usage ?? {}));
  }

  #extend({ index, delta: { type, ...fields } }: z.infer<typeof BlockDelta>): string {
    // Some servers send text with no event to open its block.
    const implied = { block: { type: type.replace(/_delta$/, '') }, inputJson: '' };
    const open = this.blockByIndex.get(index) ?? this.open(index, implied);
    const { block } = open;
    if (type === 'input_json_delta') open.inputJson += stringOf(fields.partial_json);
    else if (type === 'citations_delta') block.citations = [block.citations ?? [], [fields.citation]].flat();
    else if (type === 'thinking_delta') block.thinking = stringOf(block.thinking) + stringOf(fields.thinking);
    else {
      for (const [name, value] of Object.entries(withoutNulls(fields))) {
        block[name] = typeof value === 'string' ? stringOf(block[name]) + value : value;
      }
    }
    return type === 'text_delta' ? stringOf(fields.text) : '';
  }
}

function toPiece({ block, inputJson }: OpenBlock): ReceivedPiece {
  if (block.type === 'text') {
    const { type: _type, text, ...fields } = withoutNulls(block);
    return { kind: 'text', text: stringOf(text), ...(Object.keys(fields).length > 0 && { fields }) };
  }
  if (block.type === 'tool_use') {
    const { type: _type, id, name, input, ...extra } = withoutNulls(block);
    // Some servers give the whole input as the block opens.
    const atStart = isJsonObject(input) && Object.keys(input).length > 0 ? JSON.stringify(input) : '';
    const call = { id: stringOf(id), name: stringOf(name), arguments: inputJson || atStart };
    return { kind: 'call', call: Object.keys(extra).length > 0 ? { ...call, extra } : call };
  }
  if (block.type === 'thinking' || block.type === 'redacted_thinking') {
    return { kind: 'thinking', block, isSigned: Boolean(block.signature ?? block.data) };
  }
  const input = readArguments({ id: '', name: '', arguments: inputJson });
  return { kind: 'other', block: inputJson && input.ok ? { ...block, input: input.value } : block };
}

function stringOf(value: unknown): string {
  return typeof value === 'string' ? value : '';
}

function withoutNulls(fields: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));
}
