import { type APIPromise, APIError, type OpenAI } from 'openai';
import { z } from 'zod';
import { fitsDepth } from '../../domain/depth.js';
import type { ModelReply } from '../../domain/transcript.js';
import { describeNetworkError, wasNeverSent } from '../../net/dispatcher.js';
import type { Connection, ModelCall, ModelFailure, ModelResult } from '../provider.js';
import { ReplyTooLarge, createClient } from './client.js';
import { classifyApiError } from './errors.js';

// A chunk that holds one token takes some 300 bytes, so only a server that ignores the cap gets this far.
const REPLY_BYTES_PER_TOKEN = 1024;
const REPLY_BYTES_SPARE = 8 * 2 ** 20;

export interface StreamReader {
  /** Whether the model has begun work that may be billed. */
  readonly hasOutput: boolean;
  /** Returns the chunk's new text. Throws a `ZodError` if it is malformed, or an `APIError` if it reports one. */
  add(chunk: unknown): string;
  /** The stream closed with no error and no abort. */
  close?(): void;
  /** Its `stop` is `cut_off` until the reply is whole. */
  build(): ModelReply;
}

/** One streamed request in either of OpenAI's protocols. */
export async function attempt(
  connection: Connection,
  call: ModelCall,
  reader: StreamReader,
  send: (client: OpenAI) => APIPromise<AsyncIterable<unknown>>,
): Promise<ModelResult> {
  const { base_url: baseUrl } = connection.settings;
  const failed = (failure: ModelFailure, isBilled: boolean): ModelResult => ({
    ok: false,
    failure,
    partial: isBilled ? { ...reader.build(), stop: 'cut_off' } : null,
  });
  const unreadable = (what: string) => {
    const message = `${baseUrl} ${what}. Check that it is the base URL of an OpenAI-compatible API.`;
    return failed({ code: 'provider_bad_response', message, isTransient: false }, true);
  };
  if (call.signal.aborted) return failed(unavailable('The call was stopped before it began.'), false);

  try {
    const client = createClient(connection, REPLY_BYTES_SPARE + call.maxOutputTokens * REPLY_BYTES_PER_TOKEN);
    const { data: chunks, response } = await send(client).withResponse();
    let count = 0;
    for await (const chunk of chunks) {
      count += 1;
      if (!fitsDepth(chunk)) return unreadable('sent a chunk that is nested too deeply');
      call.onChunk(reader.add(chunk));
    }
    // The SDK ends an aborted stream in silence.
    if (!(call.signal.aborted as boolean)) reader.close?.();
    const reply = reader.build();
    if (reply.stop !== 'cut_off') return { ok: true, reply };

    const type = response.headers.get('content-type') ?? 'no content type';
    if (count === 0 && !type.includes('event-stream')) return unreadable(`sent ${type}, not a stream`);
    return failed(unavailable('The stream ended before the reply did.'), true);
  } catch (error) {
    if (error instanceof ReplyTooLarge) return unreadable(error.message);
    if (error instanceof z.ZodError) return unreadable(`sent a malformed chunk (${z.prettifyError(error)})`);
    if (error instanceof APIError && (error.status !== undefined || error.error !== undefined)) {
      return failed(classifyApiError(error as APIError), reader.hasOutput);
    }
    // Once the reply is whole, only its usage can have been lost.
    if (reader.build().stop !== 'cut_off') return { ok: true, reply: reader.build() };
    const isUnsent = wasNeverSent(error);
    const what = isUnsent ? `Cannot reach ${baseUrl}` : 'The connection to the model broke';
    return failed(unavailable(`${what}: ${describeNetworkError(error)}`), !isUnsent);
  }
}

function unavailable(message: string): ModelFailure {
  return { code: 'provider_unavailable', message, isTransient: true };
}
