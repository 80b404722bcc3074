import type { RunError } from '../domain/control.js';
import type { ModelSpec } from '../domain/definition.js';
import type { Prompt } from '../domain/prompt.js';
import type { Image, ModelReply } from '../domain/transcript.js';
import type { ProviderSettings } from './settings.js';

export interface ModelCall {
  model: ModelSpec;
  prompt: Prompt;
  /** Of all that is billed as output, thinking included. The budget rests on it. */
  maxOutputTokens: number;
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
}

export type ModelResult =
  | { ok: true; reply: ModelReply }
  /** `partial` is null if the provider refused the request or never got it, which costs nothing. */
  | { ok: false; failure: ModelFailure; partial: ModelReply | null };

export interface Provider {
  /** How long to keep trying through an outage. */
  retryForMs: number;
  /** Makes one attempt. A failure, an abort included, is a value. */
  complete(call: ModelCall): Promise<ModelResult>;
}

export interface Connection {
  settings: ProviderSettings;
  apiKey: string | undefined;
  /** For a protocol with credentials of its own kind. */
  env: NodeJS.ProcessEnv;
}

/** One protocol. It makes one attempt and never throws; deadlines and retries are the caller's. */
export type Adapter = (connection: Connection, call: ModelCall) => Promise<ModelResult>;

export function unusableProvider(code: string, message: string): Provider {
  const failure = { code, message, isTransient: false };
  return { retryForMs: 0, complete: () => Promise.resolve({ ok: false, failure, partial: null }) };
}
