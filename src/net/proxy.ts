import type { LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer, request } from 'node:http';
import { type AddressInfo, type LookupFunction, connect } from 'node:net';
import { type Duplex, pipeline } from 'node:stream';
import { describeNetworkError } from './dispatcher.js';
import { type Egress, EgressRefused } from './egress.js';

const TLS_HANDSHAKE = 0x16;

/** For `net.connect` and the like: answers with addresses that have already been checked. */
export function pinnedLookup(addresses: LookupAddress[]): LookupFunction {
  return (_host, options, done) => {
    if (options.all) done(null, addresses);
    else done(null, addresses[0]?.address ?? '', addresses[0]?.family);
  };
}

/** An HTTP proxy that goes only where its `Egress` allows. */
export class EgressProxy {
  readonly #server = createServer({ requestTimeout: 0 });
  readonly #clients = new Set<Duplex>();

  /** `onRefusal` hears each reason, which most clients would not show. */
  constructor(
    private readonly egress: Egress,
    private readonly onRefusal: (reason: string) => void,
  ) {
    this.#server.on('connection', (client: Duplex) => {
      this.#clients.add(client);
      client.on('error', () => client.destroy()).once('close', () => this.#clients.delete(client));
    });
    this.#server.on('request', (incoming, response) => {
      this.#forward(incoming, response).catch((error: unknown) => {
        const { status, text } = this.#explain(error);
        if (response.headersSent) response.destroy();
        else response.writeHead(status, { 'content-type': 'text/plain', connection: 'close' }).end(text);
      });
    });
    this.#server.on('connect', (incoming, client, head) => {
      this.#tunnel(incoming, client, head).catch((error: unknown) => {
        const { status, text } = this.#explain(error);
        client.end(`HTTP/1.1 ${status} Refused\r\nconnection: close\r\n\r\n${text}`);
      });
    });
  }

  /** Serves a connection that came by some other way than a port. */
  accept(client: Duplex): void {
    this.#server.emit('connection', client);
  }

  /** Returns the proxy's URL, on a free loopback port. */
  async listen(): Promise<string> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  close(): void {
    if (this.#server.listening) this.#server.close();
    for (const client of this.#clients) client.destroy();
  }

  async #forward(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const url = new URL(incoming.url ?? '');
    if (url.protocol !== 'http:') throw new EgressRefused(`${url.protocol} addresses need a CONNECT tunnel.`);
    const { addresses, isFetchOnly } = await this.egress.route(url);
    // The client may have hung up during the lookup.
    if (incoming.socket.destroyed) return;
    const { method = '' } = incoming;
    // Git fetches by POST.
    const isFetch =
      ['GET', 'HEAD'].includes(method) || (method === 'POST' && url.pathname.endsWith('/git-upload-pack'));
    if (isFetchOnly && !isFetch)
      throw new EgressRefused(`${url.host} is fetch_only, so ${method} is refused.`);

    const { 'proxy-connection': _hop, 'proxy-authorization': _credentials, ...headers } = incoming.headers;
    const outgoing = request(url, {
      method,
      headers: { ...headers, host: url.host },
      lookup: pinnedLookup(addresses),
      agent: false,
    });
    response.once('close', () => outgoing.destroy());
    incoming.pipe(outgoing);
    const [answer] = (await once(outgoing, 'response')) as [IncomingMessage];
    outgoing.on('error', () => response.destroy());
    pipeline(answer, response.writeHead(answer.statusCode ?? 502, answer.rawHeaders), () => undefined);
  }

  async #tunnel(incoming: IncomingMessage, client: Duplex, head: Buffer): Promise<void> {
    const url = new URL(`https://${incoming.url}`);
    const { addresses, isFetchOnly } = await this.egress.route(url);
    const host = url.hostname.replace(/^\[|\]$/g, '');
    const server = connect({
      host,
      port: Number(url.port) || 443,
      lookup: pinnedLookup(addresses),
      allowHalfOpen: true,
    });
    if (client.destroyed) server.destroy();
    client.once('close', () => server.destroy());
    await once(server, 'connect');
    server.on('error', () => client.destroy());
    client.write('HTTP/1.1 200 Connected\r\n\r\n');
    server.pipe(client);

    // A tunnel cannot be looked into, so it must not become a way to send plain HTTP unchecked.
    if (head.length === 0) await once(client, 'readable');
    const first = head.length > 0 ? head : ((client.read() as Buffer | null) ?? head);
    if (isFetchOnly && first[0] !== TLS_HANDSHAKE) {
      this.onRefusal(`${url.host} is fetch_only, so only TLS may be tunnelled to it.`);
      return void client.destroy();
    }
    server.write(first);
    client.pipe(server);
  }

  #explain(error: unknown): { status: number; text: string } {
    if (!(error instanceof EgressRefused)) return { status: 502, text: `${describeNetworkError(error)}\n` };
    this.onRefusal(error.message);
    return { status: 403, text: `${error.message}\n` };
  }
}
