import { once } from 'node:events';
import { type IncomingHttpHeaders, type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { type Duplex, PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createDispatcher, describeNetworkError, pinnedLookup } from './dispatcher.js';
import { type Egress, EgressRefused } from './egress.js';
import { hostOf, portOf } from './host-list.js';
import { ProxyFailure } from './proxy-settings.js';
import { openTunnel } from './tunnel.js';

const TLS_HANDSHAKE = 0x16;
const PAGE_WITHHELD =
  'This error is from the server or from the upstream proxy. Its page is left out, since a proxy’s may quote its credentials.\n';
/** These are about one connection, and are not passed on to the next. */
const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect)$/;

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
    const { isFetchOnly, ...route } = await this.egress.route(url);
    // The client may have hung up during the lookup.
    if (incoming.socket.destroyed) return;
    const { method = '' } = incoming;
    // Git fetches by POST.
    const isFetch =
      ['GET', 'HEAD'].includes(method) || (method === 'POST' && url.pathname.endsWith('/git-upload-pack'));
    if (isFetchOnly && !isFetch)
      throw new EgressRefused(`${url.host} is fetch_only, so ${method} is refused.`);
    // Its answer quotes the request, and the upstream proxy may be the one that answers.
    if (method === 'TRACE' && route.proxy)
      throw new EgressRefused('TRACE is refused, since it could show the credentials of the upstream proxy.');

    const dispatcher = createDispatcher({ keepAlive: false, route });
    response.once('close', () => void dispatcher.destroy());
    const hasBody = 'content-length' in incoming.headers || 'transfer-encoding' in incoming.headers;
    const answer = await dispatcher.request({
      origin: url.origin,
      path: url.pathname + url.search,
      method,
      headers: { ...endToEnd(incoming.headers), host: url.host },
      // undici destroys a body that it could not send, which would leave no connection to explain that on.
      body: hasBody ? incoming.pipe(new PassThrough()) : null,
    });
    if (answer.statusCode >= 400 && route.proxy?.credentials && !route.addresses) {
      answer.body.on('error', () => undefined);
      return void response.writeHead(answer.statusCode, { 'content-type': 'text/plain' }).end(PAGE_WITHHELD);
    }
    await pipeline(answer.body, response.writeHead(answer.statusCode, endToEnd(answer.headers)));
  }

  async #tunnel(incoming: IncomingMessage, client: Duplex, head: Buffer): Promise<void> {
    const url = new URL(`https://${incoming.url}`);
    const { proxy, addresses, isFetchOnly } = await this.egress.route(url);
    const server = proxy
      ? await openTunnel(proxy, url, addresses)
      : connect({ host: hostOf(url), port: portOf(url), lookup: pinnedLookup(addresses ?? []) });
    server.allowHalfOpen = true;
    if (client.destroyed) return void server.destroy();
    client.once('close', () => server.destroy());
    if (!proxy) await once(server, 'connect');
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
    if (error instanceof ProxyFailure) this.onRefusal(error.message);
    if (!(error instanceof EgressRefused)) return { status: 502, text: `${describeNetworkError(error)}\n` };
    this.onRefusal(error.message);
    return { status: 403, text: `${error.message}\n` };
  }
}

function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name)));
}
