import { z } from 'zod';
import type { RunError } from '../domain/control.js';
import type { ModelSpec, ToolSpec } from '../domain/definition.js';
import { Duration, EnvName } from '../domain/scalars.js';
import type { ModelReply, TranscriptEntry } from '../domain/transcript.js';

export const ProviderSettings = z.strictObject({
  type: z.literal('openai'),
  base_url: z.url({
    protocol: /^https?$/,
    error: 'expected an http or https URL, such as "https://api.openai.com/v1"',
  }),
  api_key_env: EnvName.optional(),
  max_tokens_field: z.enum(['max_tokens', 'max_completion_tokens']).optional(),
  stream_usage: z.boolean().default(true),
  first_chunk_timeout: Duration.default('10m'),
  idle_timeout: Duration.default('5m'),
  timeout: Duration.default('1h'),
  retry_for: Duration.default('30m'),
});
export type ProviderSettings = z.infer<typeof ProviderSettings>;

export interface Prompt {
  instructions: string;
  tools: Pick<ToolSpec, 'name' | 'description' | 'parameters'>[];
  transcript: TranscriptEntry[];
}

export interface ModelCall {
  model: ModelSpec;
  prompt: Prompt;
  maxOutputTokens: number;
  signal: AbortSignal;
  /** Called for every chunk, with its new text if it has any. */
  onChunk: (text: string) => void;
}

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

export function unusableProvider(code: string, message: string): Provider {
  const failure = { code, message, isTransient: false };
  return { retryForMs: 0, complete: () => Promise.resolve({ ok: false, failure, partial: null }) };
}
