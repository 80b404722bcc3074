import OpenAI, { APIError, type ClientOptions } from 'openai';
import { type RequestInit, Response, fetch } from 'undici';
import { createDispatcher } from '../../net/dispatcher.js';
import type { Connection } from '../provider.js';
import { unwrapErrorBody } from './errors.js';

const dispatcher = createDispatcher({ keepAlive: true });

export class ReplyTooLarge extends Error {}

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

export function createClient({ settings, apiKey }: Connection, maxReplyBytes: number): OpenAI {
  // In place of the SDK's, which it fills from OPENAI_* variables that may be meant for another host.
  const headers = {
    'content-type': 'application/json',
    'user-agent': 'perdure',
    ...(apiKey && { authorization: `Bearer ${apiKey}` }),
  };
  const send = async (url: string, init: RequestInit) =>
    bounded(await fetch(url, { ...init, headers, dispatcher }), maxReplyBytes);
  return new Client({
    baseURL: settings.base_url,
    apiKey: 'unused',
    // Retries are Temporal's, and deadlines are ours.
    maxRetries: 0,
    timeout: 2 ** 31 - 1,
    logLevel: 'off',
    fetch: send as unknown as ClientOptions['fetch'],
  });
}

function bounded(response: Response, maxBytes: number): Response {
  if (!response.body) return response;
  let bytes = 0;
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(piece, stream) {
      bytes += piece.length;
      if (bytes > maxBytes) throw new ReplyTooLarge(`sent more than ${maxBytes} bytes in one reply`);
      stream.enqueue(piece);
    },
  });
  return new Response(response.body.pipeThrough(counter), {
    status: response.status,
    headers: response.headers,
  });
}
