import { z } from 'zod';
import { describeNetworkError, wasNeverSent } from '../../net/dispatcher.js';
import type { ModelCall, ModelFailure, ModelResult } from '../provider.js';
import { type Received, cutOff, finished } from './reply.js';

export interface Attempt {
  baseUrl: string;
  /** Sends the request, and yields each event of the answer. */
  events(): AsyncIterable<unknown>;
  builder: { hasStarted: boolean; add(event: unknown): string; build(): Received };
  /** The failure, if the error is the provider's own or arose before anything was sent. */
  classify(error: unknown): ModelFailure | undefined;
}

/** The server answered 200 with something other than its protocol's stream. */
export class NotAStreamError extends Error {}

/** Reads one stream to its end, and turns whatever happens into a value. */
export async function attempt(call: ModelCall, stream: Attempt): Promise<ModelResult> {
  const { baseUrl, builder } = stream;
  const failed = (failure: ModelFailure, isBilled: boolean): ModelResult =>
    isBilled ? cutOff(call, builder.build(), failure) : { ok: false, failure, partial: null };
  const unavailable = (message: string) => ({ code: 'provider_unavailable', message, isTransient: true });
  if (call.signal.aborted) return failed(unavailable('The call was cancelled before it was sent.'), false);

  let loss = 'The stream ended before the reply did.';
  try {
    for await (const event of stream.events()) call.onChunk(builder.add(event));
  } catch (error) {
    const failure = stream.classify(error);
    if (failure) return failed(failure, builder.hasStarted);
    if (error instanceof z.ZodError || error instanceof SyntaxError || error instanceof NotAStreamError) {
      const fault = error instanceof z.ZodError ? z.prettifyError(error) : error.message;
      const message = `${baseUrl} sent a reply that cannot be read (${fault}). Check the provider's type and base_url.`;
      return failed({ code: 'provider_bad_response', message, isTransient: false }, true);
    }
    if (wasNeverSent(error))
      return failed(unavailable(`Cannot reach ${baseUrl}: ${describeNetworkError(error)}`), false);
    loss = `The connection to the model broke: ${describeNetworkError(error)}`;
  }
  // Once the reply is whole, only its usage can have been lost.
  const received = builder.build();
  return received.stopReason === undefined ? failed(unavailable(loss), true) : finished(call, received);
}
