import { setImmediate } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { sql } from 'kysely';
import type { BacktestEstimate, BacktestSettings, NewBacktest } from '../../domain/backtest.js';
import { requirePrices } from '../../domain/budget.js';
import { usdToNanos } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import { idOf, newId } from '../../domain/scalars.js';
import {
  type Caller,
  type Config,
  LiveConfig,
  audit,
  createPurse,
  findRunIds,
  hashOf,
  isOperator,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type BacktestRow, type Db, pack } from '../../platform/store/tables.js';
import { Estimator } from './estimate.js';
import { BacktestRunner } from './runner.js';
import { warningsOf } from './warnings.js';

const ROWS_AT_ONCE = 500;
const SAMPLED_RUNS = 50;
/** A tenant's backtests run one at a time. */
const MAX_QUEUED = 20;

export async function findBacktest(db: Db, tenant: string, id: string): Promise<BacktestRow> {
  const query = db
    .selectFrom('backtests')
    .selectAll()
    .where((eb) => eb.and({ id, tenant }));
  const row = idOf('bkt').safeParse(id).success ? await query.executeTakeFirst() : undefined;
  if (!row) throw new Refusal('not_found', `There is no backtest "${id}".`);
  return row;
}

/** What a caller can do with backtests. A worker carries them out. */
@Injectable()
export class Backtests {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly estimator: Estimator,
    private readonly runner: BacktestRunner,
  ) {}

  async estimate(caller: Caller, request: NewBacktest): Promise<BacktestEstimate> {
    const config = await this.#requireSound(caller, request);
    const runIds = await this.#choose(caller, request);
    const estimate = await this.estimator.estimate({ caller, config, settings: request }, runIds);
    const warnings = warningsOf(request, { config, deployed: this.live.current });
    return { ...estimate, warnings: [...warnings, ...estimate.warnings] };
  }

  /** Returns its id, once it and the list of its runs are stored. */
  async start(caller: Caller, request: NewBacktest, idempotencyKey: string | undefined): Promise<string> {
    const { store } = this;
    const { tenant, keyId, key, roles } = caller;
    const { agent, model, instructions, reads, play_out, ignore, control, judge, candidate, budget } =
      request;
    const settings: BacktestSettings = {
      agent,
      model,
      instructions,
      reads,
      play_out,
      ignore,
      control,
      judge,
    };
    const sent = { idempotency_key: idempotencyKey ?? null, request_hash: hashOf(request) };
    const repeated = await findRepeated(store.db, tenant, sent);
    if (repeated) return repeated;
    const config = await this.#requireSound(caller, request);
    const runIds = await this.#choose(caller, request);
    const sample = await this.estimator.estimate({ caller, config, settings }, runIds.slice(0, SAMPLED_RUNS));
    settings.expectedNanos = usdToNanos(sample.cost_usd) / Math.max(1, sample.runs - sample.free_runs);

    const started = await store.transact(async (tx) => {
      const { db } = tx;
      await tx.lockName(`backtests ${tenant}`);
      const twin = await findRepeated(db, tenant, sent);
      if (twin) return twin;
      const live = db
        .selectFrom('backtests')
        .select('id')
        .where('tenant', '=', tenant)
        .where('ended_at', 'is', null);
      if ((await live.execute()).length >= MAX_QUEUED)
        throw Refusal.tooMany(`This tenant has ${MAX_QUEUED} backtests that have not ended.`, 60_000);
      const id = newId('bkt');
      await createPurse(db, id, budget.max_usd);
      const row = { id, tenant, ...sent, caller: pack({ keyId, key, roles }), settings: pack(settings) };
      await db
        .insertInto('backtests')
        .values({ ...row, status: 'queued', candidate: candidate && pack(candidate) })
        .execute();
      for (let from = 0; from < runIds.length; from += ROWS_AT_ONCE) {
        const runs = db
          .selectFrom('runs')
          .select([sql.val(id).as('backtest_id'), 'id', sql.lit('due').as('stage')])
          .where('id', 'in', runIds.slice(from, from + ROWS_AT_ONCE));
        await db
          .insertInto('backtest_runs')
          .columns(['backtest_id', 'run_id', 'stage'])
          .expression(runs)
          .execute();
      }
      const data = { id, runs: runIds.length, agent, model, budget, has_candidate: Boolean(candidate) };
      await audit(db, { tenant, type: 'backtest.created', by: caller, data });
      return id;
    });
    this.runner.wake();
    return started;
  }

  async cancel(caller: Caller, id: string): Promise<void> {
    await this.store.transact(async (tx) => {
      await tx.lockName(id);
      const { status, is_cancelled } = await findBacktest(tx.db, caller.tenant, id);
      if (status === 'completed') throw new Refusal('run_ended', `${id} has completed.`);
      if (is_cancelled) return;
      await tx.db.updateTable('backtests').set({ is_cancelled: 1 }).where('id', '=', id).execute();
      await audit(tx.db, { tenant: caller.tenant, type: 'backtest.cancelled', by: caller, data: { id } });
    });
    this.runner.wake();
  }

  async delete(caller: Caller, id: string): Promise<void> {
    const { db } = this.store;
    const { tenant } = caller;
    if ((await findBacktest(db, tenant, id)).ended_at === null)
      throw new Refusal('run_live', `${id} has not ended. Cancel it first.`);
    // A few at a time, so that no one statement holds up the database.
    const threads = db
      .selectFrom('runs')
      .select('thread_id')
      .where('purse_id', '=', id)
      .orderBy('id')
      .limit(20);
    const some = db.deleteFrom('threads').where('id', 'in', threads);
    while ((await some.executeTakeFirst()).numDeletedRows > 0) await setImmediate();
    await this.store.transact(async (tx) => {
      await tx.db.deleteFrom('purses').where('id', '=', id).execute();
      await audit(tx.db, { tenant, type: 'backtest.deleted', by: caller, data: { id } });
    });
  }

  /** Refuses at once what would be wrong with every run. Returns the config that the rehearsals will go by. */
  async #requireSound(caller: Caller, { candidate, agent, model, judge }: NewBacktest): Promise<Config> {
    if (candidate && !isOperator(caller)) {
      const message =
        'a candidate stands in for the config, so it needs an admin key of the tenant "default"';
      throw Refusal.ofField('candidate', message, 'forbidden');
    }
    const config = candidate ? this.live.current.withCandidate(candidate) : this.live.current;
    if (model !== undefined) requirePrices({ model: config.models.find(model) });
    if (judge) requirePrices({ model: config.models.find(judge.model, 'judge.model') });
    if (agent === undefined) return config;
    const { name, agents } = await config.findAgent(this.store.db, caller.tenant, agent);
    config.define(name, { model }, caller.tenant, { agents });
    return config;
  }

  async #choose({ tenant }: Caller, request: NewBacktest): Promise<string[]> {
    const { run_ids: named, limit, from_agent, agent } = request;
    if (named) return requireKnown(this.store.db, tenant, [...new Set(named)]);
    const filter = { ...request, agent: from_agent ?? agent?.replace(/@\d+$/, '') };
    const where = sql<boolean>`runs.ended_at is not null`;
    const ids = await findRunIds(this.store, tenant, filter, { order: 'desc', limit, where });
    if (ids.length > 0) return ids;
    const whose = filter.agent === undefined ? '' : ` of "${filter.agent}"`;
    const hint =
      agent && !from_agent
        ? ' To try this agent on another’s runs, name that one in from_agent, or --from-agent.'
        : '';
    throw new Refusal(
      'invalid_request',
      `No run${whose} that has ended matches, so there is nothing to backtest.${hint}`,
    );
  }
}

