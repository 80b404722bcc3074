import { z } from 'zod';
import { JsonObject } from '../../../domain/json.js';
import { promptTokens } from '../../../domain/money.js';
import type { ModelReply, ToolCall } from '../../../domain/transcript.js';
import { type ModelCall, type ModelFailure, permanent } from '../provider.js';
import { prefixDigests } from './claude.js';

/** One block of a reply. `block` and `fields` are in the provider's own form. */
const Piece = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('text'), text: z.string(), fields: JsonObject.optional() }),
  /** Stands for the next of the reply's calls. */
  z.object({ kind: z.literal('call') }),
  z.object({ kind: z.literal('thinking'), block: JsonObject, isSigned: z.boolean() }),
  z.object({ kind: z.literal('other'), block: JsonObject }),
]);
export type Piece = z.infer<typeof Piece>;

/** The `extra` of a reply that holds more than text and calls. */
export const Layout = z.object({
  protocol: z.enum(['anthropic', 'bedrock']),
  pieces: z.array(Piece),
  prefix: z.string().optional(),
});
export type Layout = z.infer<typeof Layout>;

export type ReceivedPiece = Exclude<Piece, { kind: 'call' }> | { kind: 'call'; call: ToolCall };

interface Received extends Pick<ModelReply, 'usage' | 'envelope'> {
  protocol: Layout['protocol'];
  pieces: ReceivedPiece[];
  /** Absent if the stream ended before it gave one. */
  stopReason: string | undefined;
}

/** The two protocols share most of these words. Any other reason is an ordinary end. */
const STOPS = new Map<string | undefined, ModelReply['stop']>([
  [undefined, 'cut_off'],
  ['max_tokens', 'length'],
  ['pause_turn', 'pause'],
  ['refusal', 'refusal'],
  ['content_filtered', 'refusal'],
  ['guardrail_intervened', 'refusal'],
]);

export function textOf(pieces: (Piece | ReceivedPiece)[]): string {
  return pieces.map((piece) => (piece.kind === 'text' ? piece.text : '')).join('');
}

export function toReply(
  call: ModelCall,
  { protocol, pieces, stopReason, usage, envelope }: Received,
): ModelReply {
  const stop = STOPS.get(stopReason) ?? 'end';
  const calls = pieces.flatMap((piece, index) => {
    // A refusal can land in the middle of a call.
    if (piece.kind !== 'call' || stop === 'refusal') return [];
    // No arguments would read as `{}`, and the call would run.
    const isCutAtStart = stop === 'length' && index === pieces.length - 1;
    return [{ ...piece.call, arguments: piece.call.arguments || (isCutAtStart ? '{' : '{}') }];
  });
  const isPlain = pieces.every(
    (piece, index) => piece.kind === 'call' || (piece.kind === 'text' && index === 0 && !piece.fields),
  );
  const layout = (): Layout => ({
    protocol,
    pieces: pieces.map((piece) => (piece.kind === 'call' ? { kind: 'call' } : piece)),
    prefix: prefixDigests(call).at(-1),
  });
  return {
    provider: call.model.provider,
    model: call.model.id,
    text: textOf(pieces),
    calls,
    stop,
    // No prompt is empty, so zeros mean that the server does not count.
    usage: usage && promptTokens(usage) > 0 ? usage : undefined,
    ...(!isPlain && { extra: layout() }),
    envelope,
  };
}

/** The state that the readers of both protocols keep: a reply's blocks, and what came around them. */
export abstract class BlockReader<Block> {
  hasStarted = false;
  protected readonly blocks: Block[] = [];
  protected readonly blockByIndex = new Map<number, Block>();
  protected readonly envelope: JsonObject = {};
  protected stopReason: string | undefined;

  constructor(protected readonly call: ModelCall) {}

  /** Why a reply that ended for this reason cannot be used. */
  faultOf(reply: ModelReply): ModelFailure | undefined {
    const { stopReason } = this;
    if (stopReason === 'model_context_window_exceeded')
      return permanent('context_overflow', 'The context window filled up in the middle of the reply.');
    // A text that misses its schema is left to the caller, which can say what is wrong with it.
    const missesSchema = stopReason === 'schema_enforcement_failed' && reply.calls.length > 0;
    if (!missesSchema && !stopReason?.startsWith('malformed_')) return undefined;
    return permanent('bad_tool_call', `The provider refused the model's own output (${stopReason}).`);
  }

  protected open(index: number, block: Block): Block {
    this.hasStarted = true;
    this.blocks.push(block);
    this.blockByIndex.set(index, block);
    return block;
  }
}
