import { z } from 'zod';
import { JsonObject, isJsonObject, parseJson } from './json.js';
import { TokenUsage } from './money.js';
import { InexactNumber } from './numbers.js';
import { messageOf } from './text.js';

export const ToolCall = z.object({
  /** The provider's own id. It may be empty or repeated, so nothing is keyed by it. */
  id: z.string(),
  name: z.string(),
  /** The text as the model wrote it, which need not be JSON. */
  arguments: z.string(),
  /** Fields that we do not know, such as a signature. */
  extra: JsonObject.optional(),
});
export type ToolCall = z.infer<typeof ToolCall>;

/** Everything that a provider sent for one call. */
export const ModelReply = z.object({
  provider: z.string(),
  model: z.string(),
  text: z.string(),
  calls: z.array(ToolCall),
  /** After `pause`, the model is to go on from this reply. */
  stop: z.enum(['end', 'length', 'refusal', 'pause', 'cut_off']),
  usage: TokenUsage.optional(),
  /** What the provider says that it billed. */
  billed_usd: z.number().min(0).optional(),
  /** Message fields that we do not know, such as reasoning. */
  extra: JsonObject.optional(),
  /** The response's own id, finish reason, usage and the like, in the provider's words. */
  envelope: JsonObject.optional(),
});
export type ModelReply = z.infer<typeof ModelReply>;

export const Image = z.object({
  media_type: z.enum(['image/png', 'image/jpeg', 'image/gif', 'image/webp']),
  /** The hash of the image's blob. */
  hash: z.string(),
  /** The size is unknown if the image was stored without being decoded. */
  size: z.object({ width: z.int(), height: z.int(), bytes: z.int() }).optional(),
});
export type Image = z.infer<typeof Image>;

/** The kinds of message that the model reads besides replies and results. */
export const MessageKind = z.enum(['input', 'wrap_up', 'carry_on', 'stuck', 'notice', 'status']);
export type MessageKind = z.infer<typeof MessageKind>;

export const CallResult = z.object({
  text: z.string(),
  isError: z.boolean(),
  /** The id to give `read_result`. */
  id: z.string().optional(),
  images: z.array(Image).optional(),
});
export type CallResult = z.infer<typeof CallResult>;

export const TranscriptEntry = z.discriminatedUnion('role', [
  z.object({
    role: z.literal('user'),
    text: z.string(),
    images: z.array(Image).optional(),
    /** Compaction keeps the entries that are the task. */
    isTask: z.boolean().optional(),
    isStatus: z.boolean().optional(),
  }),
  // One turn. `results[i]` answers `reply.calls[i]`, so a call cannot be parted from its result.
  z.object({ role: z.literal('assistant'), reply: ModelReply, results: z.array(CallResult) }),
]);
export type TranscriptEntry = z.infer<typeof TranscriptEntry>;

export function readArguments(
  call: ToolCall,
): { ok: true; value: JsonObject } | { ok: false; fault: string } {
  try {
    const value = parseJson(call.arguments.trim() || '{}');
    return isJsonObject(value) ? { ok: true, value } : { ok: false, fault: 'they must be a JSON object' };
  } catch (error) {
    if (error instanceof InexactNumber) return { ok: false, fault: error.message };
    return { ok: false, fault: `they are not valid JSON (${messageOf(error)})` };
  }
}

export function readMoreHint(id: string): string {
  return `\n[read_result has the whole of this, under the id "${id}".]`;
}

export function imagesOf(entry: TranscriptEntry): Image[] {
  return entry.role === 'user'
    ? (entry.images ?? [])
    : entry.results.flatMap((result) => result.images ?? []);
}

/** The first line of each status that a model is sent. */
export const STATUS_HEADING = '[Perdure] Status';
