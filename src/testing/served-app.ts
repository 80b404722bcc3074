import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { newSigningSecret } from '../features/webhooks/signature.js';
import type { App } from '../sdk/app/app.js';
import { handlersFor } from '../sdk/app/handlers.js';

export interface ServedApp {
  url: string;
  secret: string;
  stop(): void;
}

/** Serves an app from the test's own process, so its tools see the test's mocks. It gets a secret of its own. */
export async function serveApp({ answer }: Pick<App, 'answer'>): Promise<ServedApp> {
  const secret = newSigningSecret();
  const server = createServer(handlersFor(answer, secret).listener);
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  return { url, secret, stop: () => server.close().closeAllConnections() };
}
