import { type RequestInit, Response, fetch } from 'undici';
import type { JsonObject } from '../domain/json.js';
import { MAX_TIMER_MS } from '../domain/scalars.js';
import { createDispatcher } from '../net/dispatcher.js';
import { type Meter, UnreadableReply } from './attempt.js';
import type { Connection } from './provider.js';

export const dispatcher = createDispatcher({ keepAlive: true });

/** For OpenAI's and Anthropic's SDKs. Retries are Temporal's, and deadlines are ours. */
export const ONE_QUIET_ATTEMPT = { maxRetries: 0, timeout: MAX_TIMER_MS, logLevel: 'off' } as const;

/** A `fetch` for an SDK. `headers` take the place of the SDK's own. */
export function meteredFetch(
  meter: Meter,
  { headers, redirect }: { headers?: Record<string, string> } & Pick<Connection, 'redirect'>,
): typeof globalThis.fetch {
  const send = async (url: string, init: RequestInit & { body: string }) => {
    const moved = redirect?.(JSON.parse(init.body) as JsonObject);
    const response = await fetch(moved?.url ?? url, {
      ...init,
      headers: moved?.headers ?? headers ?? init.headers,
      body: moved ? JSON.stringify(moved.body) : init.body,
      dispatcher,
    });
    if (!response.body) return response;
    const metered = new TransformStream<Uint8Array, Uint8Array>({
      transform: (piece, stream) => stream.enqueue(meter(piece)),
    });
    return new Response(response.body.pipeThrough(metered), {
      status: response.status,
      headers: response.headers,
    });
  };
  return send as unknown as typeof globalThis.fetch;
}

/** Some servers mislabel their streams, so the content type counts only if no event came. */
export async function* requireStream<T>(events: AsyncIterable<T>, headers: Headers): AsyncIterable<T> {
  let isEmpty = true;
  for await (const event of events) {
    isEmpty = false;
    yield event;
  }
  if (isEmpty) requireContentType(headers.get('content-type'), 'event-stream');
}

/** For a protocol in which JSON that does not parse is a bad reply, and not a stream that was cut. */
export async function* requireJson<T>(events: AsyncIterable<T>): AsyncIterable<T> {
  try {
    yield* events;
  } catch (error) {
    throw error instanceof SyntaxError ? new UnreadableReply(`malformed JSON (${error.message})`) : error;
  }
}

export function requireContentType(type: string | null | undefined, streamType: string): void {
  if (!type?.includes(streamType)) throw new UnreadableReply(`${type ?? 'no content type'}, not a stream`);
}
