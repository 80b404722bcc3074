import { once } from 'node:events';
import { type RequestListener, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

/** Returns a function that starts a loopback server, which counts what reaches it. */
export function siteServer(defer: (cleanup: () => unknown) => void) {
  return async (handle: RequestListener) => {
    const server = createServer(handle).listen(0, '127.0.0.1');
    await once(server, 'listening');
    defer(() => server.close().closeAllConnections());
    const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
    const site = { server, host, url: `http://${host}`, connections: 0, requests: [] as string[] };
    server.on('connection', () => site.connections++);
    server.on('request', ({ method, url }) => site.requests.push(`${method} ${url}`));
    return site;
  };
}
