import { once } from 'node:events';
import { type IncomingMessage, get, request as httpRequest } from 'node:http';
import { isIP } from 'node:net';
import type { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { fetch, request } from 'undici';
import { Network } from '../../../src/domain/environment.js';
import { download } from '../../../src/features/web/download.js';
import { createProvider } from '../../../src/platform/models/providers.js';
import { ProviderSettings } from '../../../src/platform/models/settings.js';
import {
  createDispatcher,
  describeNetworkError,
  markNeverSent,
  proxyAgents,
  wasNeverSent,
} from '../../../src/platform/net/dispatcher.js';
import { Egress, EgressProxy, EgressRefused } from '../../../src/platform/net/egress.js';
import { ProxySettings, describeProxy, overlayEnv } from '../../../src/platform/net/proxy-settings.js';
import { Secrets } from '../../../src/platform/secrets/secrets.js';
import { closedPort } from '../../support/closed-port.js';
import { ForwardProxy } from '../../support/forward-proxy.js';
import { useCleanup } from '../../support/hooks.js';
import { callTo } from '../../support/model-calls.js';
import { siteServer } from '../../support/site.js';

const PASSWORD = 'tea-for-two-4471';
const API = new URL('https://api.example.test');

const defer = useCleanup();
const startSite = siteServer(defer);

function setEnv(variables: Record<string, string>): void {
  Object.assign(process.env, variables);
  defer(() => Object.keys(variables).forEach((name) => delete process.env[name]));
}

/** A proxy that wants a password and is named in the environment, and a site that it knows as api.example.test. */
async function behindProxy(password = PASSWORD) {
  const proxy = await new ForwardProxy({ credentials: `ada:${PASSWORD}` }).start(defer);
  const site = await startSite((incoming, response) => {
    response.setHeader('content-type', 'text/plain');
    void text(incoming).then((body) => response.end(JSON.stringify({ ...incoming.headers, body })));
  });
  proxy.map(API.hostname, site.url);
  const address = `http://ada:${password}@${proxy.host}`;
  setEnv({ http_proxy: address, https_proxy: address, no_proxy: '', NO_PROXY: '' });
  return { proxy, site };
}

function newDispatcher() {
  const dispatcher = createDispatcher({ keepAlive: false });
  defer(() => dispatcher.destroy());
  return dispatcher;
}

const failureOf = (url: URL | string) =>
  request(url, { method: 'POST', body: 'pay', dispatcher: newDispatcher() }).then(
    () => Promise.reject(new Error('It was answered.')),
    (error: unknown) => error,
  );

// These only decide. Nothing in this group is looked up or connected to.
describe('the variables', () => {
  const proxyOf = (env: NodeJS.ProcessEnv, url = API) => new ProxySettings(env).proxyFor(url);

  test.each([
    ['http://proxy.test:3128', 'http://proxy.test:3128'],
    ['proxy.test:3128', 'http://proxy.test:3128'],
    [' HTTP://Proxy.Test:3128/ \r', 'http://proxy.test:3128'],
    ['"http://proxy.test:3128"', 'http://proxy.test:3128'],
    ['https://proxy.test', 'https://proxy.test:443'],
    ['[fd00::1]:3128', 'http://[fd00::1]:3128'],
  ])('%j names the proxy %s', (written, address) => {
    expect(proxyOf({ HTTPS_PROXY: written })?.address).toBe(address);
  });

  test.each([
    ['http://ada:p%40ss@proxy.test:3128', 'ada', 'p@ss'],
    ['ada:p@s:s#/?@proxy.test:3128', 'ada', 'p@s:s#/?'],
    ['http://CORP\\ada:100%@proxy.test:3128', 'CORP\\ada', '100%'],
    ['http://ada@example.test:pass@proxy.test:3128', 'ada@example.test', 'pass'],
    ['http://token@proxy.test:3128', 'token', ''],
  ])('%s holds credentials', (written, username, password) => {
    const proxy = proxyOf({ HTTPS_PROXY: written });
    expect(proxy?.credentials).toEqual({ username, password });
    expect(proxy?.address).toBe('http://proxy.test:3128');
  });

  test('lower case wins, unless it is empty', () => {
    expect(proxyOf({ https_proxy: 'a.test:1', HTTPS_PROXY: 'b.test:1' })?.variable).toBe('https_proxy');
    expect(proxyOf({ https_proxy: '', HTTPS_PROXY: 'b.test:1' })?.variable).toBe('HTTPS_PROXY');
  });

  test('each variable serves only its own scheme', () => {
    expect(proxyOf({ HTTP_PROXY: 'proxy.test:1' })).toBeUndefined();
    expect(proxyOf({ HTTPS_PROXY: 'proxy.test:1' }, new URL('http://a.test'))).toBeUndefined();
  });

  test('a variable of the shell hides the one in .env, whatever their letter case', () => {
    const file = { https_proxy: 'file.test:1', no_proxy: 'a.test' };
    expect(overlayEnv(file, { HTTPS_PROXY: '' })).toEqual({ HTTPS_PROXY: '', no_proxy: 'a.test' });
  });

  test.each([
    ['*', 'https://a.test', 'direct'],
    ['b.test, *', 'https://a.test', 'direct'],
    ['a.test', 'https://x.y.a.test', 'direct'],
    ['a.test', 'https://nota.test', 'proxy'],
    ['.a.test', 'https://a.test', 'direct'],
    ['*.A.Test', 'https://x.a.test.', 'direct'],
    [' b.test ,, c.test;d.test a.test ', 'https://a.test', 'direct'],
    ['a.test:8443', 'https://a.test:8443', 'direct'],
    ['a.test:8443', 'https://a.test', 'proxy'],
    ['a.test:443', 'https://a.test', 'direct'],
    ['a.test:80', 'https://a.test', 'proxy'],
    ['https://a.test/', 'https://a.test', 'direct'],
    ['bücher.test', 'https://bücher.test', 'direct'],
    ['10.0.0.0/8', 'https://10.1.2.3', 'direct'],
    ['10.0.0.0/8', 'https://172.16.2.3', 'proxy'],
    ['10.0.0.0/8', 'https://[fd00::1]', 'proxy'],
    ['192.168.*', 'https://192.168.4.5', 'direct'],
    ['192.168.*.*', 'https://192.0.2.5', 'proxy'],
    ['10.1.2.3', 'https://10.1.2.3:8443', 'direct'],
    ['fd00::/8', 'https://[fd00::1]', 'direct'],
    ['fd00:0::1', 'https://[fd00::1]', 'direct'],
    ['[fd00::1]:8443', 'https://[fd00::1]:8443', 'direct'],
    ['<local>', 'https://minio:9000', 'direct'],
    ['<local>', 'https://a.test', 'proxy'],
    ['., /, 10.0.0.0/99, [', 'https://a.test', 'proxy'],
  ])('with NO_PROXY=%j, the way to %s is %s', (NO_PROXY, url, way) => {
    expect(proxyOf({ HTTPS_PROXY: 'proxy.test:1', NO_PROXY }, new URL(url)) ? 'proxy' : 'direct').toBe(way);
  });

  test('no_proxy and NO_PROXY both count', () => {
    expect(proxyOf({ HTTPS_PROXY: 'proxy.test:1', no_proxy: 'a.test', NO_PROXY: API.host })).toBeUndefined();
  });

  test.each([
    'localhost',
    'app.localhost',
    'LOCALHOST.',
    '127.8.0.1',
    '0.0.0.0',
    '[::1]',
    '[::ffff:127.0.0.1]',
  ])('%s is never sent to the proxy', (host) => {
    expect(proxyOf({ HTTPS_PROXY: 'proxy.test:1' }, new URL(`https://${host}`))).toBeUndefined();
  });

  test.each([
    [`socks5://ada:${PASSWORD}@proxy.test:1080`, /^HTTPS_PROXY: .*SOCKS is not supported/],
    [`http://ada:${PASSWORD}`, /^HTTPS_PROXY: .*a # needs quotes/],
  ])('%s is refused without being quoted', (HTTPS_PROXY, message) => {
    expect(() => describeProxy({ HTTPS_PROXY })).toThrow(message);
    expect(() => describeProxy({ HTTPS_PROXY })).not.toThrow(PASSWORD);
  });

  test('the description has no credentials', () => {
    expect(describeProxy({ HTTPS_PROXY: `ada:${PASSWORD}@proxy.test:3128`, no_proxy: '.corp.test' })).toBe(
      'https goes through http://proxy.test:3128 with credentials, http goes direct; not for loopback or .corp.test',
    );
  });

  test('another program gets them in the form that it can read', () => {
    const settings = new ProxySettings({ HTTPS_PROXY: 'ada:p@ss@proxy.test', NO_PROXY: 'a.test; b.test' });
    const [address, exempt] = ['http://ada:p%40ss@proxy.test:80', 'localhost,127.0.0.1,::1,a.test,b.test'];
    expect(settings.variables({ withCredentials: true })).toEqual({
      https_proxy: address,
      HTTPS_PROXY: address,
      no_proxy: exempt,
      NO_PROXY: exempt,
    });
  });

  test.each([PASSWORD, 'p@ss'])(
    'the password %s is redacted from a header and from an address',
    (password) => {
      const env = { HTTPS_PROXY: `ada:${password}@proxy.test:3128` };
      const { redact } = new Secrets(new Map(), env);
      expect(redact(`Basic ${btoa(`ada:${password}`)}`)).toMatch(/^Basic \[redacted\]=*$/);
      expect(redact(proxyOf(env)!.addressWithCredentials())).not.toContain(encodeURIComponent(password));
    },
  );
});

describe('a request', () => {
  test('in plain HTTP is handed to the proxy whole, with no tunnel', async () => {
    const { proxy } = await behindProxy();
    const response = await fetch('http://api.example.test/pay?n=1', {
      method: 'POST',
      headers: { 'x-order': '7' },
      body: 'now',
      dispatcher: newDispatcher(),
    });
    expect(await response.json()).toMatchObject({ host: API.host, 'x-order': '7', body: 'now' });
    expect(proxy.requests).toEqual(['POST http://api.example.test/pay?n=1']);
  });

  test('to loopback goes direct, without the proxy’s credentials', async () => {
    const { proxy, site } = await behindProxy();
    const response = await fetch(site.url, { dispatcher: newDispatcher() });
    expect(await response.json()).not.toHaveProperty('proxy-authorization');
    expect(proxy.requests).toEqual([]);
  });

  test('by a library that uses node:http takes a tunnel', async () => {
    const { proxy } = await behindProxy();
    const sent = get('http://api.example.test:9000/', { agent: proxyAgents({})?.httpAgent });
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    expect(JSON.parse(await text(response))).toMatchObject({ host: 'api.example.test:9000' });
    expect(proxy.requests).toEqual(['CONNECT api.example.test:9000']);
  });

  test.each<[string, (client: Duplex) => void, RegExp]>([
    ['refuses the tunnel', (client) => client.end('HTTP/1.1 403 No\r\n\r\n'), /HTTP 403 Forbidden.*NO_PROXY/],
    ['cannot reach the server', (client) => client.end('HTTP/1.1 504 No\r\n\r\n'), /HTTP 504/],
    ['hangs up', (client) => client.end(), /^The proxy .* did not answer/],
    ['speaks another protocol', (client) => client.end('SSH-2.0\r\n'), /^The proxy .* did not answer/],
    ['ends the tunnel before TLS is up', (client) => client.end('HTTP/1.1 200 OK\r\n\r\n'), /TLS|ECONNRESET/],
  ])('was never sent if the proxy %s', async (_what, onConnect, message) => {
    const { proxy } = await behindProxy();
    proxy.onConnect = onConnect;
    const error = await failureOf(API);
    expect(wasNeverSent(error)).toBe(true);
    expect(describeNetworkError(error)).toMatch(message);
    expect(proxy.requests).toEqual(['CONNECT api.example.test:443']);
  });

  test.each(['https', 'http'])('in %s was never sent if the proxy is down', async (scheme) => {
    setEnv({ [`${scheme}_proxy`]: `127.0.0.1:${await closedPort()}` });
    const error = await failureOf(`${scheme}://${API.host}`);
    expect(wasNeverSent(error)).toBe(true);
    expect(describeNetworkError(error)).toMatch(/^The proxy .* did not answer: connect ECONNREFUSED/);
  });

  test.each(['https', 'http'])(
    'in %s was never sent if the password is wrong, and does not show it',
    async (scheme) => {
      await behindProxy('a-wrong-password');
      const error = await failureOf(`${scheme}://${API.host}`);
      expect(wasNeverSent(error)).toBe(true);
      expect(describeNetworkError(error)).toMatch(`Check the user and password in ${scheme}_proxy.`);
      expect(inspect(error, { depth: null })).not.toMatch(new RegExp(`a-wrong|${btoa('ada:a-wrong-')}`));
    },
  );

  test('may have been sent if the connection breaks after the proxy took it', async () => {
    const { proxy } = await behindProxy();
    const site = await startSite((_incoming, response) => response.destroy());
    proxy.map(API.hostname, site.url);
    expect(wasNeverSent(await failureOf(`http://${API.host}`))).toBe(false);
    expect(site.requests).toEqual(['POST /']);
  });

  test('that could not connect in time keeps its cause', () => {
    const error = markNeverSent(new Error('connect ETIMEDOUT'));
    expect(wasNeverSent(error)).toBe(true);
    expect(describeNetworkError(error)).toBe('connect ETIMEDOUT');
  });

  test.each(['openai', 'openai-responses', 'anthropic', 'bedrock'])(
    'to a model of %s costs nothing if the proxy’s tunnel times out',
    async (type) => {
      const { proxy } = await behindProxy();
      proxy.onConnect = (client) => client.end('HTTP/1.1 504 Gateway Timeout\r\n\r\n');
      const provider = createProvider(ProviderSettings.parse({ type, base_url: `${API.origin}/v1` }), 'key');
      expect(await provider.complete(callTo('m'))).toMatchObject({
        partial: null,
        failure: {
          isTransient: true,
          message: expect.stringMatching(/^Cannot reach .*The proxy .*HTTP 504/),
        },
      });
    },
  );
});

describe('the address guard behind a proxy', () => {
  // An address for documentation, which only the test's proxy is ever told of.
  const CHECKED = '192.0.2.7';
  const PAGE = new URL('http://api.example.test/page');

  /** With no addresses, this machine cannot look the name up. */
  function guard(addresses: string[], ranges = ['192.0.2.0/24']) {
    return Egress.toTheWeb(Network.parse({ private: ranges }), async (host) => {
      if (addresses.length === 0) throw new Error(`getaddrinfo ENOTFOUND ${host}`);
      return addresses.map((address) => ({ address, family: isIP(address) }));
    });
  }
  const fetchPage = async (egress: Egress, url = PAGE) =>
    JSON.parse((await download(url, egress, new AbortController())).body.toString());

  test('asks for the address that it checked, so the proxy’s own lookup cannot lead elsewhere', async () => {
    const { proxy, site } = await behindProxy();
    const intranet = await startSite((_incoming, response) => response.end());
    proxy.map(API.hostname, intranet.url);
    proxy.map(CHECKED, site.url);
    expect(await fetchPage(guard([CHECKED]))).toMatchObject({ host: API.host });
    expect(proxy.requests).toEqual([`CONNECT ${CHECKED}:80`]);
    expect(intranet.connections).toBe(0);
  });

  test('tries the next address if the proxy cannot reach the first', async () => {
    const { proxy, site } = await behindProxy();
    proxy.map('192.0.2.8', site.url);
    proxy.onConnect = (client) => {
      proxy.onConnect = undefined;
      client.end('HTTP/1.1 503 No\r\n\r\n');
    };
    await fetchPage(guard([CHECKED, '192.0.2.8']));
    expect(proxy.requests).toEqual([`CONNECT ${CHECKED}:80`, 'CONNECT 192.0.2.8:80']);
  });

  test('does not fall back on the name if the proxy refuses the address', async () => {
    const { proxy } = await behindProxy();
    await expect(fetchPage(guard([CHECKED]))).rejects.toThrow(/HTTP 403.*PERDURE_PROXY_RESOLVES/);
    expect(proxy.requests).toEqual([`CONNECT ${CHECKED}:80`]);
  });

  test('refuses a name that only the proxy can look up, and says how to allow it', async () => {
    const { proxy } = await behindProxy();
    await expect(fetchPage(guard([]))).rejects.toThrow(/cannot be checked.*PERDURE_PROXY_RESOLVES/);
    expect(proxy.requests).toEqual([]);
  });

  test('leaves a name in PERDURE_PROXY_RESOLVES to the proxy', async () => {
    const { proxy } = await behindProxy();
    setEnv({ PERDURE_PROXY_RESOLVES: '.example.test' });
    await fetchPage(guard([]));
    expect(proxy.requests).toEqual([`GET ${PAGE.href}`]);
  });

  test.each([
    ['a name that it sees to be private', 'http://a.test', ['10.0.0.1'], EgressRefused],
    ['a private address', 'http://10.0.0.1', [], EgressRefused],
    ['a name with no dot', 'http://wiki', [], 'ENOTFOUND'],
    ['a name for private use', 'http://wiki.corp.internal', [], 'ENOTFOUND'],
  ])('refuses %s even under PERDURE_PROXY_RESOLVES=*', async (_what, url, addresses, error) => {
    setEnv({ http_proxy: 'proxy.test:1', PERDURE_PROXY_RESOLVES: '*' });
    await expect(guard(addresses).route(new URL(url))).rejects.toThrow(error);
  });

  test('goes direct to an allowed name that is loopback, which at the proxy would be the proxy’s own', async () => {
    const { proxy, site } = await behindProxy();
    await fetchPage(guard(['127.0.0.1'], ['127.0.0.0/8']), new URL(site.url.replace('127.0.0.1', 'a.test')));
    expect(site.requests).toEqual(['GET /']);
    expect(proxy.requests).toEqual([]);
  });

  describe('for the sandbox, the browser and git', () => {
    async function startEgressProxy(egress: Egress) {
      const refusals: string[] = [];
      const egressProxy = new EgressProxy(egress, (reason) => refusals.push(reason));
      defer(() => egressProxy.close());
      const url = await egressProxy.listen();
      const send = (method: string, path: string, body?: string) =>
        httpRequest(url, { method, path }).end(body);
      return { refusals, send };
    }

    test('chains a tunnel to the address that was checked', async () => {
      const { proxy, site } = await behindProxy();
      proxy.map(CHECKED, site.url);
      const { send } = await startEgressProxy(guard([CHECKED]));
      const [, tunnel] = (await once(send('CONNECT', 'api.example.test:443'), 'connect')) as [
        unknown,
        Duplex,
      ];
      tunnel.write('GET /inside HTTP/1.0\r\n\r\n');
      expect(await text(tunnel)).toMatch(/^HTTP\/1.1 200/);
      expect(proxy.requests).toEqual([`CONNECT ${CHECKED}:443`]);
    });

    test('passes a plain request on, with its body', async () => {
      const { proxy, site } = await behindProxy();
      proxy.map(CHECKED, site.url);
      const { send } = await startEgressProxy(guard([CHECKED]));
      const [answer] = await once(send('POST', PAGE.href, 'a form'), 'response');
      expect(JSON.parse(await text(answer))).toMatchObject({ host: API.host, body: 'a form' });
    });

    test('reports why the proxy refused, which clients do not show', async () => {
      await behindProxy('a-wrong-password');
      const { send, refusals } = await startEgressProxy(guard([CHECKED]));
      const [answer, tunnel] = await once(send('CONNECT', 'api.example.test:443'), 'connect');
      tunnel.destroy();
      expect(answer.statusCode).toBe(502);
      expect(refusals).toEqual([expect.stringContaining('Check the user and password')]);
    });

    test('refuses TRACE, which the proxy would answer with our credentials', async () => {
      const { proxy } = await behindProxy();
      setEnv({ PERDURE_PROXY_RESOLVES: '*' });
      const { send } = await startEgressProxy(guard([]));
      const [answer] = await once(send('TRACE', PAGE.href), 'response');
      expect(await text(answer)).toMatch(/^TRACE is refused/);
      expect(proxy.requests).toEqual([]);
    });

    test('keeps from code an error page that quotes our credentials', async () => {
      await behindProxy();
      setEnv({ PERDURE_PROXY_RESOLVES: '*' });
      const { send } = await startEgressProxy(guard([]));
      const [answer] = await once(send('GET', 'http://unknown.example.test/'), 'response');
      expect(answer.statusCode).toBe(403);
      expect(await text(answer)).not.toContain(btoa(`ada:${PASSWORD}`));
    });
  });
});
