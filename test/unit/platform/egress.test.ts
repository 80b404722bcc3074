import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type IncomingMessage, type RequestListener, request } from 'node:http';
import { connect, isIP } from 'node:net';
import { Duplex, PassThrough } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { describe, expect, test } from '@jest/globals';
import { Network } from '../../../src/domain/environment.js';
import { Egress, EgressProxy, EgressRefused } from '../../../src/platform/net/egress.js';
import { useCleanup } from '../../support/hooks.js';
import { siteServer } from '../../support/site.js';
import { latch, until } from '../../support/until.js';

const defer = useCleanup();
const PUBLIC = '93.184.216.34';

const answering =
  (...addresses: string[]) =>
  async () =>
    addresses.map((address) => ({ address, family: isIP(address) }));

// `route` only decides: with a resolver of our own, nothing in this group is looked up or connected to.
describe('Egress', () => {
  async function verdict(network: Partial<Network>, url: string, addresses = [PUBLIC]) {
    try {
      const route = await new Egress(Network.parse(network), answering(...addresses)).route(new URL(url));
      return route.isFetchOnly ? 'fetch_only' : 'open';
    } catch (error) {
      if (error instanceof EgressRefused) return 'refused';
      throw error;
    }
  }

  test.each([
    ['a.test', 'https://a.test', 'open'],
    ['a.test', 'http://A.TEST./path', 'open'],
    ['A.test', 'http://a.test', 'open'],
    ['a.test', 'https://a.test:8443', 'refused'],
    ['a.test', 'https://www.a.test', 'refused'],
    ['a.test', 'https://a.test.b.test', 'refused'],
    ['a.test', 'https://a.test@b.test', 'refused'],
    ['a.test:8443', 'https://a.test:8443', 'open'],
    ['a.test:8443', 'https://a.test', 'refused'],
    ['a.test:443', 'https://a.test', 'open'],
    ['a.test:443', 'http://a.test', 'refused'],
    ['*.a.test', 'https://x.y.a.test', 'open'],
    ['*.a.test', 'https://a.test', 'refused'],
    ['*.a.test', 'https://nota.test', 'refused'],
    ['*', 'http://b.test:9000', 'open'],
    ['*:443', 'https://b.test', 'open'],
    ['*:443', 'http://b.test', 'refused'],
    ['*', 'http://127.0.0.1:8080', 'refused'],
    ['127.0.0.1:8080', 'http://127.0.0.1:8080', 'open'],
    ['127.0.0.1:8080', 'http://127.0.0.1:8081', 'refused'],
    ['[::1]:8080', 'http://[::1]:8080', 'open'],
  ])('with %s allowed, %s is %s', async (pattern, url, expected) => {
    expect(await verdict({ allow: [pattern] }, url)).toBe(expected);
  });

  test('an unlisted name is not even looked up, since a lookup carries data out', async () => {
    const egress = new Egress(Network.parse({}), () => Promise.reject(new Error('looked up')));
    await expect(egress.route(new URL('https://a.test'))).rejects.toThrow('a.test:443 is not in');
  });

  test.each([
    '127.1',
    '2130706433',
    '0x7f.0.0.1',
    '0177.0.0.1',
    '127.0.0.1.',
    '0',
    '10.0.0.1',
    '172.16.0.1',
    '192.168.0.1',
    '169.254.0.1',
    '100.64.0.1',
    '224.0.0.1',
    '255.255.255.255',
    '[::]',
    '[::1]',
    '[::ffff:127.0.0.1]',
    '[::127.0.0.1]',
    '[64:ff9b::a00:1]',
    '[2002:a00:1::]',
    '[fd00::1]',
    '[fe80::1]',
    '[fec0::1]',
  ])('the address %s is not public', async (host) => {
    expect(await verdict({ allow: ['*'] }, `http://${host}`)).toBe('refused');
  });

  test.each([PUBLIC, `[::ffff:${PUBLIC}]`, '[2606:2800::1]'])('the address %s is public', async (host) => {
    expect(await verdict({ allow: ['*'] }, `http://${host}`, ['127.0.0.1'])).toBe('open');
  });

  test.each([[['127.0.0.1']], [['::ffff:10.0.0.1']], [[PUBLIC, '10.0.0.1']]])(
    'a listed name that resolves to %j is refused',
    async (addresses) => {
      expect(await verdict({ allow: ['a.test'] }, 'https://a.test', addresses)).toBe('refused');
    },
  );

  test('localhost is open only where it is listed', async () => {
    const network = { allow: ['*', 'localhost:3000'] };
    expect(await verdict(network, 'http://localhost:3000', ['::1', '127.0.0.1'])).toBe('open');
    expect(await verdict(network, 'http://localhost:3001', ['::1', '127.0.0.1'])).toBe('refused');
  });

  test('a private range opens its own addresses, for hosts that are allowed', async () => {
    const network = { allow: ['a.test'], private: ['10.1.0.0/16', 'fd00::/8'] };
    expect(await verdict(network, 'https://a.test', ['10.1.2.3', '::ffff:10.1.2.3', 'fd00::1'])).toBe('open');
    expect(await verdict(network, 'https://a.test', ['10.2.0.1'])).toBe('refused');
    expect(await verdict(network, 'https://b.test', ['10.1.2.3'])).toBe('refused');
  });

  test('a host is fetch_only unless it is also allowed', async () => {
    expect(await verdict({ fetch_only: ['a.test'] }, 'https://a.test')).toBe('fetch_only');
    expect(await verdict({ fetch_only: ['a.test'], allow: ['*'] }, 'https://a.test')).toBe('open');
  });

  test('a wildcard does not lift fetch_only from a private address that it could not open', async () => {
    expect(await verdict({ fetch_only: ['10.0.0.1:4873'], allow: ['*'] }, 'http://10.0.0.1:4873')).toBe(
      'fetch_only',
    );
  });

  test('the web tools reach any public host, and get the addresses that were checked', async () => {
    const egress = Egress.toTheWeb(Network.parse({}), answering(PUBLIC));
    expect((await egress.route(new URL('https://a.test:8443'))).addresses).toEqual([
      { address: PUBLIC, family: 4 },
    ]);
    await expect(egress.route(new URL('http://10.0.0.1'))).rejects.toThrow('loopback or private');
  });
});

