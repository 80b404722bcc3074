import { Injectable } from '@nestjs/common';
import type { FastifyReply } from 'fastify';

/** Long-polls and streams, which would otherwise keep the server from closing. */
@Injectable()
export class HeldRequests {
  readonly #open = new Set<AbortController>();
  #isReleased = false;

  /** Aborts when the client hangs up or the service stops. */
  signalFor(reply: FastifyReply): AbortSignal {
    if (this.#isReleased || reply.raw.destroyed) return AbortSignal.abort();
    const controller = new AbortController();
    this.#open.add(controller);
    reply.raw.once('close', () => {
      this.#open.delete(controller);
      controller.abort();
    });
    return controller.signal;
  }

  releaseAll(): void {
    this.#isReleased = true;
    for (const controller of this.#open) controller.abort();
  }
}