async function requireKnown(db: Db, tenant: string, ids: string[]): Promise<string[]> {
  for (let from = 0; from < ids.length; from += ROWS_AT_ONCE) {
    const some = ids.slice(from, from + ROWS_AT_ONCE);
    const wellFormed = some.map((id) => (idOf('run').safeParse(id).success ? id : ''));
    const rows = await db
      .selectFrom('runs')
      .select('id')
      .where('tenant', '=', tenant)
      .where('id', 'in', wellFormed)
      .execute();
    const found = new Set(rows.map(({ id }) => id));
    const unknown = some.find((id) => !found.has(id));
    if (unknown !== undefined) throw Refusal.ofField('run_ids', `there is no run "${unknown}"`, 'not_found');
  }
  return ids;
}

async function findRepeated(
  db: Db,
  tenant: string,
  { idempotency_key, request_hash }: Pick<BacktestRow, 'idempotency_key' | 'request_hash'>,
): Promise<string | undefined> {
  if (idempotency_key === null) return undefined;
  const earlier = await db
    .selectFrom('backtests')
    .select(['id', 'request_hash'])
    .where((eb) => eb.and({ tenant, idempotency_key }))
    .executeTakeFirst();
  if (earlier && earlier.request_hash !== request_hash)
    throw new Refusal(
      'idempotency_conflict',
      `This Idempotency-Key made ${earlier.id} from a different request. Use a new key.`,
    );
  return earlier?.id;
}
