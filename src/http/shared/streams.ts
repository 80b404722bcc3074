// Replies that stay open: long polls and event streams.
import { once } from 'node:events';
import { Injectable } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import type { RunEvent } from '../../domain/event.js';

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

/** Proxies drop a connection that is silent for long, and an approval can take days. */
const KEEP_ALIVE_MS = 15_000;

export function streamEvents(
  reply: FastifyReply,
  batches: AsyncIterable<RunEvent[]>,
  signal: AbortSignal,
): Promise<void> {
  async function* frames() {
    for await (const events of batches)
      yield events
        .map((event) => `id: ${event.id}\nevent: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`)
        .join('');
  }
  return streamFrames(reply, frames(), signal);
}

/** A slow client slows only its own reading of the store: nothing is buffered for it. */
export async function streamFrames(
  reply: FastifyReply,
  frames: AsyncIterable<string>,
  signal: AbortSignal,
): Promise<void> {
  const response = reply.hijack().raw;
  // Fastify no longer sends the headers that hooks have set, such as those of CORS.
  for (const [name, value] of Object.entries(reply.getHeaders()))
    if (value !== undefined) response.setHeader(name, value);
  response.writeHead(200, {
    'content-type': 'text/event-stream',
    'cache-control': 'no-store',
    'x-accel-buffering': 'no',
  });
  response.flushHeaders();
  const keepAlive = setInterval(() => response.write(': waiting\n\n'), KEEP_ALIVE_MS);
  try {
    for await (const frame of frames) if (!response.write(frame)) await once(response, 'drain', { signal });
    response.end();
  } catch (error) {
    if (!signal.aborted) reply.log.error({ err: error }, 'an event stream failed');
    response.destroy();
  } finally {
    clearInterval(keepAlive);
  }
}
