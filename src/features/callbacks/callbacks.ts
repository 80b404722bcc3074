import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { sql } from 'kysely';
import { redactInSlices } from '../../domain/redaction.js';
import { Refusal } from '../../domain/refusal.js';
import type { Callback } from '../../domain/signal.js';
import { isFinished } from '../../domain/step.js';
import {
  LiveConfig,
  Vault,
  audit,
  getStep,
  hashOf,
  reasonToStop,
  settleByLateResult,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';

const KEY_NAME = 'callbacks';
const TOKEN = /^((run_[0-9a-f]{32})-\d{1,10})\.([\w-]{43})$/;

export function findCallback(db: Db, idempotencyKey: string) {
  return db
    .selectFrom('callbacks')
    .selectAll()
    .where('idempotency_key', '=', idempotencyKey)
    .executeTakeFirst();
}

/**
 * Issues the tokens in callback URLs, and stores what is sent to them. A token is the call's idempotency key with a
 * signature, so it is the same in each attempt at the call and in a replay that takes the call over.
 */
@Injectable()
export class Callbacks {
  #key: string | undefined;

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
  ) {}

  async signatureOf(idempotencyKey: string): Promise<string> {
    this.#key ??= await this.#loadKey();
    return createHmac('sha256', this.#key).update(idempotencyKey).digest('base64url');
  }

  /** The first outcome of a call stands. Throws a `Refusal` for any other. */
  async receive(token: string, { result, error = null }: Callback): Promise<void> {
    const { store } = this;
    const [, key, firstRunId = '', signature = ''] = TOKEN.exec(token) ?? [];
    const isSigned = key && timingSafeEqual(Buffer.from(signature), Buffer.from(await this.signatureOf(key)));
    const held = isSigned ? await findHolders(store.db, key, firstRunId) : [];
    const tenant = held[0]?.tenant;
    if (!key || tenant === undefined)
      throw new Refusal('not_found', 'There is no call with this callback URL.');

    const value = error ?? result;
    const { redact } = this.live.current.secrets.with(await this.vault.open(tenant));
    const outcome = {
      request_hash: hashOf(error === null ? { result } : { error }),
      is_error: error === null ? (0 as const) : (1 as const),
      text: pack(await redactInSlices(redact, typeof value === 'string' ? value : JSON.stringify(value))),
    };
    let hasLiveRun = false;
    for (const { run_id, step } of held) {
      await store.changeRun(run_id, async (change) => {
        if (reasonToStop(change.run)) return;
        hasLiveRun = true;
        const row = await getStep(change, step);
        if (isFinished(row) || row.ended_at !== null) return;
        const stored = await change.db
          .insertInto('callbacks')
          .values({ ...change.owner, idempotency_key: key, ...outcome })
          .onConflict((conflict) => conflict.doNothing())
          .executeTakeFirst();
        if (stored.numInsertedOrUpdatedRows !== 0n)
          await audit(change.db, {
            ...change.owner,
            type: 'callback.received',
            data: { step, tool: unpack(row.name), is_error: error !== null },
          });
        await settleByLateResult(change, row);
        await change.wakeWorkflow(step);
      });
    }

    const first = await findCallback(store.db, key);
    if (first?.request_hash === outcome.request_hash) return;
    if (first) throw new Refusal('call_ended', 'This call has already been given another outcome.');
    throw hasLiveRun
      ? new Refusal('call_ended', 'This call has ended, and no longer waits for a callback.')
      : new Refusal(
          'run_ended',
          'The run of this call has ended. If it is replayed, the same URL works again.',
        );
  }

  /** The key is in the database, so that a URL outlasts a restore from a backup. */
  async #loadKey(): Promise<string> {
    const { db } = this.store;
    await db
      .insertInto('signing_keys')
      .values({ name: KEY_NAME, key: randomBytes(32).toString('hex') })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
    const stored = db.selectFrom('signing_keys').select('key').where('name', '=', KEY_NAME);
    return (await stored.executeTakeFirstOrThrow()).key;
  }
}

/** The step that first had the call, and each that has taken it over in a replay. */
function findHolders(db: Db, idempotencyKey: string, firstRunId: string) {
  const steps = db
    .selectFrom('steps')
    .select(['run_id', 'step', 'tenant'])
    .where('idempotency_key', '=', idempotencyKey);
  return steps
    .where('run_id', '=', firstRunId)
    .union(steps.where('taken_over', '=', sql.lit(1)))
    .execute();
}
