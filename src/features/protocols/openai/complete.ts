// Answers a chat request with its run, whole or as a stream.
import { randomUUID } from 'node:crypto';
import type OpenAI from 'openai';
import { z } from 'zod';
import type { Run } from '../../../domain/run.js';
import { streamFrames } from '../../../http/shared/streams.js';
import { findEarlierRun, hashOf } from '../../../kernel/index.js';
import type { Store } from '../../../platform/store/store.js';
import type { Exchange } from '../exchange.js';
import { Draft, awaitRun, describeWait, describeWaits, standingOf, watchRun } from '../standing.js';
import { whyNoAnswer } from './errors.js';
import { type ChatRequest, aside, submissionOf } from './request.js';

const RetryCount = z.coerce.number().int().min(0).max(1_000_000);

/** Starts the run, or finds the one that this request started before, and answers with it. */
export async function complete(
  exchange: Exchange,
  request: ChatRequest,
  key: string | undefined,
): Promise<void> {
  const { store, caller, reply, signal } = exchange;
  const { stream, stream_options, wait, ...asked } = request;
  const requestHash = hashOf(asked);
  const ticket = key === undefined ? await ticketFor(exchange, requestHash) : undefined;
  const name = key ?? (ticket && `chat ${ticket}`);
  const idempotency = name === undefined ? undefined : { key: name, requestHash };
  const runId =
    (await findEarlierRun({ db: store.db }, caller.tenant, idempotency)) ??
    (await exchange.submissions.submit(caller, await submissionOf(exchange, request), idempotency));
  // The ticket is linked to the run, so that it is deleted with the run.
  if (ticket)
    await store.transact(({ db }) =>
      db.updateTable('unanswered_chats').set({ run_id: runId }).where('id', '=', ticket).execute(),
    );
  reply.raw.setHeader('x-perdure-run-id', runId);
  if (stream)
    return streamFrames(reply, framesOf(exchange, runId, stream_options?.include_usage ?? false), signal);

  const standing = await awaitRun(exchange, runId, { blockedMs: wait * 1000, countsWaits: true });
  if (standing.run.status === 'completed')
    return void (await reply.send(await completionOf(exchange, standing.run)));
  const { status, body } = whyNoAnswer(standing, signal.aborted);
  // The SDKs would otherwise answer a run that failed by starting another.
  await reply
    .header('x-should-retry', String(status === 503))
    .status(status)
    .send(body);
}

/** Returns nothing for a client that does not count its retries. */
async function ticketFor({ store, caller, reply }: Exchange, requestHash: string) {
  const retries = RetryCount.safeParse(reply.request.headers['x-stainless-retry-count']).data;
  if (retries === undefined) return undefined;
  const ticket = await takeTicket(store, hashOf([caller.tenant, caller.keyId, requestHash]), retries);
  reply.raw.once('finish', () => {
    const willBeRetried = reply.statusCode >= 500 && reply.getHeader('x-should-retry') !== 'false';
    if (!willBeRetried)
      dropTicket(store, ticket).catch((error: unknown) =>
        reply.log.warn({ err: error }, 'could not mark a chat as answered'),
      );
  });
  return ticket;
}

/** Counted from the latest attempt. The SDKs give up on an attempt after ten minutes. */
const KEPT_MS = 3_600_000;

/**
 * OpenAI's SDKs send no idempotency key, but they do count their retries in a header. A first attempt gets a
 * new ticket. A retry gets the ticket of the same request, if its reply never went out.
 */
function takeTicket(store: Store, fingerprint: string, retries: number): Promise<string> {
  return store.transact(async (tx) => {
    const asked_at = Date.now();
    const { db } = tx;
    await tx.lockName(`chat ${fingerprint}`);
    // The retry count must be lower, so that two identical requests do not both take one ticket.
    const earlier = await db
      .selectFrom('unanswered_chats')
      .select('id')
      .where('fingerprint', '=', fingerprint)
      .where('retries', '<', retries)
      .where('asked_at', '>', asked_at - KEPT_MS)
      .orderBy('asked_at', 'desc')
      .limit(1)
      .executeTakeFirst();
    const id = earlier?.id ?? randomUUID();
    await db
      .insertInto('unanswered_chats')
      .values({ id, fingerprint, retries, asked_at })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ retries, asked_at }))
      .execute();
    return id;
  });
}

/** Deletes the ticket, and any that have expired. */
async function dropTicket(store: Store, id: string): Promise<void> {
  await store.transact(({ db }) =>
    db
      .deleteFrom('unanswered_chats')
      .where((eb) => eb.or([eb('id', '=', id), eb('asked_at', '<', Date.now() - KEPT_MS)]))
      .execute(),
  );
}

