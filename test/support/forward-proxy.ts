// A company's proxy. It alone knows the names that tests give it, and it leads only to their loopback servers.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type IncomingMessage, createServer, request } from 'node:http';
import { type AddressInfo, type Socket, connect } from 'node:net';
import { type Duplex, pipeline } from 'node:stream';
import { createServer as createTlsServer } from 'node:tls';
import type { Defer } from './scratch.js';
import type { Identity } from './tls-proxy.js';

export class ForwardProxy {
  /** `127.0.0.1:PORT`. */
  host = '';
  /** Such as `CONNECT api.example.test:443` or `GET http://api.example.test/`. */
  requests: string[] = [];
  /** Takes the place of its answer to a CONNECT. */
  onConnect?: (client: Duplex) => void;
  readonly #ports = new Map<string, number>();

  /** With `identity` it ends the TLS of each tunnel to port 443, so that the servers behind it can be plain. */
  constructor(private readonly options: { credentials?: string; identity?: Identity } = {}) {}

  /** Leads `host`, on any port, to the loopback server at `url`. */
  map(host: string, url: string): void {
    this.#ports.set(host, Number(new URL(url).port));
  }

  async start(defer: Defer): Promise<this> {
    const server = createServer((incoming, response) => {
      const { status, port } = this.#admit(incoming, new URL(incoming.url!));
      // As some real ones do, it quotes the request in its error pages.
      if (!port) return void response.writeHead(status).end(JSON.stringify(incoming.headers));
      const { 'proxy-authorization': _ours, ...headers } = incoming.headers;
      const path = incoming.url!.replace(/^http:\/\/[^/]+/, '');
      const outgoing = request({
        host: '127.0.0.1',
        port,
        path,
        method: incoming.method,
        headers,
        agent: false,
      });
      outgoing.on('response', (answer) =>
        answer.pipe(response.writeHead(answer.statusCode!, answer.headers)),
      );
      incoming.pipe(outgoing.on('error', () => response.destroy()));
    });
    server.on('connect', (incoming, client) => this.#tunnel(incoming, client));
    server.on('connection', (socket: Socket) => {
      socket.on('error', () => undefined);
      defer(() => socket.destroy());
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(() => server.close());
    this.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
    return this;
  }

  #admit({ method, url, headers }: IncomingMessage, target: URL): { status: number; port?: number } {
    this.requests.push(`${method} ${url}`);
    const { credentials } = this.options;
    if (
      credentials &&
      headers['proxy-authorization'] !== `Basic ${Buffer.from(credentials).toString('base64')}`
    )
      return { status: 407 };
    const port = this.#ports.get(target.hostname);
    return { status: port ? 200 : 403, port };
  }

  #tunnel(incoming: IncomingMessage, client: Duplex): void {
    const { status, port } = this.#admit(incoming, new URL(`http://${incoming.url}`));
    if (this.onConnect) return this.onConnect(client);
    if (!port) return void client.end(`HTTP/1.1 ${status} No\r\n\r\n${JSON.stringify(incoming.headers)}`);
    client.write('HTTP/1.1 200 Connected\r\n\r\n');
    const join = (near: Duplex) => pipeline(near, connect(port, '127.0.0.1'), near, () => undefined);
    const { identity } = this.options;
    if (!identity || !incoming.url!.endsWith(':443')) return void join(client);
    const [cert, key] = [readFileSync(identity.cert), readFileSync(identity.key)];
    createTlsServer({ cert, key, ALPNProtocols: ['http/1.1', 'h2'] }, join).emit('connection', client);
  }
}
