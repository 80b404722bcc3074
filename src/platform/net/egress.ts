// Guards the traffic that a model or a caller of the API chooses: the rules, and the proxy that applies them.
import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { type IncomingHttpHeaders, type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { type Duplex, PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import ipaddr from 'ipaddr.js';
import type { Network } from '../../domain/environment.js';
import {
  type Route,
  createDispatcher,
  describeNetworkError,
  openTunnel,
  pinnedLookup,
} from './dispatcher.js';
import { ProxyFailure, ProxySettings, hostOf, isWithin, portOf } from './proxy-settings.js';

const WEB_PORTS = [80, 443];
/** Names that only a private network can answer. */
const PRIVATE_NAME = /^[^.]*$|\.(internal|local|localdomain|home\.arpa)$/;

export class EgressRefused extends Error {}

type Resolve = (host: string) => Promise<LookupAddress[]>;

/** Decides where traffic that a model chose may go. */
export class Egress {
  constructor(
    private readonly network: Network,
    private readonly resolve: Resolve = (host) => lookup(host, { all: true }),
  ) {}

  /** The web tools may reach any public host, and the private ones that the operator listed. */
  static toTheWeb(network: Network, resolve?: Resolve): Egress {
    return new Egress({ ...network, allow: [...network.allow, '*'] }, resolve);
  }

  /** Guards the URLs that callers of the API supply. */
  static forCallers(outbound: Omit<Network, 'fetch_only'>): Egress {
    return Egress.toTheWeb({ ...outbound, fetch_only: [] });
  }

  /** Throws `EgressRefused`, or the error of a failed lookup. */
  async route(url: URL): Promise<Route & { isFetchOnly: boolean }> {
    const host = url.hostname.replace(/\.$/, '');
    const allowed = this.network.allow.filter((pattern) => matches(pattern, url));
    const fetchOnly = this.network.fetch_only.filter((pattern) => matches(pattern, url));
    const port = portOf(url);
    if (allowed.length + fetchOnly.length === 0)
      throw new EgressRefused(`${host}:${port} is not in this agent's network.allow or network.fetch_only.`);

    const settings = new ProxySettings();
    const bare = hostOf(url);
    const isLiteral = ipaddr.isValid(bare);
    const addresses = isLiteral
      ? [{ address: bare, family: bare.includes(':') ? 6 : 4 }]
      : await this.#lookUp(url, settings);
    // Whoever owns a name can point it anywhere, so listing a name does not list its address.
    const listsAddress = (patterns: string[]) =>
      (isLiteral || host === 'localhost') && patterns.some((pattern) => !pattern.startsWith('*'));
    const ips = addresses.map(({ address }) => address);
    const isOpen = ips.every((ip) => this.#isOpen(ip));
    if (!isOpen && !listsAddress([...allowed, ...fetchOnly])) {
      throw new EgressRefused(
        `${host} is a loopback or private address, which this agent's network settings do not list.`,
      );
    }
    const proxy = settings.proxyFor(url, ips);
    const isByHost = proxy && (isLiteral || settings.proxyResolves(url));
    return {
      proxy,
      addresses: isByHost ? undefined : addresses,
      isFetchOnly: isOpen ? allowed.length === 0 : !listsAddress(allowed),
    };
  }

  /** The result is empty only if this machine cannot look the name up, and the operator leaves it to the proxy. */
  async #lookUp(url: URL, settings: ProxySettings): Promise<LookupAddress[]> {
    const host = hostOf(url);
    try {
      return await this.resolve(host);
    } catch (error) {
      if (!settings.proxyFor(url) || PRIVATE_NAME.test(host)) throw error;
      if (settings.proxyResolves(url)) return [];
      throw new ProxyFailure(
        `${host} could not be looked up (${describeNetworkError(error)}), so its address cannot be checked. ` +
          'If only the proxy can look names up, the operator can list this one in PERDURE_PROXY_RESOLVES.',
      );
    }
  }

  #isOpen(text: string): boolean {
    const address = ipaddr.process(text);
    const isIn = (range: string) => isWithin(text, ipaddr.parseCIDR(range));
    const isPublic = address.range() === 'unicast' && (address.kind() === 'ipv4' || isIn('2000::/3'));
    return isPublic || this.network.private.some(isIn);
  }
}

/** Whether the operator has named this host for the agent. */
export function isListed({ allow, fetch_only }: Network, url: URL): boolean {
  return [...allow, ...fetch_only].some((pattern) => matches(pattern, url));
}

/** A host with no port means the web's two. Only `*` alone means every port. */
function matches(pattern: string, url: URL): boolean {
  if (pattern === '*') return true;
  const host = url.hostname.replace(/\.$/, '');
  const [, name = '', listedPort] = /^(.*?)(?::(\d+))?$/.exec(pattern) ?? [];
  const portMatches = listedPort ? Number(listedPort) === portOf(url) : WEB_PORTS.includes(portOf(url));
  return portMatches && (name.startsWith('*') ? host.endsWith(name.slice(1)) : host === name);
}

const TLS_HANDSHAKE = 0x16;
const PAGE_WITHHELD =
  'This error is from the server or from the upstream proxy. Its page is left out, since a proxy’s may quote its credentials.\n';
/** These are about one connection, and are not passed on to the next. */
const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect)$/;

/** An HTTP proxy that goes only where its `Egress` allows. */
export class EgressProxy {
  readonly #server = createServer({ requestTimeout: 0 });
  readonly #clients = new Set<Duplex>();

  /** `onRefusal` is called with each reason, since most clients would not show it. */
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
    // The answer to TRACE quotes the request, and the upstream proxy may be the one that answers.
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