const serve = siteServer(defer);

const echo: RequestListener = (incoming, response) => void incoming.pipe(response);

async function startProxy(network: Partial<Network>, resolve = answering('127.0.0.1')) {
  const refusals: string[] = [];
  const proxy = new EgressProxy(new Egress(Network.parse(network), resolve), (reason) =>
    refusals.push(reason),
  );
  const address = { host: '127.0.0.1', port: Number(new URL(await proxy.listen()).port), agent: false };
  defer(() => proxy.close());
  const begin = (method: string, path: string, headers = {}) =>
    request({ ...address, method, path, headers });
  return {
    proxy,
    refusals,
    begin,
    async send(method: string, url: string, body?: Buffer, headers = {}) {
      const [answer] = (await once(begin(method, url, headers).end(body), 'response')) as [IncomingMessage];
      return { status: answer.statusCode, headers: answer.headers, body: await buffer(answer) };
    },
    async tunnel(host: string) {
      const [answer, socket] = (await once(begin('CONNECT', host).end(), 'connect')) as [
        IncomingMessage,
        Duplex,
      ];
      defer(() => socket.destroy());
      return { status: answer.statusCode, socket };
    },
    /** Returns all that the proxy says before it hangs up. */
    raw(bytes: string) {
      const socket = connect(address.port, address.host);
      socket.write(bytes);
      return text(socket);
    },
  };
}

