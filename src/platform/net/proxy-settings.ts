import { unescape } from 'node:querystring';
import ipaddr from 'ipaddr.js';

/** A request could not be made through the proxy. The message never holds its credentials. */
export class ProxyFailure extends Error {}

/** A proxy on the way out of the operator's network. Its credentials stay out of anything that prints it. */
export class UpstreamProxy {
  /** This URL has no credentials. */
  readonly url: URL;
  readonly #credentials: Credentials | undefined;

  constructor(
    readonly variable: string,
    written: string,
  ) {
    const { scheme, credentials, address } = split(written);
    const url = URL.parse(`${scheme}://${address}`);
    if (!url || !/^https?:$/.test(url.protocol))
      throw new ProxyFailure(
        `${variable}: expected an HTTP proxy, such as http://proxy.example.com:3128 or http://USER:PASSWORD@proxy.example.com:3128. ` +
          (scheme.startsWith('socks')
            ? 'SOCKS is not supported.'
            : 'In .env, a value that has a # needs quotes.'),
      );
    this.url = new URL(url.origin);
    this.#credentials = credentials;
  }

  get credentials(): Credentials | undefined {
    return this.#credentials;
  }

  /** What to send to the proxy with each request. */
  get headers(): Record<string, string> {
    if (!this.#credentials) return {};
    const { username, password } = this.#credentials;
    return { 'proxy-authorization': `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}` };
  }

  /** The address always has a port, since programs differ in which they assume. */
  get address(): string {
    return `${this.url.protocol}//${this.url.hostname}:${portOf(this.url)}`;
  }

  /** Returns the address to give another program that must use the proxy. */
  addressWithCredentials(): string {
    if (!this.#credentials) return this.address;
    const { username, password } = this.#credentials;
    const login = `${encodeURIComponent(username)}:${encodeURIComponent(password)}`;
    return this.address.replace('//', () => `//${login}@`);
  }
}

interface Credentials {
  username: string;
  password: string;
}

/** `URL` cannot parse this, since people leave out the scheme and paste passwords with `@`, `#` or `/` unescaped. */
function split(written: string): { scheme: string; credentials?: Credentials; address: string } {
  const [, scheme = 'http', username, password = '', address = ''] =
    /^(?:([a-z\d]+):\/\/)?(?:([^:]*)(?::(.*))?@)?([^@]*)$/is.exec(written) ?? [];
  return {
    scheme: scheme.toLowerCase(),
    credentials: username ? { username: unescape(username), password: unescape(password) } : undefined,
    address,
  };
}

const SCHEMES = ['https', 'http'];

/** What `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say, in either letter case. */
export class ProxySettings {
  readonly #env: NodeJS.ProcessEnv;
  readonly #noProxy: string;
  readonly #isExempt: HostList;

  constructor(env: NodeJS.ProcessEnv = process.env) {
    this.#env = env;
    this.#noProxy = [...new Set([this.#read('no_proxy'), this.#read('NO_PROXY')])].filter(Boolean).join();
    this.#isExempt = parseHostList(this.#noProxy);
  }

  get isSet(): boolean {
    return SCHEMES.some((scheme) => this.#variableFor(scheme));
  }

  /** Returns nothing for a direct connection. `addresses` are those of the URL's host, if it has been looked up. */
  proxyFor(url: URL, addresses: string[] = []): UpstreamProxy | undefined {
    const isDirect = (host: string) => isLocal(host) || this.#isExempt(host, portOf(url));
    return [hostOf(url), ...addresses].some(isDirect) ? undefined : this.#proxyOf(url.protocol.slice(0, -1));
  }

  /** Whether the operator trusts the proxy to look this host up, and to keep it off private addresses. */
  proxyResolves(url: URL): boolean {
    return parseHostList(this.#read('PERDURE_PROXY_RESOLVES'))(hostOf(url), portOf(url));
  }

  /** Returns one line without credentials, or nothing if no proxy is set. Throws if a variable cannot be used. */
  describe(): string | undefined {
    if (!this.isSet) return undefined;
    const ways = SCHEMES.map((scheme) => {
      const proxy = this.#proxyOf(scheme);
      if (!proxy) return `${scheme} goes direct`;
      return `${scheme} goes through ${proxy.address}${proxy.credentials ? ' with credentials' : ''}`;
    });
    return `${ways.join(', ')}; not for loopback${this.#noProxy && ` or ${this.#noProxy}`}`;
  }

  /** The same settings for a child process, in both letter cases and in the form that most programs read. */
  variables({ withCredentials }: { withCredentials: boolean }): Record<string, string> {
    if (!this.isSet) return {};
    const exempt = this.#noProxy.split(/[\s,;]+/).filter(Boolean);
    const direct = new Set(exempt.includes('*') ? ['*'] : ['localhost', '127.0.0.1', '::1', ...exempt]);
    const variables: Record<string, string> = { no_proxy: [...direct].join() };
    for (const scheme of SCHEMES) {
      const proxy = this.#proxyOf(scheme);
      if (proxy)
        variables[`${scheme}_proxy`] = withCredentials ? proxy.addressWithCredentials() : proxy.address;
    }
    return inBothCases(variables);
  }

  /** Returns the values to redact. A password too short to search for alone is still found after its user name. */
  secrets(): string[] {
    return SCHEMES.flatMap((scheme) => {
      const { credentials } = split(this.#read(this.#variableFor(scheme) ?? ''));
      if (!credentials) return [];
      const { username, password } = credentials;
      // With no password, the name is a token.
      return password ? [password, `${username}:${password}`] : [username];
    });
  }

  #proxyOf(scheme: string): UpstreamProxy | undefined {
    const variable = this.#variableFor(scheme);
    return variable ? new UpstreamProxy(variable, this.#read(variable)) : undefined;
  }

  /** Lower case wins, as in curl. */
  #variableFor(scheme: string): string | undefined {
    return [`${scheme}_proxy`, `${scheme.toUpperCase()}_PROXY`].find((name) => this.#read(name));
  }

  /** Docker's `--env-file` and Windows' `set` keep the quotes around a value. */
  #read(variable: string): string {
    return (this.#env[variable] ?? '').trim().replace(/^(["'])(.*)\1$/s, '$2');
  }
}

/** Adds each variable in upper case too, since programs differ in which they read. */
export function inBothCases(variables: Record<string, string>): Record<string, string> {
  const upper = Object.entries(variables).map(([name, value]) => [name.toUpperCase(), value] as const);
  return { ...variables, ...Object.fromEntries(upper) };
}

/** Merges two environments. A proxy variable in `over` also hides its other letter case, which might otherwise win. */
export function overlayEnv<T>(under: Record<string, T>, over: Record<string, T>): Record<string, T> {
  const isHidden = (name: string) =>
    /^(https?|no)_proxy$/i.test(name) && (name.toLowerCase() in over || name.toUpperCase() in over);
  return { ...Object.fromEntries(Object.entries(under).filter(([name]) => !isHidden(name))), ...over };
}

/** The proxy in use, without its credentials, or nothing if none is set. Throws if a variable cannot be used. */
export function describeProxy(env: NodeJS.ProcessEnv): string | undefined {
  return new ProxySettings(env).describe();
}

/** Whether a list has this host, which is a name or an address, on this port. */
export type HostList = (host: string, port: number) => boolean;

/** A URL's host, without the brackets of an IPv6 address or the final dot of a name. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$|\.$/g, '');
}

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === 'https:' ? 443 : 80);
}

/** Whether the host means something else to any other machine, so that a proxy could not reach it for us. */
export function isLocal(host: string): boolean {
  if (!ipaddr.isValid(host)) return /(^|\.)localhost$/.test(host);
  return ['loopback', 'unspecified', 'linkLocal'].includes(ipaddr.process(host).range());
}

/** Reads a list in the manner of `NO_PROXY`. Other programs share that, so an entry that only they know is skipped. */
function parseHostList(text: string): HostList {
  const entries = text.split(/[\s,;]+/).flatMap((entry) => parseEntry(entry.toLowerCase()) ?? []);
  return (host, port) => entries.some((matches) => matches(host, port));
}

function parseEntry(entry: string): HostList | undefined {
  if (entry === '*') return () => true;
  // Windows writes this for every name that has no dot.
  if (entry === '<local>') return (host) => !/[.:]/.test(host);
  const range = rangeOf(entry);
  if (range) return (host) => isWithin(host, range);

  const written = entry.replace(/^\w+:\/\/|\/$/g, '').replace(/^\*?\./, '');
  const url = URL.parse(`http://${written}`);
  if (!url || url.pathname !== '/') return undefined;
  const name = hostOf(url);
  // The port is read from the text, since a URL drops port 80.
  const onlyPort = Number(/:(\d+)$/.exec(written)?.[1]);
  return (host, port) => (host === name || host.endsWith(`.${name}`)) && (!onlyPort || port === onlyPort);
}

type Range = ReturnType<typeof ipaddr.parseCIDR>;

/** Parses `10.0.0.0/8`, `192.168.*`, or an IPv6 address without brackets. */
function rangeOf(entry: string): Range | undefined {
  if (ipaddr.isValidCIDR(entry)) return ipaddr.parseCIDR(entry);
  if (ipaddr.IPv6.isValid(entry)) return [ipaddr.parse(entry), 128];
  const parts = /^((?:\d+\.){1,3})\*(?:\.\*)*$/.exec(entry)?.[1]?.match(/\d+/g);
  return parts ? rangeOf(`${[...parts, 0, 0, 0].slice(0, 4).join('.')}/${parts.length * 8}`) : undefined;
}

export function isWithin(host: string, range: Range): boolean {
  const address = ipaddr.isValid(host) && ipaddr.process(host);
  return address && address.kind() === range[0].kind() && address.match(range);
}
