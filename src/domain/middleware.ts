import type { Effect } from './definition.js';
import type { JsonObject } from './json.js';
import type { ModelReply, TranscriptEntry } from './transcript.js';

export interface Origin {
  tenant: string;
  agent: string;
  runId: string;
  step: number;
  context: JsonObject;
  /** The run is a rehearsal, so a hook should change nothing on its account. */
  rehearsal: boolean;
}

export interface ToolRequest extends Origin {
  tool: string;
  effect: Effect;
  arguments: JsonObject;
}

export interface ToolResponse {
  text: string;
  isError: boolean;
  hasImages: boolean;
}

export interface ModelRequest extends Origin {
  model: string;
  purpose: 'turn' | 'summary' | 'judge' | 'cli';
  instructions: string;
  transcript: TranscriptEntry[];
}

type Maybe<T> = T | void | Promise<T | void>;

/** Hooks around calls. One that throws denies the call. Each gets a copy, so none can change what was approved. */
export interface Middleware {
  /** May return a result, in place of the call. */
  beforeTool?(request: ToolRequest): Maybe<{ text: string }>;
  /** May return other text for the model. */
  afterTool?(request: ToolRequest, response: ToolResponse): Maybe<{ text: string }>;
  beforeModel?(request: ModelRequest): Maybe<void>;
  /** May return other text for the reply. */
  afterModel?(request: ModelRequest, reply: Pick<ModelReply, 'text' | 'calls'>): Maybe<{ text: string }>;
}

/**
 * Defines middleware, for a module that the config lists under `middleware`.
 * @example
 * export default defineMiddleware({
 *   beforeTool({ tool, context }) {
 *     if (tool === 'refund' && context.role !== 'manager') throw new Error('Only a manager may refund.');
 *   },
 * });
 */
export function defineMiddleware(middleware: Middleware): Middleware {
  return middleware;
}
