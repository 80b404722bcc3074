// A model's server that sends exactly the bytes it is given, in any protocol.
import { once } from 'node:events';
import { type IncomingHttpHeaders, type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, beforeAll } from '@jest/globals';
import { cut } from './frames.js';

export * from './frames.js';

export interface Answer {
  status?: number;
  headers?: Record<string, string>;
  body: string | Buffer;
  /** Where the body is cut into writes. */
  cuts?: number[];
  after?: 'reset' | 'hang';
}

/** A loopback server that gives `answer` to each request, unless `refusal` has another. */
export function useModelServer(refusal?: (url: string, body: any) => Answer | undefined) {
  const state = {
    url: '',
    answer: undefined as unknown as Answer,
    requests: [] as { url: string; headers: IncomingHttpHeaders; body: any; closed: Promise<unknown> }[],
  };
  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const url = request.url!;
    if (request.method === 'GET') return void response.writeHead(404).end();
    // `json` would make its arrays outside Jest's realm, where strict equality fails on them.
    const asked = JSON.parse(await text(request));
    state.requests.push({ url, headers: request.headers, body: asked, closed: once(response, 'close') });
    const { status = 200, headers, body, cuts = [], after } = refusal?.(url, asked) ?? state.answer;
    response.writeHead(status, headers);
    for (const piece of cut(Buffer.from(body), cuts)) {
      await new Promise((sent) => response.write(piece, sent));
      await nextTurn();
    }
    if (after === 'reset') response.destroy();
    else if (after !== 'hang') response.end();
  }
  const server = createServer(
    (request, response) => void serve(request, response).catch(() => response.destroy()),
  );
  beforeAll(async () => {
    await once(server.listen(0, '127.0.0.1'), 'listening');
    state.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  });
  afterAll(() => server.close().closeAllConnections());
  return state;
}

export function jsonAnswer(status: number, body: object, headers: Record<string, string> = {}): Answer {
  return {
    status,
    headers: { 'content-type': 'application/json', ...headers },
    body: JSON.stringify(body),
  };
}
