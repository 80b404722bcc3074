import { unescape } from 'node:querystring';
import { type HostList, hostOf, isLocal, parseHostList, portOf } from './host-list.js';

/** A request could not be made through the proxy. The message never holds its credentials. */
export class ProxyFailure extends Error {}

/** A proxy on the way out of the operator's network. Its credentials stay out of anything that prints it. */
export class UpstreamProxy {
  /** Without credentials. */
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

  /** With a port, since programs differ in which they assume. */
  get address(): string {
    return `${this.url.protocol}//${this.url.hostname}:${portOf(this.url)}`;
  }

  /** For another program that must use the proxy. */
  addressWithCredentials(): string {
    if (!this.#credentials) return this.address;
    const { username, password } = this.#credentials;
    return this.address.replace(
      '//',
      () => `//${encodeURIComponent(username)}:${encodeURIComponent(password)}@`,
    );
  }
}

interface Credentials {
  username: string;
  password: string;
}

/** Not by `URL`, since people leave out the scheme and paste passwords with `@`, `#` or `/` unescaped. */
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

  /** Nothing if the way is direct. `addresses` are those of the URL's host, if it has been looked up. */
  proxyFor(url: URL, addresses: string[] = []): UpstreamProxy | undefined {
    const isDirect = (host: string) => isLocal(host) || this.#isExempt(host, portOf(url));
    return [hostOf(url), ...addresses].some(isDirect) ? undefined : this.#proxyOf(url.protocol.slice(0, -1));
  }

  /** Whether the operator trusts the proxy to look this host up, and to keep it off private addresses. */
  proxyResolves(url: URL): boolean {
    return parseHostList(this.#read('PERDURE_PROXY_RESOLVES'))(hostOf(url), portOf(url));
  }

  /** One line without credentials, or nothing if no proxy is set. Throws if a variable cannot be used. */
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
    const variables: Record<string, string> = {
      no_proxy: exempt.includes('*')
        ? '*'
        : [...new Set(['localhost', '127.0.0.1', '::1', ...exempt])].join(),
    };
    for (const scheme of SCHEMES) {
      const proxy = this.#proxyOf(scheme);
      if (proxy)
        variables[`${scheme}_proxy`] = withCredentials ? proxy.addressWithCredentials() : proxy.address;
    }
    for (const [name, value] of Object.entries(variables)) variables[name.toUpperCase()] = value;
    return variables;
  }

  /** For the redactor. A password that is too short to be looked for alone is still found after its user's name. */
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

/** `over` laid on `under`. A proxy variable of `over` also hides the other letter case, which might win over it. */
export function overlayEnv<T>(under: Record<string, T>, over: Record<string, T>): Record<string, T> {
  const isHidden = (name: string) =>
    /^(https?|no)_proxy$/i.test(name) && (name.toLowerCase() in over || name.toUpperCase() in over);
  return { ...Object.fromEntries(Object.entries(under).filter(([name]) => !isHidden(name))), ...over };
}

/** The proxy in use, without its credentials, or nothing if none is set. Throws if a variable cannot be used. */
export function describeProxy(env: NodeJS.ProcessEnv): string | undefined {
  return new ProxySettings(env).describe();
}
