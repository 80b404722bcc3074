import { parseRetryAfter } from '../domain/retry-after.js';
import type { ModelFailure } from './provider.js';

export interface ProviderError {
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
  const final = (code: string) => ({ code, message, isTransient: false });
  const transient = (code: string) => ({
    code,
    message,
    isTransient: true,
    retryAfterMs: parseRetryAfter(headers?.get('retry-after')),
  });

  // First, as its message quotes the model, which may have written anything.
  if (/tool_use_failed/.test(labels)) return final('bad_tool_call');
  if (status === 402 || SPENT_QUOTA.test(said) || BEYOND_ALLOWANCE.test(said)) return final('provider_quota');
  if (status === 429 || /rate_limit/.test(labels) || PER_MINUTE.test(message))
    return transient('provider_rate_limited');
  // Before the 5xx rule: some servers report an overflow as a 500.
  if (CONTEXT_OVERFLOW.test(said)) return final('context_overflow');
  if (status === 413 || TOO_MANY_TOKENS.test(said)) return final('context_overflow');
  // Gemini answers a wrong key with a 400.
  if (/API key not valid|pass a valid API key/i.test(message)) return final('provider_auth');
  if (status === 401 || status === 403) return final('provider_auth');
  // Responses answers an unknown model with a 400, and reasoning that it no longer knows with a 404.
  if (/model_not_found|model_decommissioned/.test(labels)) return final('model_not_found');
  if (UNUSABLE_ITEM.test(message)) return final('provider_rejected');
  if (status === 404) return final('model_not_found');
  const isRejection = status === undefined ? /invalid_request/.test(labels) : status < 500 && status !== 408;
  return isRejection ? final('provider_rejected') : transient('provider_unavailable');
}