describe('EgressProxy', () => {
  const GET = 'GET /inside HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n';

  test('plain HTTP is passed on to the host that was checked, without the proxy’s headers', async () => {
    const site = await serve(({ headers }, response) =>
      response.writeHead(201, { 'set-cookie': ['a=1', 'b=2'] }).end(JSON.stringify(headers)),
    );
    const { send } = await startProxy({ allow: [site.host] });
    const answer = await send('GET', `${site.url}/a?b`, undefined, {
      host: 'other.test',
      'proxy-authorization': 'x',
      'x-own': 'y',
    });
    expect(answer).toMatchObject({ status: 201, headers: { 'set-cookie': ['a=1', 'b=2'] } });
    expect(JSON.parse(answer.body.toString())).toEqual({
      host: site.host,
      'x-own': 'y',
      connection: 'close',
    });
    expect(site.requests).toEqual(['GET /a?b']);
  });

  test('an unlisted server is refused with the reason, and never connected to', async () => {
    const [listed, unlisted] = [await serve(echo), await serve(echo)];
    const { send, tunnel, refusals } = await startProxy({ allow: [listed.host] });
    const answer = await send('GET', unlisted.url);
    expect([answer.status, (await tunnel(unlisted.host)).status]).toEqual([403, 403]);
    expect(answer.body.toString()).toContain(`${unlisted.host} is not in`);
    expect(refusals).toHaveLength(2);
    expect(unlisted.connections).toBe(0);
  });

  test('a name is connected to at the address that was checked', async () => {
    const site = await serve(echo);
    const named = site.host.replace('127.0.0.1', 'pinned.invalid');
    const { send, tunnel } = await startProxy({ allow: [named], private: ['127.0.0.1/32'] });
    expect([(await send('GET', `http://${named}`)).status, (await tunnel(named)).status]).toEqual([200, 200]);
  });

  test('CONNECT carries bytes both ways, also those sent before its answer', async () => {
    const site = await serve((_incoming, response) => response.end('hello'));
    const { tunnel, raw } = await startProxy({ allow: [site.host] });
    const { socket } = await tunnel(site.host);
    socket.write(GET);
    expect(await text(socket)).toMatch(/hello$/);
    expect(await raw(`CONNECT ${site.host} HTTP/1.1\r\n\r\n${GET}`)).toMatch(/hello$/);
  });

  test('a fetch_only host takes GET, HEAD and a git fetch, and nothing else', async () => {
    const site = await serve(echo);
    const { send } = await startProxy({ fetch_only: [site.host] });
    const allowed = ['GET /a', 'HEAD /a', 'POST /r.git/git-upload-pack'];
    for (const line of [
      ...allowed,
      'PUT /a',
      'DELETE /a',
      'POST /r.git/git-receive-pack',
      'POST /a?/git-upload-pack',
    ]) {
      const [method, path] = line.split(' ');
      expect((await send(method!, site.url + path)).status).toBe(allowed.includes(line) ? 200 : 403);
    }
    expect(site.requests).toEqual(allowed);
  });

  test('a tunnel to a fetch_only host carries TLS, and not plain HTTP', async () => {
    const site = await serve(echo);
    const { tunnel, refusals } = await startProxy({ fetch_only: [site.host] });
    const plain = (await tunnel(site.host)).socket;
    plain.write(GET);
    expect(await text(plain)).toBe('');
    expect(refusals).toEqual([expect.stringContaining('only TLS')]);
    expect(site.requests).toEqual([]);

    const tls = (await tunnel(site.host)).socket;
    tls.write(Buffer.from([0x16, 3, 1]));
    expect(await text(tls)).toContain('400 Bad Request');
  });

  test('a large body arrives whole in both directions', async () => {
    const site = await serve(echo);
    const { send } = await startProxy({ allow: [site.host] });
    const body = randomBytes(32 * 2 ** 20);
    const hash = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');
    expect(hash((await send('POST', site.url, body)).body)).toBe(hash(body));
  });

  test('a client that hangs up ends the connection to the server, and the proxy goes on', async () => {
    let closed = 0;
    const site = await serve(({ url, socket }, response) =>
      url === '/next' ? response.end() : socket.once('close', () => closed++),
    );
    const { begin, send, tunnel } = await startProxy({ allow: [site.host] });
    const plain = begin('GET', site.url)
      .on('error', () => undefined)
      .end();
    const { socket } = await tunnel(site.host);
    socket.write(GET);
    await until('both requests', () => site.requests.length === 2);
    plain.destroy();
    socket.destroy();
    await until('both connections to close', () => closed === 2);
    expect((await send('GET', `${site.url}/next`)).status).toBe(200);
  });

  test('a client that hangs up during the lookup leaves no connection behind', async () => {
    const site = await serve(echo);
    const named = site.host.replace('127.0.0.1', 'slow.invalid');
    const [asked, answered] = [latch(), latch()];
    const { proxy, send } = await startProxy({ allow: [named], private: ['127.0.0.1/32'] }, async () => {
      asked.open();
      await answered.opened;
      return answering('127.0.0.1')();
    });
    const readable = new PassThrough();
    const client = Duplex.from({ readable, writable: new PassThrough() });
    proxy.accept(client);
    readable.write(`GET http://${named}/ HTTP/1.1\r\nhost: x\r\n\r\n`);
    await asked.opened;
    await new Promise((resolve) => client.once('close', resolve).destroy());
    answered.open();
    await send('GET', `http://${named}/`);
    expect(site.connections).toBe(1);
  });

  test('a server that hangs up is a 502, and midway it cuts the client off too', async () => {
    const site = await serve(({ url, socket }, response) =>
      url === '/midway' ? response.write('part', () => socket.destroy()) : socket.destroy(),
    );
    const { send, refusals } = await startProxy({ allow: [site.host] });
    expect((await send('GET', site.url)).status).toBe(502);
    await expect(send('GET', `${site.url}/midway`)).rejects.toThrow();
    expect(refusals).toEqual([]);
  });
});
