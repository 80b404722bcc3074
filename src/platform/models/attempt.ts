// One attempt at a streamed model call: what every protocol shares.
import { type EventSourceMessage, createParser } from 'eventsource-parser';
import { type RequestInit, Response, fetch } from 'undici';
import { z } from 'zod';
import { fitsDepth } from '../../domain/depth.js';
import type { JsonObject } from '../../domain/json.js';
import type { TokenUsage } from '../../domain/money.js';
import { MAX_TIMER_MS } from '../../domain/scalars.js';
import type { ModelReply } from '../../domain/transcript.js';
import { describeNetworkError, wasNeverSent } from '../net/dispatcher.js';
import { keepAliveDispatcher } from '../net/shared-dispatchers.js';
import { skipReasoning, withoutReasoning } from './inline-reasoning.js';
import {
  type Connection,
  type KnownUsage,
  type ModelCall,
  type ModelFailure,
  type ModelResult,
  permanent,
  unavailable,
} from './provider.js';

// An event that holds one token takes some 300 bytes, so only a server that ignores the cap gets this far.
const REPLY_BYTES_PER_TOKEN = 1024;
const REPLY_BYTES_SPARE = 8 * 2 ** 20;

export interface StreamReader {
  /** Whether the model has begun work that may be billed. */
  readonly hasStarted: boolean;
  /** Returns the event's new text. Throws a `ZodError` if it is malformed, or the error that it reports. */
  add(event: unknown): string;
  /** The stream closed with no error and no abort. */
  close?(): void;
  /** Its `stop` is `cut_off` until the reply is whole. */
  build(): ModelReply;
  /** What the provider has reported of a reply that was cut off, by its own error or by something else. */
  knownUsage?(isProvidersError: boolean): KnownUsage;
  /** Why the reply, though whole, cannot be used. */
  faultOf?(reply: ModelReply): ModelFailure | undefined;
}

/** Passes on one piece of a reply's body, or throws if the reply has grown too large. */
export type ByteLimit = (piece: Uint8Array) => Uint8Array;

interface ModelStream {
  /** Sends the request, and gives each event of the answer to `take`. Every byte must pass through `limitBytes`. */
  read(limitBytes: ByteLimit, take: (event: unknown) => void): Promise<void>;
  reader: StreamReader;
  /** The failure, if the error is the provider's own or arose before anything was sent. */
  classify(error: unknown): ModelFailure | undefined;
}

/** The server sent something other than its protocol's stream. The message says what. */
class UnreadableReply extends Error {}

/** Reads one stream to its end, and turns whatever happens into a value. */
export async function attempt(
  connection: Connection,
  call: ModelCall,
  stream: ModelStream,
): Promise<ModelResult> {
  const { base_url: baseUrl } = connection.settings;
  const { reader } = stream;
  const failed = (failure: ModelFailure, isBilled: boolean, known = reader.knownUsage?.(false)) => ({
    ok: false as const,
    failure,
    partial: isBilled ? { ...reader.build(), stop: 'cut_off' as const } : null,
    ...(isBilled && known && { known }),
  });
  if (call.signal.aborted) return failed(unavailable('The call was stopped before it was sent.'), false);

  let loss = 'The stream ended before the reply did.';
  try {
    await read(call, stream);
  } catch (error) {
    const failure = stream.classify(error);
    if (failure) return failed(failure, reader.hasStarted, reader.knownUsage?.(true));
    if (error instanceof UnreadableReply || error instanceof z.ZodError)
      return failed(unreadable(baseUrl, error), true);
    const cause = describeNetworkError(error);
    if (wasNeverSent(error)) return failed(unavailable(`Cannot reach ${baseUrl}: ${cause}`), false);
    loss = `The connection to the model broke: ${cause}`;
  }
  // Once the reply is whole, only its usage can have been lost.
  const reply = reader.build();
  if (reply.stop === 'cut_off') return failed(unavailable(loss), true);
  const fault = reader.faultOf?.(reply);
  return fault ? failed(fault, true, knownFrom(reply.usage)) : { ok: true, reply: withoutReasoning(reply) };
}

