// What every protocol needs in order to send a transcript back to a model.
import type { ModelSpec } from '../../domain/definition.js';
import { type ModelReply, type ToolCall, readArguments } from '../../domain/transcript.js';

/** Several servers refuse a blank message or result. */
export const NO_TEXT = '(no text)';
export const NO_OUTPUT = '(no output)';

/** Follows a paused reply that cannot be resumed, since some servers refuse to end on one. */
export const GO_ON = 'Continue.';

export type WireCall = Pick<ToolCall, 'id' | 'name' | 'arguments'>;

/** The model must match too: one provider may front several makers, each with its own ids and signatures. */
export function isOwnReply(reply: ModelReply, model: ModelSpec): boolean {
  return reply.provider === model.provider && reply.model === model.id;
}

export function isPaused(reply: ModelReply): boolean {
  return reply.stop === 'pause' && reply.calls.length === 0;
}

/** Gives the calls of one request, taken in order, ids that are unique and the same in the next request. */
export class CallWriter {
  readonly #usedIds = new Set<string>();

  write(call: ToolCall, isOwn: boolean): WireCall {
    let id = isOwn ? call.id.toWellFormed() : '';
    // The id has nine alphanumerics, which the strictest provider demands.
    for (let n = this.#usedIds.size; !id || this.#usedIds.has(id); n++)
      id = `c${n.toString(36).padStart(8, '0')}`;
    this.#usedIds.add(id);
    return {
      id,
      name: call.name.replace(/[^\w-]/g, '_').slice(0, 64) || 'unnamed',
      arguments:
        call.arguments.trim() && readArguments(call).ok ? call.arguments.trim().toWellFormed() : '{}',
    };
  }
}
