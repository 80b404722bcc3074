import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';

/**
 * A port that refuses connections for as long as this process lives. One that is merely free may be given to another
 * test's server, so this one is held, as the local end of an idle connection.
 */
export async function closedPort(): Promise<number> {
  const server = createServer((socket) => socket.unref()).listen(0, '127.0.0.1');
  await once(server.unref(), 'listening');
  const { port } = server.address() as AddressInfo;
  const holder = connect({ port, host: '127.0.0.1', localAddress: '127.0.0.1' });
  await once(holder, 'connect');
  return holder.unref().localPort!;
}
