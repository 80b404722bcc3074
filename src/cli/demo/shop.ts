// What lies outside the service in the backtest demo: a shop that counts its refunds, and a scripted model.
import { once } from 'node:events';
import { type IncomingMessage, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { messageOf } from '../../domain/text.js';
import { complete } from './model.js';
import { TICKETS } from './tickets.js';

const Lookup = z.object({ order: z.int() });
const Refund = Lookup.extend({ amount: z.number() });

export interface Shop {
  url: string;
  /** Every request that has reached the route `/refund`. */
  refunds: z.infer<typeof Refund>[];
  close: () => void;
}

export async function openShop(): Promise<Shop> {
  const refunds: Shop['refunds'] = [];
  const answer = async (request: IncomingMessage): Promise<[type: string, body: string]> => {
    const body = await json(request);
    if (request.url === '/v1/chat/completions') return ['text/event-stream', complete(body)];
    if (request.url === '/refund') {
      refunds.push(Refund.parse(body));
      return ['text/plain', 'Refunded.'];
    }
    const { order } = Lookup.parse(body);
    return [
      'application/json',
      JSON.stringify({ items: TICKETS.find((each) => each.order === order)?.items }),
    ];
  };
  const server = createServer((request, response) => {
    answer(request).then(
      ([type, body]) => response.writeHead(200, { 'content-type': type }).end(body),
      (error: unknown) => response.writeHead(400).end(messageOf(error)),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url, refunds, close: () => server.close().closeAllConnections() };
}
