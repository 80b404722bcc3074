import OpenAI, { APIError } from 'openai';
import { z } from 'zod';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { cutMiddle } from '../../../domain/text.js';
import { type ByteLimit, ONE_QUIET_ATTEMPT, meteredFetch } from '../attempt.js';
import { type Connection, type ModelFailure, classifyError } from '../provider.js';

class Client extends OpenAI {
  /** The SDK keeps only a body's `error`, which several servers do not have. */
  protected override makeStatusError(
    status: number,
    body: unknown,
    text: string | undefined,
    headers: Headers,
  ): APIError {
    return new APIError(status, unwrapErrorBody(body), text, headers);
  }
}

export function createClient({ settings, apiKey, redirect }: Connection, limitBytes: ByteLimit): OpenAI {
  // These replace the SDK's headers, which it fills from OPENAI_* variables that may be meant for another host.
  const headers = {
    'content-type': 'application/json',
    'user-agent': 'perdure',
    ...(apiKey && { authorization: `Bearer ${apiKey}` }),
  };
  return new Client({
    ...ONE_QUIET_ATTEMPT,
    baseURL: settings.base_url,
    apiKey: 'unused',
    fetch: meteredFetch(limitBytes, { headers, redirect }),
  });
}

const MAX_MESSAGE_CHARS = 4000;

const lenient = <T extends z.ZodType>(field: T) => field.optional().catch(undefined);

const GoogleDetail = z.object({
  retryDelay: lenient(z.string()),
  violations: lenient(z.array(z.object({ quotaId: lenient(z.string()) }))),
});

const ErrorBody = z.object({
  code: lenient(z.union([z.string(), z.number()])),
  type: lenient(z.string()),
  /** Groq gives the status here for an error inside a stream. */
  status_code: lenient(z.number()),
  /** Groq gives here the tool call that it could not read. */
  failed_generation: lenient(z.string()),
  /** OpenRouter gives here the message of the provider behind it. */
  metadata: lenient(z.object({ raw: z.string() })),
  details: lenient(z.array(GoogleDetail)),
});

/** Gemini wraps the usual body in a list. Mistral, Cohere and older vLLM have no `error` around theirs. */
function unwrapErrorBody(body: unknown): JsonObject | undefined {
  const first: unknown = Array.isArray(body) ? body[0] : body;
  const error = isJsonObject(first) ? (first.error ?? first) : first;
  if (typeof error === 'string') return { message: error };
  return isJsonObject(error) ? error : undefined;
}

/** Wraps an error that came as an event of the stream. */
export function errorInStream(body: JsonObject, headers?: Headers): APIError {
  return new APIError(undefined, body, undefined, headers);
}

export function classify(thrown: unknown): ModelFailure | undefined {
  if (!(thrown instanceof APIError)) return undefined;
  const error = thrown as APIError;
  if (error.status === undefined && error.error === undefined) return undefined;
  const body = ErrorBody.safeParse(error.error).data ?? {};
  const details = body.details ?? [];
  const quotas = details.flatMap(({ violations = [] }) => violations.map(({ quotaId }) => quotaId));
  // An error inside a stream has no HTTP status of its own, but its code may be one.
  const statusInBody = /^[45]\d\d$/.test(String(body.code)) ? Number(body.code) : body.status_code;
  const said = [error.message, body.metadata?.raw, body.failed_generation].filter(Boolean).join('\n');
  const failure = classifyError({
    status: error.status ?? statusInBody,
    labels: [body.code, body.type, ...quotas].join(' '),
    message: cutMiddle(said, MAX_MESSAGE_CHARS),
    headers: error.headers,
  });
  const delaySeconds = parseFloat(details.find(({ retryDelay }) => retryDelay)?.retryDelay ?? '');
  if (!failure.isTransient || !(delaySeconds > 0)) return failure;
  return { ...failure, retryAfterMs: failure.retryAfterMs ?? Math.ceil(delaySeconds * 1000) };
}
