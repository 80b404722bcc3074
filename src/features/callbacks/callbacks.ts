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
import { type RunChange, Store } from '../../platform/store/store.js';
import { type Db, type StepRow, type Tables, pack, unpack } from '../../platform/store/tables.js';

const KEY_NAME = 'callbacks';
const TOKEN = /^((run_[0-9a-f]{32})-\d{1,10})\.([\w-]{43})$/;

/** A call is known by its idempotency key, which begins with the id of the run that first had it. */
type Call = { key: string; firstRunId: string };
type Outcome = Pick<Tables['callbacks'], 'request_hash' | 'is_error' | 'text'>;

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
    const [holder] = isSigned ? await findHolders(store.db, { key, firstRunId }) : [];
    if (!key || !holder) throw new Refusal('not_found', 'There is no call with this callback URL.');

    const value = error ?? result;
    const { redact } = this.live.current.secrets.with(await this.vault.open(holder.tenant));
    const outcome: Outcome = {
      request_hash: hashOf(error === null ? { result } : { error }),
      is_error: error === null ? 0 : 1,
      text: pack(await redactInSlices(redact, typeof value === 'string' ? value : JSON.stringify(value))),
    };
    let hasLiveRun = false;
    // A replay that is made meanwhile may look for the outcome before it is stored, so the list is read again.
    const visited: string[] = [];
    for (let id; (id = await findLiveRelative(store.db, holder, visited)); visited.push(id))
      if (await store.changeRun(id, (root) => offer(root, { key, firstRunId }, outcome))) hasLiveRun = true;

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

/** Gives the outcome to a tree of runs, if that waits for it or is about to. Returns whether the tree has the call and goes on. */
async function offer(root: RunChange, call: Call, outcome: Outcome): Promise<boolean> {
  if (reasonToStop(root.run)) return false;
  const holders = await findHolders(root.db, call);
  const own = holders.filter(({ root_id }) => root_id === root.run.id);
  const open = own.find(({ ended_at }) => ended_at === null);
  if (open) {
    const change = await root.tx.lockRun(open.run_id);
    if (reasonToStop(change.run)) return false;
    const row = await getStep(change, open.step);
    if (unpack(row.memo)?.hasTimedOut) return true;
    await storeOutcome(change, call, row, outcome);
    await settleByLateResult(change, row);
    await change.wakeWorkflow(row.step);
    return true;
  }
  const [first] = holders;
  if (!first || root.run.replay_of === null || holders.some(isFinished)) return own.some(isFinished);
  // A replay takes over the call of a script or a sub-agent only when it comes to it, and will find the outcome then.
  await storeOutcome(root, call, first, outcome);
  return true;
}

async function storeOutcome(
  { db, owner }: RunChange,
  { key }: Call,
  { step, name }: Pick<StepRow, 'step' | 'name'>,
  outcome: Outcome,
): Promise<void> {
  const stored = await db
    .insertInto('callbacks')
    .values({ ...owner, idempotency_key: key, ...outcome })
    .onConflict((conflict) => conflict.doNothing())
    .executeTakeFirst();
  if (stored.numInsertedOrUpdatedRows === 0n) return;
  const data = { step, tool: unpack(name), is_error: outcome.is_error === 1 };
  await audit(db, { ...owner, type: 'callback.received', data });
}

/** The step that first had the call, and each that has taken it over in a replay. */
function findHolders(db: Db, { key, firstRunId }: Call) {
  const steps = db
    .selectFrom('steps')
    .innerJoin('runs', 'runs.id', 'steps.run_id')
    .select(['run_id', 'step', 'kind', 'name', 'steps.tenant', 'steps.status', 'steps.ended_at'])
    .select(({ fn }) => fn.coalesce('root_run_id', 'runs.id').as('root_id'))
    .where('steps.idempotency_key', '=', key);
  return steps
    .where('run_id', '=', firstRunId)
    .unionAll(steps.where('taken_over', '=', sql.lit(1)))
    .execute();
}

/** A live root run of the same family as this one: itself, its original, or a replay of either. */
async function findLiveRelative(
  db: Db,
  { root_id }: { root_id: string },
  except: string[],
): Promise<string | undefined> {
  const runs = db.selectFrom('runs');
  const root = await runs.select('first_original_id').where('id', '=', root_id).executeTakeFirst();
  const family = root?.first_original_id ?? root_id;
  const live = runs.select('id').where('ended_at', 'is', null);
  const found = await live
    .where('id', '=', family)
    .unionAll(live.where('first_original_id', '=', family))
    .execute();
  return found.find(({ id }) => !except.includes(id))?.id;
}
