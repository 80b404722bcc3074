// The requests that are made to Slack.
import { request } from 'undici';
import { z } from 'zod';
import { parseRetryAfter } from '../../domain/backoff.js';
import { singleUseDispatcher } from '../../platform/net/shared-dispatchers.js';

const TIMEOUT_MS = 15_000;

const Answer = z.object({
  ok: z.boolean(),
  error: z.string().max(200).optional(),
  ts: z.string().optional(),
});

export interface Reply {
  status: number;
  /** Slack's code for what went wrong, or the HTTP status if it gave none. */
  error: string | null;
  /** The message's id within its channel. */
  ts?: string;
  retryAfterMs?: number;
}

function post(url: URL | string, body: object, headers: Record<string, string> = {}) {
  return request(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json; charset=utf-8', 'user-agent': 'Perdure', ...headers },
    body: JSON.stringify(body),
    dispatcher: singleUseDispatcher,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
}

/** Slack answers most failures with HTTP 200 and `ok: false`, and a rate limit with 429. */
export async function callSlack(
  { apiUrl, token }: { apiUrl: string; token: string },
  method: 'chat.postMessage' | 'chat.update',
  fields: object,
): Promise<Reply> {
  const url = `${apiUrl.replace(/\/+$/, '')}/${method}`;
  const { statusCode: status, headers, body } = await post(url, fields, { authorization: `Bearer ${token}` });
  const answer = Answer.safeParse(await body.json().catch(() => undefined)).data;
  if (status === 200 && answer?.ok) return { status, error: null, ts: answer.ts };
  const error = answer?.error ?? (status === 200 ? 'a reply that is not Slack’s' : `HTTP ${status}`);
  return { status, error, retryAfterMs: parseRetryAfter(headers['retry-after']) };
}

/** Tells the person who clicked, and nobody else. `text` must be escaped. */
export async function tellClicker(apiUrl: string, responseUrl: string, text: string): Promise<void> {
  const [api, url] = [new URL(apiUrl), new URL(responseUrl)];
  // The API is at slack.com, and these addresses are at hooks.slack.com.
  if (url.protocol !== api.protocol || !`.${url.host}`.endsWith(`.${api.host}`))
    throw new Error(`its response_url is at ${url.origin}, which is no part of ${api.origin}`);
  // Unless it is told otherwise, Slack puts the reply in the place of the message, for everyone.
  const message = { response_type: 'ephemeral', replace_original: false, text, mrkdwn: false };
  const { statusCode, body } = await post(url, message);
  await body.dump();
  if (statusCode !== 200) throw new Error(`HTTP ${statusCode}`);
}