type Delta = OpenAI.ChatCompletionChunk.Choice.Delta & { reasoning_content?: string };

function headOf({ id, agent, created_at, thread_id }: Run) {
  return { id, created: Math.floor(Date.parse(created_at) / 1000), model: agent, thread_id };
}

function usageOf({ usage: { input_tokens, output_tokens, cost_usd, unpriced } }: Run) {
  return {
    prompt_tokens: input_tokens,
    completion_tokens: output_tokens,
    total_tokens: input_tokens + output_tokens,
    cost_usd,
    ...(unpriced && { unpriced }),
  };
}

async function completionOf(exchange: Exchange, run: Run): Promise<OpenAI.ChatCompletion> {
  const content = (await Draft.of(exchange, run.id)).textOf(run.output);
  const message = { role: 'assistant', content, refusal: null } as const;
  const choices = [{ index: 0, message, finish_reason: 'stop' as const, logprobs: null }];
  return { ...headOf(run), object: 'chat.completion', choices, usage: usageOf(run) };
}

/** The frames of a streamed reply. */
async function* framesOf(exchange: Exchange, runId: string, withUsage: boolean): AsyncGenerator<string> {
  const { run } = await standingOf(exchange, runId);
  const head = { ...headOf(run), object: 'chat.completion.chunk' as const };
  const frame = (data: OpenAI.ChatCompletionChunk | { error: object }) => `data: ${JSON.stringify(data)}\n\n`;
  const chunk = (delta: Delta, finish_reason: 'stop' | null = null) =>
    frame({
      ...head,
      choices: [{ index: 0, delta, finish_reason, logprobs: null }],
      ...(withUsage && { usage: null }),
    });
  yield chunk({ role: 'assistant', content: '' });

  const draft = await Draft.of(exchange, runId);
  const typewriter = new Typewriter();
  const told = new Set<string>();
  for await (const { events, standing } of watchRun(exchange, runId)) {
    for (const event of events) {
      draft.take(event);
      if (event.type !== 'model.completed' || event.data.calls === 0) continue;
      // Text that came with tool calls stays, and the next turn's text follows it.
      typewriter.show(draft.text);
      typewriter.endParagraph();
      draft.text = '';
    }
    typewriter.show(draft.text);
    const outages = standing.longWaits.filter(({ kind }) => kind === 'outage').map(describeWait);
    for (const line of describeWaits(standing).filter((each) => !told.has(each))) {
      told.add(line);
      // A note in the content would break a JSON answer, and most outages are over in a moment.
      if (draft.hasSchema || outages.includes(line)) yield chunk({ reasoning_content: aside(line) });
      else typewriter.interject(line);
    }
    const content = typewriter.take();
    if (content) yield chunk({ content });
  }

  const standing = await standingOf(exchange, runId);
  if (standing.run.status !== 'completed') return void (yield frame(whyNoAnswer(standing, true).body));
  typewriter.show(draft.textOf(standing.run.output), { isWhole: true });
  const content = typewriter.take();
  if (content) yield chunk({ content });
  yield chunk({}, 'stop');
  if (withUsage) yield frame({ ...head, choices: [], usage: usageOf(standing.run) });
  yield 'data: [DONE]\n\n';
}

/** Turns a draft that may start over into text that is only ever added to, as this protocol can take nothing back. */
class Typewriter {
  /** How much of the current draft has been shown. */
  #shown = '';
  #unsent = '';
  #isMidParagraph = false;

  /** A new attempt is kept back for as long as it repeats the last, so that a retry may pass unseen. */
  show(draft: string, { isWhole = false } = {}): void {
    if (!draft.startsWith(this.#shown)) {
      if (!isWhole && this.#shown.startsWith(draft)) return;
      this.interject('The reply above was cut off. It starts again:');
      this.#shown = '';
    }
    const added = draft.slice(this.#shown.length);
    this.#unsent += added;
    this.#isMidParagraph ||= added !== '';
    this.#shown = draft;
  }

  /** Call this when the next draft belongs to another turn. */
  endParagraph(): void {
    this.#break();
    this.#shown = '';
  }

  interject(line: string): void {
    this.#break();
    this.#unsent += aside(line);
  }

  take(): string {
    const text = this.#unsent;
    this.#unsent = '';
    return text;
  }

  #break(): void {
    if (this.#isMidParagraph) this.#unsent += '\n\n';
    this.#isMidParagraph = false;
  }
}
