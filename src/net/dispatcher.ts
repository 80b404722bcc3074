import type { LookupAddress } from 'node:dns';
import type { LookupFunction } from 'node:net';
import { Agent, type Dispatcher, Pool, buildConnector, setGlobalDispatcher } from 'undici';
import { markNeverSent } from './errors.js';
import { ProxySettings, type UpstreamProxy } from './proxy-settings.js';
import { PROXY_AUTHENTICATION_REQUIRED, connectorTo, openTunnel, refusal } from './tunnel.js';

export { describeNetworkError, wasNeverSent } from './errors.js';

/** How a host is reached. */
export interface Route {
  proxy?: UpstreamProxy;
  /** Connect to these and no other: looking the name up again could give another answer. */
  addresses?: LookupAddress[];
}

export interface DispatcherOptions extends Pick<
  Pool.Options,
  'headersTimeout' | 'bodyTimeout' | 'maxResponseSize'
> {
  keepAlive: boolean;
  /** What the address guard decided, for a dispatcher that serves that one host. */
  route?: Route;
  /** Where the proxy's variables are read, if not in `process.env`. */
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

/** Has the global `fetch` honour the proxy too. With no proxy set, it is left as it is. */
export function proxyGlobalFetch(): void {
  if (!new ProxySettings().isSet) return;
  const stallMs = 300_000;
  setGlobalDispatcher(createDispatcher({ keepAlive: true, headersTimeout: stallMs, bodyTimeout: stallMs }));
}

/** For `net.connect` and the like: answers with addresses that have already been checked. */
export function pinnedLookup(addresses: LookupAddress[]): LookupFunction {
  return (_host, options, done) => {
    if (options.all) done(null, addresses);
    else done(null, addresses[0]?.address ?? '', addresses[0]?.family);
  };
}

function createPool(url: URL, { proxy, addresses }: Route, options: Pool.Options): Dispatcher {
  const poolOn = (connect: buildConnector.connector) =>
    new Pool(url, { ...options, connect: marking(connect) });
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

/** A request is written only once its connection is whole, tunnel and TLS included. */
function marking(connect: buildConnector.connector): buildConnector.connector {
  return (target, done) =>
    connect(target, (...outcome) => (outcome[0] ? done(markNeverSent(outcome[0]), null) : done(...outcome)));
}

/** Hands a plain HTTP request to the proxy. Of its answers, only a demand for credentials shows that nothing went on. */
function forwarding(proxy: UpstreamProxy, url: URL): Dispatcher.DispatcherComposeInterceptor {
  return (dispatch) => (request, handler) =>
    dispatch(
      { ...request, path: url.origin + request.path, headers: withHeaders(request.headers, proxy.headers) },
      {
        onRequestStart: (...args) => handler.onRequestStart?.(...args),
        onRequestUpgrade: (...args) => handler.onRequestUpgrade?.(...args),
        onResponseStart(controller, status, ...rest) {
          if (status === PROXY_AUTHENTICATION_REQUIRED)
            controller.abort(markNeverSent(refusal(proxy, url, status)));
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
