import { z } from 'zod';
import { streamFrames } from '../../api/runs/event-stream.js';
import { findEarlierRun, hashOf } from '../../runs/create.js';
import { submitRun } from '../../runs/submit.js';
import type { Exchange } from '../exchange.js';
import { awaitRun } from '../standing.js';
import { whyNoAnswer } from './errors.js';
import { completionOf, framesOf } from './replies.js';
import type { ChatRequest } from './request.js';
import { dropTicket, takeTicket, tieTicket } from './retries.js';
import { submissionOf } from './submission.js';

const RetryCount = z.coerce.number().int().min(0).max(1_000_000);

/** Starts the run, or finds the one that this request started before, and answers with it. */
export async function complete(
  exchange: Exchange,
  request: ChatRequest,
  key: string | undefined,
): Promise<void> {
  const { services, caller, reply, signal } = exchange;
  const { stream, stream_options, wait, ...asked } = request;
  const requestHash = hashOf(asked);
  const ticket = key === undefined ? await ticketFor(exchange, requestHash) : undefined;
  const name = key ?? (ticket && `chat ${ticket}`);
  const idempotency = name === undefined ? undefined : { key: name, requestHash };
  const runId =
    (await findEarlierRun({ db: services.store.db }, caller.tenant, idempotency)) ??
    (await submitRun(services, caller, await submissionOf(exchange, request), idempotency));
  if (ticket) await tieTicket(services.store, ticket, runId);
  reply.raw.setHeader('x-perdure-run-id', runId);
  if (stream)
    return streamFrames(reply, framesOf(exchange, runId, stream_options?.include_usage ?? false), signal);

  const standing = await awaitRun(exchange, runId, { blockedMs: wait * 1000 });
  if (standing.run.status === 'completed')
    return void (await reply.send(await completionOf(exchange, standing.run)));
  const { status, body } = whyNoAnswer(standing, signal.aborted);
  // The SDKs would otherwise answer a run that failed by starting another.
  await reply
    .header('x-should-retry', String(status === 503))
    .status(status)
    .send(body);
}

/** None for a client that does not count its retries. */
async function ticketFor(
  { services: { store, log }, caller, reply }: Exchange,
  requestHash: string,
): Promise<string | undefined> {
  const retries = RetryCount.safeParse(reply.request.headers['x-stainless-retry-count']).data;
  if (retries === undefined) return undefined;
  const ticket = await takeTicket(store, hashOf([caller.tenant, caller.keyId, requestHash]), retries);
  reply.raw.once('finish', () => {
    const willBeRetried = reply.statusCode >= 500 && reply.getHeader('x-should-retry') !== 'false';
    if (!willBeRetried)
      dropTicket(store, ticket).catch((error: unknown) =>
        log.warn({ err: error }, 'could not mark a chat as answered'),
      );
  });
  return ticket;
}
