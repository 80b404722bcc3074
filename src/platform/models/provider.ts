import { parseRetryAfter } from '../../domain/backoff.js';
import type { RunError } from '../../domain/control.js';
import type { ModelSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { TokenUsage } from '../../domain/money.js';
import type { Prompt } from '../../domain/prompt.js';
import type { Image, ModelReply } from '../../domain/transcript.js';
import type { ProviderSettings } from './settings.js';

export interface ModelCall {
  model: ModelSpec;
  prompt: Prompt;
  /** The cap on all that is billed as output, thinking included. The budget depends on it. */
  maxOutputTokens: number;
  /** Our estimate of the prompt, for a server that cuts what does not fit and says nothing. */
  likelyInputTokens?: number;
  /** An earlier call to this provider was lost and may have been billed, so it must first show that it is up. */
  checksFirst?: boolean;
  signal: AbortSignal;
  /** Returns an image's bytes in base64. */
  imageData: (image: Image) => string;
  /** Called for every chunk, with its new text if it has any. */
  onChunk: (text: string) => void;
}

/**
 * Beyond those in docs/reference/api.md, `code` may be `bad_tool_call`: the provider refused the model's own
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
  /** `isRewritten` says that middleware has changed the reply. */
  | { ok: true; reply: ModelReply; isRewritten?: boolean }
  /** `partial` is null if the provider refused the request or never got it, which costs nothing. */
  | { ok: false; failure: ModelFailure; partial: ModelReply | null; known?: KnownUsage };

export interface Provider {
  /** How long to keep trying through an outage. */
  retryForMs: number;
  /** Makes one attempt. A failure, an abort included, is a value. */
  complete(call: ModelCall): Promise<ModelResult>;
  /** The context window that a self-hosted server gives this model, if it says. */
  servedWindow?(modelId: string, signal: AbortSignal): Promise<number | undefined>;
}

export interface Connection {
  settings: ProviderSettings;
  apiKey: string | undefined;
  /** The environment, for protocols that find their own kind of credentials. */
  env: NodeJS.ProcessEnv;
  /** Rewrites the request for a host that takes a protocol's bodies at its own URLs, with its own headers. */
  redirect?: (body: JsonObject) => { url: string; headers: Record<string, string>; body: JsonObject };
}

/** One protocol. It makes one attempt and never throws; deadlines and retries are the caller's. */
export type Adapter = (connection: Connection, call: ModelCall) => Promise<ModelResult>;

/** What the module of each protocol exports. */
export interface ProtocolAdapter {
  complete: Adapter;
  buildRequest: (settings: ProviderSettings, call: ModelCall) => object;
}

/** A failure that no retry would get past. */
export function permanent(code: string, message: string): ModelFailure {
  return { code, message, isTransient: false };
}

export function unavailable(message: string): ModelFailure {
  return { code: 'provider_unavailable', message, isTransient: true };
}

interface ProviderError {
  /** Absent for an error inside a stream that names none. */
  status: number | undefined;
  /** The body's own code and type, if it has any. */
  labels: string;
  message: string;
  headers: Headers | undefined;
}

const CONTEXT_OVERFLOW =
  /context[_ ](length|size|window)|maximum context|prompt is too long|exceed_context|too many (input )?tokens in/i;
/** Gemini's, Groq's, Cohere's, Ark's, vLLM's and xAI's wordings, which do not name the context. */
const TOO_MANY_TOKENS =
  /input token count.*exceeds|reduce the length of the messages|too many tokens: (total|size)|exceed max message tokens|maximum (model|prompt) length/i;
const PER_MINUTE = /tokens per min|\bI?TPM\b/i;
/** Gemini's daily quota, and one request that is more than a whole minute's allowance: no retry helps. */
const BEYOND_ALLOWANCE = /PerDayPerProject|request too large for .*tokens per min/i;
/** Local servers report an image that they cannot use as a 500, which no retry would get past. */
const UNUSABLE_ITEM =
  /Item with id .* not found|(failed|unable) to (load|decode|process)( input)? image|image input is not supported/i;
const SPENT_QUOTA = /insufficient_quota|billing_hard_limit|insufficient[_ ](balance|credits)/i;

/** Sorts a provider's error by what can be done about it. */
export function classifyError({ status, labels, message, headers }: ProviderError): ModelFailure {
  const said = `${labels} ${message}`;
  const retryAfterMs = parseRetryAfter(headers?.get('retry-after'));
  const transient = (code: string) => ({ code, message, isTransient: true, retryAfterMs });

  // This comes first, as its message quotes the model, which may have written anything.
  if (/tool_use_failed/.test(labels)) return permanent('bad_tool_call', message);
  if (status === 402 || SPENT_QUOTA.test(said) || BEYOND_ALLOWANCE.test(said))
    return permanent('provider_quota', message);
  if (status === 429 || /rate_limit/.test(labels) || PER_MINUTE.test(message))
    return transient('provider_rate_limited');
  // This comes before the 5xx rule, as some servers report an overflow as a 500.
  if (CONTEXT_OVERFLOW.test(said)) return permanent('context_overflow', message);
  if (status === 413 || TOO_MANY_TOKENS.test(said)) return permanent('context_overflow', message);
  // Gemini answers a wrong key with a 400.
  if (/API key not valid|pass a valid API key/i.test(message)) return permanent('provider_auth', message);
  if (status === 401 || status === 403) return permanent('provider_auth', message);
  // Responses answers an unknown model with a 400, and reasoning that it no longer knows with a 404.
  if (/model_not_found|model_decommissioned/.test(labels)) return permanent('model_not_found', message);
  if (UNUSABLE_ITEM.test(message)) return permanent('provider_rejected', message);
  if (status === 404) return permanent('model_not_found', message);
  const isRejection = status === undefined ? /invalid_request/.test(labels) : status < 500 && status !== 408;
  return isRejection ? permanent('provider_rejected', message) : transient('provider_unavailable');
}
