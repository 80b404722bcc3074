// Outbound connections: direct, or through the proxy that the environment names.
import type { LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { type ClientRequestArgs, Agent as HttpAgent, STATUS_CODES } from 'node:http';
import { type AgentOptions, Agent as HttpsAgent } from 'node:https';
import { type AddressInfo, type LookupFunction, type Socket, createServer, isIPv6 } from 'node:net';
import { type Duplex, pipeline } from 'node:stream';
import { isNativeError } from 'node:util/types';
import { Agent, Client, type Dispatcher, Pool, buildConnector, setGlobalDispatcher } from 'undici';
import { ProxyFailure, ProxySettings, type UpstreamProxy, hostOf, portOf } from './proxy-settings.js';

const ANSWER_TIMEOUT_MS = 10_000;
const MAX_ADDRESSES_TRIED = 3;
const PROXY_AUTHENTICATION_REQUIRED = 407;

/** How a host is reached. */
export interface Route {
  proxy?: UpstreamProxy;
  /** Only these addresses may be used, since looking the name up again could give another answer. */
  addresses?: LookupAddress[];
}

type Connector = buildConnector.connector;
type PoolLimits = Pick<Pool.Options, 'headersTimeout' | 'bodyTimeout' | 'maxResponseSize'>;

interface DispatcherOptions extends PoolLimits {
  keepAlive: boolean;
  /** The route that the address guard chose, for a dispatcher that serves only that host. */
  route?: Route;
  /** The environment that holds the proxy's variables. Default: `process.env`. */
  env?: NodeJS.ProcessEnv;
}

const sharedConnector = buildConnector({});

/**
 * The way out for every HTTP request: direct, or through the proxy that the environment names.
 * By default callers set their own deadlines, as undici's 300 s is too short for a local model that is loading.
 */
export function createDispatcher({ keepAlive, route, env, ...limits }: DispatcherOptions): Dispatcher {
  const options = { headersTimeout: 0, bodyTimeout: 0, pipelining: keepAlive ? 1 : 0, ...limits };
  return new Agent({
    factory(origin) {
      const url = new URL(origin);
      try {
        return createPool(url, route ?? { proxy: new ProxySettings(env).proxyFor(url) }, options);
      } catch (error) {
        throw markNeverSent(error as Error);
      }
    },
  });
}

/** Makes the global `fetch` use the proxy too. With no proxy set, it is left as it is. */
export function proxyGlobalFetch(): void {
  if (!new ProxySettings().isSet) return;
  const stallMs = 300_000;
  setGlobalDispatcher(createDispatcher({ keepAlive: true, headersTimeout: stallMs, bodyTimeout: stallMs }));
}

/** Returns a `lookup` for `net.connect` that answers with addresses that have already been checked. */
export function pinnedLookup(addresses: LookupAddress[]): LookupFunction {
  return (_host, options, done) => {
    if (options.all) done(null, addresses);
    else done(null, addresses[0]?.address ?? '', addresses[0]?.family);
  };
}

function createPool(url: URL, { proxy, addresses }: Route, options: Pool.Options): Dispatcher {
  // A request is written only once its connection is complete, tunnel and TLS included.
  const poolOn = (connect: Connector) =>
    new Pool(url, { ...options, connect: mapErrors(connect, markNeverSent) });
  if (!proxy)
    return poolOn(addresses ? buildConnector({ lookup: pinnedLookup(addresses) }) : sharedConnector);
  // Proxies often allow tunnels to port 443 only, so plain HTTP takes one only to keep to a checked address.
  if (url.protocol === 'http:' && !addresses)
    return poolOn(connectorTo(proxy)).compose(forwarding(proxy, url));
  return poolOn((target, done) => {
    openTunnel(proxy, url, addresses)
      .then((httpSocket) => {
        if (url.protocol === 'https:') sharedConnector({ ...target, httpSocket }, done);
        else done(null, httpSocket);
      })
      .catch((error: unknown) => done(error as Error, null));
  });
}

function mapErrors(connect: Connector, map: (error: Error) => Error): Connector {
  return (target, done) =>
    connect(target, (...outcome) => (outcome[0] ? done(map(outcome[0]), null) : done(...outcome)));
}

/** Hands a plain HTTP request to the proxy. Only a demand for credentials proves that it was not passed on. */
function forwarding(proxy: UpstreamProxy, url: URL): Dispatcher.DispatcherComposeInterceptor {
  return (dispatch) => (request, handler) =>
    dispatch(
      { ...request, path: url.origin + request.path, headers: withHeaders(request.headers, proxy.headers) },
      {
        onRequestStart: (...args) => handler.onRequestStart?.(...args),
        onRequestUpgrade: (...args) => handler.onRequestUpgrade?.(...args),
        onResponseStart(controller, status, ...rest) {
          if (status === PROXY_AUTHENTICATION_REQUIRED)
            controller.abort(markNeverSent(proxyRefusal(proxy, url, status)));
          else handler.onResponseStart?.(controller, status, ...rest);
        },
        onResponseData: (...args) => handler.onResponseData?.(...args),
        onResponseEnd: (...args) => handler.onResponseEnd?.(...args),
        onResponseError: (...args) => handler.onResponseError?.(...args),
      },
    );
}

/** undici takes headers as an object, as pairs, or as one list of names and values. */
function withHeaders(given: Dispatcher.DispatchOptions['headers'], added: Record<string, string>): string[] {
  const pairs =
    given && Symbol.iterator in given ? [...(given as Iterable<unknown>)] : Object.entries(given ?? {});
  return [...pairs, ...Object.entries(added)].flat() as string[];
}

/** Returns agents for a library that is built on `node:http`, or nothing if no proxy is set. */
export function proxyAgents(options: AgentOptions) {
  const settings = new ProxySettings();
  if (!settings.isSet) return undefined;
  return {
    httpAgent: tunnelling(new HttpAgent(options), 'http:', settings),
    httpsAgent: tunnelling(new HttpsAgent(options), 'https:', settings),
  };
}

function tunnelling<T extends HttpAgent>(agent: T, protocol: string, settings: ProxySettings): T {
  const connect = agent.createConnection.bind(agent) as (options: object) => Duplex;
  const open = async (options: ClientRequestArgs) => {
    const url = new URL(`${protocol}//${bracketed(options.host ?? '')}:${options.port}`);
    const proxy = settings.proxyFor(url);
    if (!proxy) return connect(options);
    const socket = await openTunnel(proxy, url);
    return protocol === 'https:' ? connect({ ...options, socket }) : socket;
  };
  return Object.assign(agent, {
    createConnection(options: ClientRequestArgs, done: (error: unknown, socket?: Duplex) => void) {
      open(options).then((socket) => done(null, socket), done);
    },
  });
}

/**
 * A connection to the URL's host, made by the proxy on a CONNECT. With `addresses` the proxy is asked for one of
 * those and never for the name, which it could look up to another address.
 */
export async function openTunnel(
  proxy: UpstreamProxy,
  url: URL,
  addresses?: LookupAddress[],
): Promise<Socket> {
  // Many proxies have no IPv6.
  const hosts = addresses?.toSorted((a, b) => a.family - b.family).map(({ address }) => address);
  let status = 0;
  for (const host of hosts?.slice(0, MAX_ADDRESSES_TRIED) ?? [hostOf(url)]) {
    const answer = await sendConnect(proxy, `${bracketed(host)}:${portOf(url)}`);
    status = answer.statusCode;
    if (status >= 200 && status < 300) return answer.socket as Socket;
    answer.socket.on('error', () => undefined).destroy();
    // Only a failure to reach one address is a reason to try the next.
    if (status < 500) break;
  }
  throw proxyRefusal(proxy, url, status, Boolean(hosts && !hosts.includes(hostOf(url))));
}

/** Opens a loopback port whose one connection leads into the tunnel, for a library that cannot take a socket. */
export async function serveOnce(tunnel: Socket): Promise<{ address: string; close(): void }> {
  const server = createServer({ noDelay: true }, (client) => {
    server.close();
    pipeline(client, tunnel, client, () => undefined);
  });
  tunnel.on('error', () => undefined);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    server.close();
    tunnel.destroy();
  };
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, close };
}