export function knownFrom(usage: TokenUsage | undefined): KnownUsage {
  if (!usage) return {};
  const { output, ...input } = usage;
  return { input, output };
}

async function read(call: ModelCall, stream: ModelStream): Promise<void> {
  const maxBytes = REPLY_BYTES_SPARE + call.maxOutputTokens * REPLY_BYTES_PER_TOKEN;
  let bytes = 0;
  const limitBytes: ByteLimit = (piece) => {
    bytes += piece.length;
    if (bytes > maxBytes) throw new UnreadableReply(`more than ${maxBytes} bytes in one reply`);
    return piece;
  };
  const visibleText = skipReasoning();
  await stream.read(limitBytes, (event) => {
    if (!fitsDepth(event)) throw new UnreadableReply('an event that is nested too deeply');
    call.onChunk(visibleText(stream.reader.add(event)));
  });
  const rest = visibleText('', true);
  if (rest) call.onChunk(rest);
  if (!call.signal.aborted) stream.reader.close?.();
}

function unreadable(baseUrl: string, error: Error): ModelFailure {
  const what = error instanceof z.ZodError ? `a malformed event (${z.prettifyError(error)})` : error.message;
  const message = `${baseUrl} sent ${what}. Check the provider's type and base_url.`;
  return permanent('provider_bad_response', message);
}

/** Options for OpenAI's and Anthropic's SDKs. Temporal does the retries, and we set the deadlines. */
export const ONE_QUIET_ATTEMPT = { maxRetries: 0, timeout: MAX_TIMER_MS, logLevel: 'off' } as const;

/** A `fetch` for an SDK. `headers` take the place of the SDK's own. It meters errors, and `readEvents` meters the rest. */
export function meteredFetch(
  limitBytes: ByteLimit,
  { headers, redirect }: { headers?: Record<string, string> } & Pick<Connection, 'redirect'>,
): typeof globalThis.fetch {
  const send = async (url: string, init: RequestInit & { body: string }) => {
    const moved = redirect?.(JSON.parse(init.body) as JsonObject);
    const response = await fetch(moved?.url ?? url, {
      ...init,
      headers: moved?.headers ?? headers ?? init.headers,
      body: moved ? JSON.stringify(moved.body) : init.body,
      dispatcher: keepAliveDispatcher,
    });
    if (response.ok || !response.body) return response;
    const metered = new TransformStream<Uint8Array, Uint8Array>({
      transform: (piece, stream) => stream.enqueue(limitBytes(piece)),
    });
    return new Response(response.body.pipeThrough(metered), {
      status: response.status,
      headers: response.headers,
    });
  };
  return send as unknown as typeof globalThis.fetch;
}

/**
 * Reads a stream of server-sent events. The SDKs' own readers make a dozen promises for each token, which is most of
 * what a worker with many streams would do.
 */
export async function readEvents(
  { body, headers }: globalThis.Response,
  limitBytes: ByteLimit,
  onEvent: (event: EventSourceMessage) => void,
): Promise<void> {
  let isEmpty = true;
  const parser = createParser({
    onEvent(event) {
      isEmpty = false;
      onEvent(event);
    },
  });
  const decoder = new TextDecoder();
  for await (const piece of body ?? [])
    parser.feed(decoder.decode(limitBytes(piece as Uint8Array), { stream: true }));
  // Some servers mislabel their streams, so the content type counts only if no event came.
  if (isEmpty) requireContentType(headers.get('content-type'), 'event-stream');
}

/** Treats JSON that does not parse as a bad reply, and not as a stream that was cut. */
export function requireJson(reading: Promise<void>): Promise<void> {
  return reading.catch((error: unknown) => {
    throw error instanceof SyntaxError ? new UnreadableReply(`malformed JSON (${error.message})`) : error;
  });
}

export function requireContentType(type: string | null | undefined, streamType: string): void {
  if (!type?.includes(streamType)) throw new UnreadableReply(`${type ?? 'no content type'}, not a stream`);
}

export const Typed = z.looseObject({ type: z.string() });

export const Count = z.int().min(0);
