// A model's server that sends exactly the bytes it is given, for either of OpenAI's protocols.
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { afterAll, beforeAll } from '@jest/globals';
import { createProvider } from '../../src/models/providers.js';
import { ProviderSettings } from '../../src/models/settings.js';
import { callWith } from './chat-calls.js';

export interface WireReply {
  status?: number;
  headers?: Record<string, string>;
  /** A list is written piece by piece. */
  body: string | Buffer[];
  after?: 'hang' | 'reset';
}

export function frames(events: object[]): string {
  return events
    .map(
      (event) =>
        `${'type' in event ? `event: ${String(event.type)}\n` : ''}data: ${JSON.stringify(event)}\n\n`,
    )
    .join('');
}

export function useWire(type: string) {
  let next: { reply: WireReply; request?: object };
  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const exchange = next;
    exchange.request = { url: request.url, headers: request.headers, body: await json(request) };
    const { status = 200, headers, body, after } = exchange.reply;
    response.writeHead(status, {
      'content-type': status === 200 ? 'text/event-stream' : 'application/json',
      ...headers,
    });
    for (const piece of [body].flat()) {
      await new Promise((resolve) => response.write(piece, resolve));
      await setImmediate();
    }
    if (after === 'reset') response.destroy();
    else if (!after) response.end();
  }
  const server = createServer(
    (request, response) => void serve(request, response).catch(() => response.destroy()),
  );
  beforeAll(() => once(server.listen(0, '127.0.0.1'), 'listening'));
  afterAll(() => server.close().closeAllConnections());

  const settings = (own: object = {}) =>
    ProviderSettings.parse({
      type,
      base_url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
      ...own,
    });

  async function complete(
    reply: WireReply,
    own: object = {},
    call = callWith(),
    apiKey?: string,
  ): Promise<any> {
    next = { reply };
    let streamed = '';
    const onChunk = (text: string) => {
      streamed += text;
      call.onChunk(text);
    };
    const result = await createProvider(settings(own), apiKey).complete({ ...call, onChunk });
    return { ...result, streamed, request: next.request };
  }
  return { settings, complete };
}
