import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { Refusal, check } from '../../domain/refusal.js';
import { durationMs, firstIdAt, newId } from '../../domain/scalars.js';
import { MAX_SIGNAL_BYTES, NewSignal, type SentSignal } from '../../domain/signal.js';
import {
  type Caller,
  LiveConfig,
  audit,
  digest,
  hashOf,
  requireUnrounded,
  senderOf,
  topicOf,
  wakeTopic,
} from '../../kernel/index.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import { pack } from '../../platform/store/tables.js';
import { signalSettings } from './settings.js';

const DELETED_AT_ONCE = 1000;

const ViaTemporal = NewSignal.extend({ token: z.unknown().optional() });

export function topicOfSignal(tenant: string, name: string, key: NewSignal['key']): string {
  return topicOf('signal', tenant, name, key === undefined || key === null ? null : String(key));
}

/** Stores signals, and wakes the calls that wait for them. */
@Injectable()
export class Signals {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly log: Log,
  ) {}

  send(caller: Caller, signal: NewSignal, idempotencyKey?: string): Promise<SentSignal> {
    return this.#store({ tenant: caller.tenant, by: caller }, signal, idempotencyKey);
  }

  /** Takes a signal that was sent to a run's workflow. Nobody can be answered, so a bad one is logged. */
  async takeFromWorkflow({
    runId,
    id,
    signal,
  }: {
    runId: string;
    id: string;
    signal: unknown;
  }): Promise<void> {
    const { store } = this;
    try {
      const parsed = check(ViaTemporal, signal);
      if (!parsed.ok) throw Refusal.ofFields(parsed.errors);
      const { token, ...body } = parsed.value;
      requireUnrounded(body, 'data');
      const subject = { id: runId, source: `what GET /v1/runs/${runId}/signal-token returns` };
      const by = await senderOf(store, { db: store.db, config: this.live.current }, subject, token);
      const { tenant } = await store.db
        .selectFrom('runs')
        .select('tenant')
        .where('id', '=', runId)
        .executeTakeFirstOrThrow();
      // A caller's own keys cannot have a space in front.
      await this.#store({ tenant, by, run_id: runId }, body, ` workflow ${id}`);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const kind = error.code === 'forbidden' ? 'forbidden' : 'malformed';
      this.log.warn({ run_id: runId, cause: error.message }, `ignored a ${kind} signal`);
    }
  }

  /** A signal is kept for `keep_for`, whether or not a call has had it, since any number of runs may. */
  async deleteOld(stop: AbortSignal): Promise<void> {
    const { db } = this.store;
    const oldestKept = firstIdAt(
      'sig',
      Date.now() - durationMs(signalSettings.of(this.live.current).keep_for),
    );
    const old = db.selectFrom('signals').select('id').where('id', '<', oldestKept).limit(DELETED_AT_ONCE);
    const deleting = db.deleteFrom('signals').where('id', 'in', old);
    while (!stop.aborted && (await deleting.executeTakeFirst()).numDeletedRows > 0n);
  }

  async #store(
    origin: { tenant: string; by: Caller | undefined; run_id?: string },
    { name, key = null, data = null }: NewSignal,
    idempotencyKey: string | undefined,
  ): Promise<SentSignal> {
    const { tenant, run_id } = origin;
    const stored = pack(data);
    const bytes = Buffer.byteLength(stored);
    if (bytes > MAX_SIGNAL_BYTES)
      throw new Refusal(
        'request_too_large',
        `The signal’s data has ${bytes} bytes, and may have at most ${MAX_SIGNAL_BYTES}. Send a link to it instead.`,
      );
    const topic = topicOfSignal(tenant, name, key);
    const request_hash = hashOf({ topic, data });
    const idempotency_key = idempotencyKey === undefined ? null : digest(idempotencyKey);

    return this.store.transact(async (tx) => {
      // A call holds this lock from when it finds no signal until it is parked.
      await tx.lockName(topic);
      const id = newId('sig');
      const inserted = await tx.db
        .insertInto('signals')
        .values({ id, tenant, topic, run_id, idempotency_key, request_hash, data: stored })
        .onConflict((conflict) => conflict.doNothing())
        .executeTakeFirst();
      if (inserted.numInsertedOrUpdatedRows === 0n) {
        const first = await tx.db
          .selectFrom('signals')
          .select(['id', 'request_hash'])
          .where((eb) => eb.and({ tenant, idempotency_key }))
          .executeTakeFirstOrThrow();
        if (first.request_hash === request_hash) return { id: first.id, woken: 0 };
        throw new Refusal('idempotency_conflict', 'This Idempotency-Key has been used for another signal.');
      }
      await audit(tx.db, { ...origin, type: 'signal.sent', data: { id, name, key } });
      return { id, woken: await wakeTopic(tx, topic) };
    });
  }
}
