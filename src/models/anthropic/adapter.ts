import Anthropic, { APIError } from '@anthropic-ai/sdk';
import { Stream } from '@anthropic-ai/sdk/core/streaming';
import { z } from 'zod';
import { isJsonObject, parseKeepingDigits } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { type Meter, attempt } from '../attempt.js';
import { classifyError } from '../failures.js';
import type { Adapter, Connection, ModelCall, ModelFailure } from '../provider.js';
import { ONE_QUIET_ATTEMPT, meteredFetch, requireJson, requireStream } from '../transport.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

export { buildRequest };

/** These come as a 400 or a 429, which would otherwise mean a bad request or a wait. */
const SPENT_CREDIT =
  /billing_error|spend_limit_reached|credit balance is too low|reached your specified .*usage limits/i;
const OVERFLOW = /request_too_large|request_json_values_limit|exceed context limit/i;

const ErrorBody = z.object({
  type: z.string().catch(''),
  message: z.string().catch(''),
  /** llama.cpp puts the status here. */
  code: z.int().min(400).max(599).optional().catch(undefined),
});

/** For an error inside a stream, which has no status of its own. */
const STATUS_BY_TYPE = new Map([
  ['authentication_error', 401],
  ['permission_error', 403],
  ['not_found_error', 404],
]);

/** Any server that speaks Anthropic's Messages. */
export const complete: Adapter = (connection, call) =>
  attempt(connection, call, {
    events: (meter) => requireJson(events(connection, call, meter)),
    reader: new ReplyBuilder(call),
    classify,
  });

/** The request failed before the SDK tried to send it. */
class UnsentError extends Error {}

function createClient({ settings, apiKey, redirect }: Connection, meter: Meter): Anthropic {
  // The SDK adds these to every request, though they may be meant for another host.
  const ambientHeaders = process.env.ANTHROPIC_CUSTOM_HEADERS?.match(/^[^:\n]+(?=:)/gm) ?? [];
  // The SDK sends the key as a bearer token, and some other servers read only the older header.
  const isElsewhere = new URL(settings.base_url).hostname !== 'api.anthropic.com';
  return new Anthropic({
    ...ONE_QUIET_ATTEMPT,
    // The SDK adds the /v1.
    baseURL: settings.base_url.replace(/\/v1$/, ''),
    // With no key, the SDK would look for one in ANTHROPIC_* variables and in profiles on disk.
    apiKey: apiKey || 'none',
    webhookKey: null,
    defaultHeaders: {
      ...Object.fromEntries(ambientHeaders.map((name) => [name.trim(), null])),
      'anthropic-version': '2023-06-01',
      authorization: apiKey ? `Bearer ${apiKey}` : null,
      'x-api-key': apiKey && isElsewhere ? apiKey : null,
    },
    streamIdleTimeout: null,
    openTelemetry: false,
    fetch: meteredFetch(meter, { redirect }),
  });
}

async function send(connection: Connection, call: ModelCall, meter: Meter): Promise<Response> {
  try {
    const request = buildRequest(connection.settings, call);
    return await createClient(connection, meter)
      .messages.create(request, { signal: call.signal })
      .asResponse();
  } catch (error) {
    throw error instanceof APIError
      ? error
      : new UnsentError(`The request could not be made: ${messageOf(error)}`);
  }
}

async function* events(connection: Connection, call: ModelCall, meter: Meter): AsyncIterable<unknown> {
  const response = await send(connection, call, meter);
  // Raw, since the parsed stream hides pings, which may be all that comes during long thinking.
  for await (const { event: name, data } of requireStream(Stream.rawEvents(response), response.headers)) {
    // Some gateways close with OpenAI's marker.
    if (!data || data === '[DONE]') continue;
    const event = name === 'error' && !data.startsWith('{') ? { message: data } : parseKeepingDigits(data);
    if (name === 'error' || (isJsonObject(event) && event.error)) {
      throw new APIError(undefined, event as object, undefined, response.headers);
    }
    yield event;
  }
}

function classify(thrown: unknown): ModelFailure | undefined {
  if (thrown instanceof UnsentError)
    return { code: 'provider_rejected', message: thrown.message, isTransient: false };
  if (!(thrown instanceof APIError)) return undefined;
  const error = thrown as APIError;
  if (error.status === undefined && error.error === undefined) return undefined;
  const body = ErrorBody.safeParse(
    isJsonObject(error.error) ? (error.error.error ?? error.error) : undefined,
  ).data;
  const status = error.status ?? body?.code ?? STATUS_BY_TYPE.get(body?.type ?? '');
  const labels = `${body?.type ?? ''} ${error.errorCode ?? ''}`;
  const message = body?.message ? `${status ?? ''} ${body.message}`.trim() : error.message;

  const said = `${labels} ${message}`;
  if (SPENT_CREDIT.test(said)) return { code: 'provider_quota', message, isTransient: false };
  if (status === 413 || OVERFLOW.test(said)) return { code: 'context_overflow', message, isTransient: false };
  return classifyError({ status, labels, message, headers: error.headers });
}
