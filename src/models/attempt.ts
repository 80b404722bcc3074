import { z } from 'zod';
import { fitsDepth } from '../domain/depth.js';
import type { TokenUsage } from '../domain/money.js';
import type { ModelReply } from '../domain/transcript.js';
import { describeNetworkError, wasNeverSent } from '../net/dispatcher.js';
import { skipReasoning, withoutReasoning } from './inline-reasoning.js';
import type { Connection, KnownUsage, ModelCall, ModelFailure, ModelResult } from './provider.js';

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
export type Meter = (piece: Uint8Array) => Uint8Array;

export interface Exchange {
  /** Sends the request, and yields each event of the answer. Every byte must pass through `meter`. */
  events(meter: Meter): AsyncIterable<unknown>;
  reader: StreamReader;
  /** The failure, if the error is the provider's own or arose before anything was sent. */
  classify(error: unknown): ModelFailure | undefined;
}

/** The server sent something other than its protocol's stream. The message says what. */
export class UnreadableReply extends Error {}

/** Reads one stream to its end, and turns whatever happens into a value. */
export async function attempt(
  connection: Connection,
  call: ModelCall,
  exchange: Exchange,
): Promise<ModelResult> {
  const { base_url: baseUrl } = connection.settings;
  const { reader } = exchange;
  const failed = (
    failure: ModelFailure,
    isBilled: boolean,
    known = reader.knownUsage?.(false),
  ): ModelResult => ({
    ok: false,
    failure,
    partial: isBilled ? { ...reader.build(), stop: 'cut_off' } : null,
    ...(isBilled && known && { known }),
  });
  if (call.signal.aborted) return failed(unavailable('The call was stopped before it was sent.'), false);

  let loss = 'The stream ended before the reply did.';
  try {
    await read(call, exchange);
  } catch (error) {
    const failure = exchange.classify(error);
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

async function read(call: ModelCall, exchange: Exchange): Promise<void> {
  const meter = createMeter(REPLY_BYTES_SPARE + call.maxOutputTokens * REPLY_BYTES_PER_TOKEN);
  const spoken = skipReasoning();
  for await (const event of exchange.events(meter)) {
    if (!fitsDepth(event)) throw new UnreadableReply('an event that is nested too deeply');
    call.onChunk(spoken(exchange.reader.add(event)));
  }
  const rest = spoken('', true);
  if (rest) call.onChunk(rest);
  // OpenAI's SDK ends an aborted stream in silence.
  if (!call.signal.aborted) exchange.reader.close?.();
}

function createMeter(maxBytes: number): Meter {
  let bytes = 0;
  return (piece) => {
    bytes += piece.length;
    if (bytes > maxBytes) throw new UnreadableReply(`more than ${maxBytes} bytes in one reply`);
    return piece;
  };
}

function unreadable(baseUrl: string, error: Error): ModelFailure {
  const what = error instanceof z.ZodError ? `a malformed event (${z.prettifyError(error)})` : error.message;
  const message = `${baseUrl} sent ${what}. Check the provider's type and base_url.`;
  return { code: 'provider_bad_response', message, isTransient: false };
}

export function unavailable(message: string): ModelFailure {
  return { code: 'provider_unavailable', message, isTransient: true };
}