async function sendConnect(proxy: UpstreamProxy, target: string) {
  const client = new Client(proxy.url, { headersTimeout: ANSWER_TIMEOUT_MS, connect: connectorTo(proxy) });
  const headers = { ...proxy.headers, host: target };
  try {
    return await client.connect({ path: target, headers });
  } catch (error) {
    throw error instanceof ProxyFailure ? error : unreachable(proxy, error);
  } finally {
    await client.destroy();
  }
}

/** Connects to the proxy itself, and checks any certificate against its name, whichever host is asked for. */
function connectorTo(proxy: UpstreamProxy): Connector {
  const { protocol, host } = proxy.url;
  const target = { protocol, host, hostname: hostOf(proxy.url), port: String(portOf(proxy.url)) };
  const toProxy: Connector = (_server, done) => sharedConnector(target, done);
  return mapErrors(toProxy, (error) => unreachable(proxy, error));
}

function unreachable(proxy: UpstreamProxy, error: unknown): ProxyFailure {
  return new ProxyFailure(`${nameOf(proxy)} did not answer: ${describeNetworkError(error)}`);
}

/** None of the proxy's own words are repeated, since they may quote our credentials. */
function proxyRefusal(proxy: UpstreamProxy, url: URL, status: number, wasByAddress = false): ProxyFailure {
  const answer = `HTTP ${status} ${STATUS_CODES[status] ?? ''}`.trim();
  const what = `${nameOf(proxy)} did not connect to ${url.hostname}:${portOf(url)} (${answer}).`;
  if (status === PROXY_AUTHENTICATION_REQUIRED)
    return new ProxyFailure(`${what} Check the user and password in ${proxy.variable}.`);
  if (wasByAddress && status < 500)
    return new ProxyFailure(
      `${what} It was asked for a tunnel to the address that was checked. If it goes only by names, the operator can list this one in PERDURE_PROXY_RESOLVES.`,
    );
  return new ProxyFailure(`${what} A host that is reached without the proxy belongs in NO_PROXY.`);
}

const bracketed = (host: string) => (isIPv6(host) ? `[${host}]` : host);

function nameOf(proxy: UpstreamProxy): string {
  return `The proxy ${proxy.address} (${proxy.variable})`;
}

const neverSent = new WeakSet<object>();

/** Records that an error arose before a request could leave, and returns the error to raise. */
export function markNeverSent(error: Error): Error {
  // OpenAI's and Anthropic's SDKs swap an error that speaks of a timeout for one of their own, with no cause.
  const marked = /timed? ?out/i.test(String(error))
    ? new Error('No connection could be made in time', { cause: error })
    : error;
  neverSent.add(marked);
  return marked;
}

function causesOf(error: unknown): Error[] {
  return isNativeError(error) ? [error, ...causesOf(error.cause)] : [];
}

/** True if the server cannot have seen the request: there was no connection to it, or the proxy turned us away. */
export function wasNeverSent(error: unknown): boolean {
  return causesOf(error).some((cause) => neverSent.has(cause));
}

/** Describes the innermost cause, since the outer ones say only "fetch failed". */
export function describeNetworkError(error: unknown): string {
  const root = causesOf(error).at(-1);
  if (root instanceof AggregateError) return root.errors.map(describeNetworkError).join(', ');
  return root?.message ?? String(error);
}
