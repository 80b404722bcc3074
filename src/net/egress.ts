import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import ipaddr from 'ipaddr.js';
import type { Network } from '../domain/environment.js';
import type { Route } from './dispatcher.js';
import { describeNetworkError } from './errors.js';
import { hostOf, portOf } from './host-list.js';
import { ProxyFailure, ProxySettings } from './proxy-settings.js';

const WEB_PORTS = [80, 443];
/** Names that only a private network can answer. */
const PRIVATE_NAME = /^[^.]*$|\.(internal|local|localdomain|home\.arpa)$/;

export class EgressRefused extends Error {}

export interface CheckedRoute extends Route {
  isFetchOnly: boolean;
}

type Resolve = (host: string) => Promise<LookupAddress[]>;

/** Decides where traffic that a model chose may go. */
export class Egress {
  constructor(
    private readonly network: Network,
    private readonly resolve: Resolve = (host) => lookup(host, { all: true }),
  ) {}

  /** For the web tools: any public host, and the private ones that the operator listed. */
  static toTheWeb(network: Network, resolve?: Resolve): Egress {
    return new Egress({ ...network, allow: [...network.allow, '*'] }, resolve);
  }

  /** For a URL that a caller of the API supplies. */
  static forCallers(outbound: Omit<Network, 'fetch_only'>): Egress {
    return Egress.toTheWeb({ ...outbound, fetch_only: [] });
  }

  /** Throws `EgressRefused`, or the error of a failed lookup. */
  async route(url: URL): Promise<CheckedRoute> {
    const host = url.hostname.replace(/\.$/, '');
    const port = portOf(url);
    const matching = (patterns: string[]) => patterns.filter((pattern) => matches(pattern, host, port));
    const [allowed, fetchOnly] = [matching(this.network.allow), matching(this.network.fetch_only)];
    if (allowed.length + fetchOnly.length === 0) {
      throw new EgressRefused(`${host}:${port} is not in this agent's network.allow or network.fetch_only.`);
    }

    const settings = new ProxySettings();
    const bare = hostOf(url);
    const isLiteral = ipaddr.isValid(bare);
    const addresses = isLiteral
      ? [{ address: bare, family: bare.includes(':') ? 6 : 4 }]
      : await this.#lookUp(url, settings);
    // Whoever owns a name can point it anywhere, so listing a name does not list its address.
    const listsAddress = (patterns: string[]) =>
      (isLiteral || host === 'localhost') && patterns.some((pattern) => !pattern.startsWith('*'));
    const isOpen = addresses.every(({ address }) => this.#isOpen(address));
    if (!isOpen && !listsAddress([...allowed, ...fetchOnly])) {
      throw new EgressRefused(
        `${host} is a loopback or private address, which this agent's network settings do not list.`,
      );
    }
    const proxy = settings.proxyFor(
      url,
      addresses.map(({ address }) => address),
    );
    const isByHost = proxy && (isLiteral || settings.proxyResolves(url));
    return {
      proxy,
      addresses: isByHost ? undefined : addresses,
      isFetchOnly: isOpen ? allowed.length === 0 : !listsAddress(allowed),
    };
  }

  /** Empty only for a name that this machine cannot look up, and that the operator leaves to the proxy. */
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
    const ranges = this.network.private.map((range) => ipaddr.parseCIDR(range));
    const isPublic =
      address.range() === 'unicast' &&
      (address.kind() === 'ipv4' || address.match(ipaddr.parseCIDR('2000::/3')));
    return isPublic || ranges.some((range) => range[0].kind() === address.kind() && address.match(range));
  }
}

/** Whether the operator has named this host for the agent. */
export function isListed({ allow, fetch_only }: Network, url: URL): boolean {
  return [...allow, ...fetch_only].some((pattern) =>
    matches(pattern, url.hostname.replace(/\.$/, ''), portOf(url)),
  );
}

/** A host with no port means the web's two. Only `*` alone means every port. */
function matches(pattern: string, host: string, port: number): boolean {
  if (pattern === '*') return true;
  const [, name = '', listedPort] = /^(.*?)(?::(\d+))?$/.exec(pattern) ?? [];
  const portMatches = listedPort ? Number(listedPort) === port : WEB_PORTS.includes(port);
  return portMatches && (name.startsWith('*') ? host.endsWith(name.slice(1)) : host === name);
}
