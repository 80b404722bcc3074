// One stream tells a client that what it shows may be out of date, whatever has changed and whoever changed it.
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Res } from '@nestjs/common';
import { ApiProduces } from '@nestjs/swagger';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { EVERYTHING } from '../../domain/changes.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type Wakeups, newsOf } from '../../platform/store/wakeups.js';
import { Needs, Who, isChanging } from '../shared/auth.js';
import { Operation } from '../shared/dto.js';
import { HeldRequests, streamFrames } from '../shared/streams.js';

/** A client then connects again, so its key is checked again, and it reads anything that a crash left unannounced. */
const STREAM_MS = 60_000;
const GAP_MS = 200;

@Controller('v1/changes')
export class ChangesController {
  constructor(
    private readonly store: Store,
    private readonly held: HeldRequests,
  ) {}

  @Get()
  @Needs('read')
  @Operation('For a minute, stream the kinds of thing that may have changed', String)
  @ApiProduces('text/event-stream')
  async follow(@Who() { tenant }: Caller, @Res() reply: FastifyReply) {
    const ending = new AbortController();
    const timer = setTimeout(() => ending.abort(), STREAM_MS);
    const signal = AbortSignal.any([this.held.signalFor(reply), ending.signal]);
    await streamFrames(reply, framesOf(this.store.wakeups, tenant, signal), signal);
    clearTimeout(timer);
  }
}

async function* framesOf(wakeups: Wakeups, tenant: string, signal: AbortSignal): AsyncGenerator<string> {
  const subjects = new Set([EVERYTHING]);
  const stop = wakeups.listen(newsOf(tenant), (subject = EVERYTHING) => subjects.add(subject));
  try {
    for await (const _ of wakeups.watch(newsOf(tenant), signal)) {
      const frame = `event: changed\ndata: ${JSON.stringify({ subjects: [...subjects] })}\n\n`;
      subjects.clear();
      yield frame;
      await sleep(GAP_MS);
    }
  } finally {
    stop();
  }
}

/** Every request that changes something is announced here, so no route has to remember to. */
export function announceRequests(fastify: FastifyInstance, store: Store): void {
  fastify.addHook('onSend', (request, reply, _payload, done) => {
    const subject = /^\/v1\/([\w-]+)/.exec(request.routeOptions.url ?? '')?.[1];
    const isDryRun = (request.body as { dry_run?: unknown } | null | undefined)?.dry_run === true;
    if (request.caller && subject && isChanging(request) && !isDryRun && reply.statusCode < 400)
      store.announce(request.caller.tenant, subject);
    done();
  });
}
