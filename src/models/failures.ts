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
const SPENT_QUOTA = /insufficient_quota|billing_hard_limit|insufficient[_ ](balance|credits)/i;

/** Sorts a provider's error by what can be done about it. */
export function classifyError({ status, labels, message, headers }: ProviderError): ModelFailure {
  const said = `${labels} ${message}`;
  const final = (code: string) => ({ code, message, isTransient: false });
  const transient = (code: string) => ({
    code,
    message,
    isTransient: true,
    retryAfterMs: retryAfterMs(headers),
  });

  if (status === 402 || SPENT_QUOTA.test(said)) return final('provider_quota');
  if (status === 429 || /rate_limit/.test(labels)) return transient('provider_rate_limited');
  // Before the 5xx rule: some servers report an overflow as a 500.
  if (CONTEXT_OVERFLOW.test(said)) return final('context_overflow');
  if (status === 401 || status === 403) return final('provider_auth');
  if (status === 404) return final('model_not_found');
  const isRejection = status === undefined ? /invalid_request/.test(labels) : status < 500 && status !== 408;
  return isRejection ? final('provider_rejected') : transient('provider_unavailable');
}

/** `Retry-After` holds seconds or a date. */
function retryAfterMs(headers: Headers | undefined): number | undefined {
  const value = headers?.get('retry-after');
  if (!value) return undefined;
  const delayMs = Number.isNaN(Number(value)) ? Date.parse(value) - Date.now() : Number(value) * 1000;
  return delayMs > 0 ? Math.ceil(delayMs) : undefined;
}
