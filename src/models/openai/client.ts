import OpenAI, { APIError, type APIPromise } from 'openai';
import type { Exchange, Meter, StreamReader } from '../attempt.js';
import type { Connection } from '../provider.js';
import { ONE_QUIET_ATTEMPT, meteredFetch, requireStream } from '../transport.js';
import { classify, unwrapErrorBody } from './errors.js';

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

/** One streamed request in either of OpenAI's protocols. */
export function exchange(
  connection: Connection,
  reader: StreamReader,
  send: (client: OpenAI) => APIPromise<AsyncIterable<unknown>>,
): Exchange {
  return {
    async *events(meter) {
      const { data, response } = await send(createClient(connection, meter)).withResponse();
      yield* requireStream(data, response.headers);
    },
    reader,
    classify,
  };
}

export function createClient({ settings, apiKey, redirect }: Connection, meter: Meter): OpenAI {
  // In place of the SDK's, which it fills from OPENAI_* variables that may be meant for another host.
  const headers = {
    'content-type': 'application/json',
    'user-agent': 'perdure',
    ...(apiKey && { authorization: `Bearer ${apiKey}` }),
  };
  return new Client({
    ...ONE_QUIET_ATTEMPT,
    baseURL: settings.base_url,
    apiKey: 'unused',
    fetch: meteredFetch(meter, { headers, redirect }),
  });
}
