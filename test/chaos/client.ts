import { setTimeout as sleep } from 'node:timers/promises';
import type { Service } from '../support/service-process.js';
import type { Member } from './cluster.js';

type Request = Parameters<Service['request']>;
type Response = Awaited<ReturnType<Service['request']>>;

/** A load balancer over the APIs, and a caller who does not give up until `stopping`. */
export class Client {
  #sent = 0;

  constructor(
    private readonly apis: readonly Member[],
    private readonly stopping: AbortSignal,
  ) {}

  /** Gives nothing if it is not known what became of the request. */
  async once(...request: Request): Promise<Response | undefined> {
    while (!this.apis.some(({ isUp }) => isUp)) await this.pause();
    const up = this.apis.filter(({ isUp }) => isUp);
    const response = await up[this.#sent++ % up.length]!.service.request(...request).catch(() => undefined);
    return response && response.status < 500 ? response : undefined;
  }

  /** Only for requests that are safe to repeat. */
  async insist(...request: Request): Promise<Response> {
    for (; ; await this.pause()) {
      const response = await this.once(...request);
      if (response) return response;
    }
  }

  async json(...request: Request): Promise<any> {
    const { status, text, json } = await this.insist(...request);
    if (status >= 300) throw new Error(`${request[0]} ${request[1]}: ${status} ${text}`);
    return json;
  }

  async pause(ms = 300): Promise<void> {
    await sleep(ms);
    this.stopping.throwIfAborted();
  }
}
