import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { promptTokens } from '../../domain/money.js';
import type { ModelReply, ToolCall } from '../../domain/transcript.js';
import type { ModelCall, ModelFailure } from '../provider.js';
import { prefixDigests } from './binding.js';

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

/** Why a reply that ended for `stopReason` cannot be used. */
export function faultOfStop(stopReason: string | undefined, reply: ModelReply): ModelFailure | undefined {
  const unusable = (code: string, message: string) => ({ code, message, isTransient: false });
  if (stopReason === 'model_context_window_exceeded') {
    return unusable('context_overflow', 'The context window filled up in the middle of the reply.');
  }
  // A text that misses its schema is left to the caller, which can say what is wrong with it.
  if (
    stopReason?.startsWith('malformed_') ||
    (stopReason === 'schema_enforcement_failed' && reply.calls.length > 0)
  ) {
    return unusable('bad_tool_call', `The provider refused the model's own output (${stopReason}).`);
  }
  return undefined;
}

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
