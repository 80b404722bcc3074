import { type JsonObject, isJsonObject, parseJson } from './json.js';
import type { TokenUsage } from './money.js';
import { messageOf } from './text.js';

export interface ToolCall {
  /** The provider's own id. It may be empty or repeated, so nothing is keyed by it. */
  id: string;
  name: string;
  /** The text as the model wrote it, which need not be JSON. */
  arguments: string;
  /** Fields that we do not know, such as a signature. */
  extra?: JsonObject;
}

/** Everything that a provider sent for one call. */
export interface ModelReply {
  provider: string;
  model: string;
  text: string;
  calls: ToolCall[];
  /** After `pause`, the model is to go on from this reply. */
  stop: 'end' | 'length' | 'refusal' | 'pause' | 'cut_off';
  usage?: TokenUsage;
  /** Message fields that we do not know, such as reasoning. */
  extra?: JsonObject;
  /** The response's own id, finish reason, usage and the like, in the provider's words. */
  envelope?: JsonObject;
}

export interface Image {
  media_type: 'image/png' | 'image/jpeg' | 'image/gif' | 'image/webp';
  /** Of its blob. */
  hash: string;
}

export type TranscriptEntry =
  /** Compaction keeps the entries that are the task. */
  | { role: 'user'; text: string; images?: Image[]; isTask?: boolean; isStatus?: boolean }
  /** One turn. `results[i]` answers `reply.calls[i]`, so a call cannot be parted from its result. */
  | { role: 'assistant'; reply: ModelReply; results: CallResult[] };

export interface CallResult {
  text: string;
  isError: boolean;
  /** What `read_result` knows it by. */
  id?: string;
  images?: Image[];
}

export function readArguments(
  call: ToolCall,
): { ok: true; value: JsonObject } | { ok: false; fault: string } {
  try {
    const value = parseJson(call.arguments.trim() || '{}');
    return isJsonObject(value) ? { ok: true, value } : { ok: false, fault: 'they must be a JSON object' };
  } catch (error) {
    return { ok: false, fault: `they are not valid JSON (${messageOf(error)})` };
  }
}

export function readMoreHint(id: string): string {
  return `\n[read_result has the whole of this, under the id "${id}".]`;
}
