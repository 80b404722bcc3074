import type { RunError } from '../domain/control.js';
import type { ModelSpec } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import type { TokenUsage } from '../domain/money.js';
import type { Prompt } from '../domain/prompt.js';
import type { Image, ModelReply } from '../domain/transcript.js';
import type { ProviderSettings } from './settings.js';

export interface ModelCall {
  model: ModelSpec;
  prompt: Prompt;
  /** Of all that is billed as output, thinking included. The budget rests on it. */
  maxOutputTokens: number;
  /** Our estimate of the prompt, for a server that cuts what does not fit and says nothing. */
  likelyInputTokens?: number;
  /** An earlier call to this provider was lost and may have been billed, so it must first show that it is up. */
  checksFirst?: boolean;
  signal: AbortSignal;
  /** In base64. */
  imageData: (image: Image) => string;
  /** Called for every chunk, with its new text if it has any. */
  onChunk: (text: string) => void;
}

/**
 * Beyond those in docs/api.md, `code` may be `bad_tool_call`: the provider refused the model's own
 * malformed call, and the model is told so and tries again.
 */
export interface ModelFailure extends RunError {
  isTransient: boolean;
  retryAfterMs?: number;
  /** For `blob_missing`: the hashes of the prompt's images that could not be read. */
  missingImages?: string[];
}

/** What is known of the bill for a call that failed. A part that is missing may be as large as was reserved. */
export interface KnownUsage {
  input?: Omit<TokenUsage, 'output'>;
  output?: number;
}

export type ModelResult =
  | { ok: true; reply: ModelReply }
  /** `partial` is null if the provider refused the request or never got it, which costs nothing. */
  | { ok: false; failure: ModelFailure; partial: ModelReply | null; known?: KnownUsage };

export interface Provider {
  /** How long to keep trying through an outage. */
  retryForMs: number;
  /** Makes one attempt. A failure, an abort included, is a value. */
  complete(call: ModelCall): Promise<ModelResult>;
  /** The context window that a server of one's own gives this model, if it says. */
  servedWindow?(modelId: string, signal: AbortSignal): Promise<number | undefined>;
}

export interface Connection {
  settings: ProviderSettings;
  apiKey: string | undefined;
  /** For a protocol with credentials of its own kind. */
  env: NodeJS.ProcessEnv;
  /** For a host that takes a protocol's bodies at its own URLs, with its own headers. */
  redirect?: (body: JsonObject) => { url: string; headers: Record<string, string>; body: JsonObject };
}

/** One protocol. It makes one attempt and never throws; deadlines and retries are the caller's. */
export type Adapter = (connection: Connection, call: ModelCall) => Promise<ModelResult>;

/** What the module of each protocol exports. */
export interface Speaker {
  complete: Adapter;
  buildRequest: (settings: ProviderSettings, call: ModelCall) => object;
}

export function unusableProvider(code: string, message: string): Provider {
  const failure = { code, message, isTransient: false };
  return { retryForMs: 0, complete: () => Promise.resolve({ ok: false, failure, partial: null }) };
}
