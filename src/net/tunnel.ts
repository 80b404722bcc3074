import { once } from 'node:events';
import { STATUS_CODES } from 'node:http';
import { type AddressInfo, type Socket, createServer, isIPv6 } from 'node:net';
import { pipeline } from 'node:stream';
import { Client, buildConnector } from 'undici';
import { describeNetworkError } from './errors.js';
import { hostOf, portOf } from './host-list.js';
import { ProxyFailure, type UpstreamProxy } from './proxy-settings.js';

const ANSWER_TIMEOUT_MS = 10_000;
const MAX_ADDRESSES_TRIED = 3;
export const PROXY_AUTHENTICATION_REQUIRED = 407;

const connector = buildConnector({});

/**
 * A connection to the URL's host, made by the proxy on a CONNECT. With `addresses` the proxy is asked for one of
 * those and never for the name, which it could look up to another address.
 */
export async function openTunnel(
  proxy: UpstreamProxy,
  url: URL,
  addresses?: { address: string; family: number }[],
): Promise<Socket> {
  // Many proxies have no IPv6.
  const hosts = addresses?.toSorted((a, b) => a.family - b.family).map(({ address }) => address);
  let status = 0;
  for (const host of hosts?.slice(0, MAX_ADDRESSES_TRIED) ?? [hostOf(url)]) {
    const answer = await connect(proxy, `${isIPv6(host) ? `[${host}]` : host}:${portOf(url)}`);
    status = answer.statusCode;
    if (status >= 200 && status < 300) return answer.socket as Socket;
    answer.socket.on('error', () => undefined).destroy();
    // Only a failure to reach one address is a reason to try the next.
    if (status < 500) break;
  }
  throw refusal(proxy, url, status, Boolean(hosts && !hosts.includes(hostOf(url))));
}

/** For a library that cannot be handed a socket: a loopback port whose one connection leads into the tunnel. */
export async function serveOnce(tunnel: Socket): Promise<{ address: string; close(): void }> {
  const server = createServer({ noDelay: true }, (client) => {
    server.close();
    pipeline(client, tunnel, client, () => undefined);
  });
  tunnel.on('error', () => undefined);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    close() {
      server.close();
      tunnel.destroy();
    },
  };
}

async function connect(proxy: UpstreamProxy, target: string) {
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
export function connectorTo(proxy: UpstreamProxy): buildConnector.connector {
  const { protocol, host } = proxy.url;
  const target = { protocol, host, hostname: hostOf(proxy.url), port: String(portOf(proxy.url)) };
  return (_server, done) =>
    connector(target, (...outcome) =>
      outcome[0] ? done(unreachable(proxy, outcome[0]), null) : done(...outcome),
    );
}

function unreachable(proxy: UpstreamProxy, error: unknown): ProxyFailure {
  return new ProxyFailure(`${nameOf(proxy)} did not answer: ${describeNetworkError(error)}`);
}

/** None of the proxy's own words are repeated, since they may quote our credentials. */
export function refusal(proxy: UpstreamProxy, url: URL, status: number, wasByAddress = false): ProxyFailure {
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

function nameOf(proxy: UpstreamProxy): string {
  return `The proxy ${proxy.address} (${proxy.variable})`;
}
