// Lets any request that changes something be sent again under its Idempotency-Key, and be carried out only once.
import { createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { stringify } from 'safe-stable-stringify';
import { Refusal } from '../domain/refusal.js';
import { Keyring, type Sealed } from '../platform/secrets/keyring.js';
import { type Db, pack, unpack } from '../platform/store/tables.js';
import { isChanging } from './shared/auth.js';
import { idempotencyKeyOf } from './shared/dto.js';

const KEPT_MS = 24 * 3_600_000;
/** How long a repeat waits for the first request's reply, and how often it looks for it. */
const [PATIENCE_MS, LOOK_EVERY_MS] = [5000, 100];

interface Reply {
  status: number;
  body: string;
}

/**
 * A reply may hold a new key or a user's text. So all that is stored of it comes of the caller's credential and
 * Idempotency-Key, neither of which is stored, and only that caller can find or open it.
 */
class Attempt {
  readonly #id: string;
  readonly #requestHash: string;
  readonly #keyring: Keyring;

  constructor(
    private readonly db: Db,
    { headers, method, url, body }: FastifyRequest,
    key: string,
  ) {
    const derive = (...parts: unknown[]) =>
      createHmac('sha256', headers.authorization ?? '')
        .update(stringify([key, ...parts]))
        .digest('hex');
    this.#id = derive('id');
    this.#requestHash = derive('request', method, url, body);
    this.#keyring = new Keyring(derive('seal'), undefined);
  }

  /** Returns the reply to an earlier request with this key. If there was none, this one is now the first. */
  async begin(): Promise<Reply | undefined> {
    const { db } = this;
    const began = Date.now();
    await db
      .deleteFrom('replies')
      .where('created_at', '<', began - KEPT_MS)
      .execute();
    for (; Date.now() < began + PATIENCE_MS; await sleep(LOOK_EVERY_MS)) {
      const { numInsertedOrUpdatedRows: added } = await db
        .insertInto('replies')
        .values({ id: this.#id, request_hash: this.#requestHash, created_at: began })
        .onConflict((conflict) => conflict.doNothing())
        .executeTakeFirstOrThrow();
      if (added === 1n) return undefined;
      const first = await db.selectFrom('replies').selectAll().where('id', '=', this.#id).executeTakeFirst();
      if (first && first.request_hash !== this.#requestHash)
        throw new Refusal(
          'idempotency_conflict',
          'This Idempotency-Key was used for a different request. Use a new key.',
        );
      const text = first?.sealed && this.#keyring.open(unpack(first.sealed), this.#id);
      if (text) return JSON.parse(text) as Reply;
    }
    throw new Refusal(
      'outcome_unknown',
      'This was sent before, and is either still under way or was cut off when the service stopped. Check whether it took effect before you ask anew.',
    );
  }

  /** A request that failed may be tried again. */
  async end(reply: Reply): Promise<void> {
    const { db } = this;
    if (reply.status >= 400)
      return void (await db.deleteFrom('replies').where('id', '=', this.#id).execute());
    const sealed = pack<Sealed>(this.#keyring.seal(JSON.stringify(reply), this.#id));
    await db.updateTable('replies').set({ sealed }).where('id', '=', this.#id).execute();
  }
}

export function answerRepeats(fastify: FastifyInstance, db: Db): void {
  const attempts = new WeakMap<FastifyRequest, Attempt>();

  fastify.addHook('preHandler', async (request, reply) => {
    if (!isChanging(request) || request.routeOptions.config.dedupesItself) return;
    const key = idempotencyKeyOf(request);
    if (key === undefined) return;
    const attempt = new Attempt(db, request, key);
    const earlier = await attempt.begin();
    if (!earlier) return void attempts.set(request, attempt);
    return reply.status(earlier.status).type('application/json').send(earlier.body);
  });

  fastify.addHook('onSend', async (request, reply, payload) => {
    await attempts
      .get(request)
      ?.end({ status: reply.statusCode, body: typeof payload === 'string' ? payload : '' })
      // The action has been carried out, so its caller must still be told.
      .catch((err: unknown) => request.log.error({ err }, 'a reply could not be kept for a repeat'));
  });
}
