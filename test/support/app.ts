import { once } from 'node:events';
import { type RequestListener, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createApp } from '../../src/sdk/index.js';
import type { Defer } from './scratch.js';

export const APP_SECRET = `whsec_${Buffer.alloc(32, 3).toString('base64')}`;

/** A user's application, which a test can deploy anew and take down at one address. */
export class DeployedApp {
  url = '';
  /** How many requests have come, whether or not the app was up. */
  requests = 0;
  #listener: RequestListener | undefined;

  static async start(defer: Defer, parts: object): Promise<DeployedApp> {
    const app = new DeployedApp().deploy(parts);
    const server = createServer((request, response) => {
      app.requests += 1;
      // So answers a load balancer that has no instance to send to.
      if (app.#listener) app.#listener(request, response);
      else response.writeHead(503).end('No instance is up.');
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(() => server.close().closeAllConnections());
    app.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    return app;
  }

  deploy(parts: object): this {
    this.#listener = createApp({ secret: APP_SECRET, ...parts }).listener;
    return this;
  }

  takeDown(): void {
    this.#listener = undefined;
  }
}
