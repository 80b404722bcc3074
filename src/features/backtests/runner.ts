// Carries backtests out on a worker. All that they have done is in the store, so any worker can go on with one.
import { randomUUID } from 'node:crypto';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Refusal } from '../../domain/refusal.js';
import {
  type Config,
  LiveConfig,
  dropRehearsedAccounts,
  stopRun,
  stopRunsBelow,
} from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Log } from '../../platform/service/log.js';
import { storageFaultOf } from '../../platform/store/faults.js';
import { Store } from '../../platform/store/store.js';
import { type BacktestRow, type BacktestRunRow, type Db, pack, unpack } from '../../platform/store/tables.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { CANCELLED, type Trial, Trials, controlsOf } from './trials.js';

/** How many of a backtest's runs may be with a model or a tool at once. */
const AT_ONCE = 8;
const SLICE_MS = 500;
const LEASE_MS = 10_000;
const [BUSY_REST_MS, IDLE_REST_MS] = [500, 3000];
const MAX_FAULTS = 3;

@Injectable()
export class BacktestRunner implements WorkerPlugin {
  #restMs = IDLE_REST_MS;
  readonly #chore = new Chore(
    'backtests',
    () => this.#restMs,
    (signal) => this.pass(signal),
  );
  readonly chores = [this.#chore];
  readonly #holder = randomUUID();
  /** How often each trial that is still open has ended in an error of the service's own. */
  readonly #faults = new Map<string, number>();
  /** The backtest whose candidate was last found to fit a config. */
  readonly #fits = new WeakMap<Config, string>();

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly trials: Trials,
    private readonly log: Log,
  ) {
    store.listen({
      onCommit: ({ run }) => void (run.purse_id !== null && run.ended_at !== null && this.wake()),
    });
  }

  wake(): void {
    this.#chore.wake();
  }

  /** Gives a slice of time to each tenant's oldest backtest, and to any that has been cancelled. */
  async pass(signal: AbortSignal): Promise<void> {
    const live = this.store.db.selectFrom('backtests').selectAll().where('ended_at', 'is', null);
    const backtests = await live.orderBy('id').execute();
    this.#restMs = backtests.length > 0 ? BUSY_REST_MS : IDLE_REST_MS;
    const served = new Set<string>();
    for (const backtest of backtests) {
      const isNext = !served.has(backtest.tenant);
      served.add(backtest.tenant);
      if ((isNext || backtest.is_cancelled) && (await this.#hold(backtest))) {
        await this.#work(backtest, signal);
        this.store.announce(backtest.tenant, 'backtests');
      }
    }
  }

  async #hold({ id }: BacktestRow): Promise<boolean> {
    const { db, isExclusive } = this.store;
    const { numUpdatedRows } = await db
      .updateTable('backtests')
      .set({ status: 'running', holder: this.#holder, held_until: Date.now() + LEASE_MS })
      .where('id', '=', id)
      .where('ended_at', 'is', null)
      .$if(!isExclusive, (query) =>
        query.where((eb) => eb('holder', '=', this.#holder).or('held_until', '<', Date.now())),
      )
      .executeTakeFirst();
    return numUpdatedRows > 0;
  }

  async #work(backtest: BacktestRow, signal: AbortSignal): Promise<void> {
    const { db } = this.store;
    const config = await this.#configOf(backtest);
    if (backtest.is_cancelled) await this.#windDown(backtest);
    const caller = { ...unpack(backtest.caller), tenant: backtest.tenant };
    const shared = { backtest, caller, config, settings: unpack(backtest.settings) };
    const real = await lookAtRealWork(db);
    const advance = async (row: BacktestRunRow) => {
      const began = performance.now();
      const isDone = await this.#advance({ ...shared, row });
      // While real runs are at work, a backtest takes at most half of this process's time.
      await (real.isGoing ? sleep(performance.now() - began) : setImmediate());
      return isDone;
    };

    let open = 0;
    for (const row of await trialsAt(db, backtest, 'live')) if (!(await advance(row))) open++;
    const places = real.isWaiting ? 1 : await placesFor(db, backtest);
    const sliceEnd = Date.now() + SLICE_MS;
    for (const row of await trialsAt(db, backtest, 'due')) {
      if (open >= places || signal.aborted || backtest.is_cancelled) return;
      if (!(await advance(row))) open++;
      this.wake();
      if (Date.now() > sliceEnd) return;
    }
    if (open === 0 && (await areAllDone(db, backtest))) await this.#end(backtest);
  }

  /** If the config has changed so that the candidate no longer fits it, the runs that are left are not run. */
  async #configOf(backtest: BacktestRow): Promise<Config> {
    const { db } = this.store;
    const deployed = this.live.current;
    if (backtest.candidate === null) return deployed;
    try {
      if (this.#fits.get(deployed) !== backtest.id) deployed.withCandidate(unpack(backtest.candidate));
      this.#fits.set(deployed, backtest.id);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      await dropDue(db, backtest, `The candidate no longer fits the service’s config: ${error.message}`);
    }
    return deployed.withStoredCandidate(db, backtest.id);
  }

  /** One run that keeps failing must not hold up the rest. */
  async #advance(trial: Trial): Promise<boolean> {
    const { backtest_id, run_id } = trial.row;
    const key = `${backtest_id} ${run_id}`;
    const faults = (this.#faults.get(key) ?? 0) + 1;
    this.#faults.delete(key);
    try {
      return await this.trials.advance(trial);
    } catch (error) {
      if (storageFaultOf(error)) throw error;
      this.log.error({ err: error, backtest_id, run_id }, 'a run could not be backtested');
      if (faults < MAX_FAULTS) this.#faults.set(key, faults);
      else
        await this.trials.giveUp(trial, 'Perdure met an error of its own. The worker’s log has the cause.');
      return faults >= MAX_FAULTS;
    }
  }

  async #windDown(backtest: BacktestRow): Promise<void> {
    await dropDue(this.store.db, backtest, CANCELLED);
    await this.#stopLiveRuns(backtest);
  }

  /** Returns how many there are. */
  async #stopLiveRuns({ id }: BacktestRow): Promise<number> {
    const runs = this.store.db.selectFrom('runs').select('id').where('purse_id', '=', id);
    const live = await runs.where('ended_at', 'is', null).where('parent_run_id', 'is', null).execute();
    for (const run of live)
      await this.store.changeRun(run.id, async (change) => {
        await stopRun(change);
        await stopRunsBelow(change);
      });
    return live.length;
  }

  async #end(backtest: BacktestRow): Promise<void> {
    const { id } = backtest;
    // These are the rehearsals of trials that were given up, and of originals that have been deleted.
    if ((await this.#stopLiveRuns(backtest)) > 0) return;
    await this.store.transact(async (tx) => {
      const { db } = tx;
      await tx.lockName(id);
      const orphans = db
        .selectFrom('runs')
        .leftJoin('runs as original', 'original.id', 'runs.original_id')
        .select('runs.thread_id')
        .where('runs.purse_id', '=', id)
        .where('runs.parent_run_id', 'is', null)
        .where('original.id', 'is', null);
      await db.deleteFrom('threads').where('id', 'in', orphans).execute();
      for (const group of [id, controlsOf(id)]) await dropRehearsedAccounts(db, group);
      const { is_cancelled } = await db
        .selectFrom('backtests')
        .select('is_cancelled')
        .where('id', '=', id)
        .executeTakeFirstOrThrow();
      const ending = {
        status: is_cancelled ? ('cancelled' as const) : ('completed' as const),
        ended_at: Date.now(),
      };
      await db.updateTable('backtests').set(ending).where('id', '=', id).execute();
    });
    this.log.info({ backtest_id: id }, 'backtest ended');
    this.wake();
  }
}

/** No more runs go at once than the money is likely to finish, or they would share it and all be cut short. */
async function placesFor(db: Db, { id, settings }: BacktestRow): Promise<number> {
  const { expectedNanos } = unpack(settings);
  if (!expectedNanos) return AT_ONCE;
  const purse = await db.selectFrom('purses').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
  const affordable = Math.floor((purse.max_nanos - purse.spent_nanos) / expectedNanos);
  return Math.max(1, Math.min(AT_ONCE, affordable));
}

/** Oldest first, so that they draw on allowances in the order that their originals did. */
function trialsAt(db: Db, { id }: BacktestRow, stage: 'due' | 'live'): Promise<BacktestRunRow[]> {
  return db
    .selectFrom('backtest_runs')
    .selectAll()
    .where((eb) => eb.and({ backtest_id: id, stage }))
    .orderBy('run_id')
    .limit(50)
    .execute();
}

/** Both stages are read in one query: once a lease has lapsed, another worker may move a trial from due to live. */
async function areAllDone(db: Db, { id }: BacktestRow): Promise<boolean> {
  const unfinished = await db
    .selectFrom('backtest_runs')
    .select('run_id')
    .where('backtest_id', '=', id)
    .where('stage', 'in', ['due', 'live'])
    .limit(1)
    .executeTakeFirst();
  return !unfinished;
}

async function dropDue(db: Db, { id }: BacktestRow, reason: string): Promise<void> {
  await db
    .updateTable('backtest_runs')
    .set({ stage: 'done', verdict: 'not_run', reason: pack(reason) })
    .where((eb) => eb.and({ backtest_id: id, stage: 'due' }))
    .execute();
}

/** Whether any real run is at work, and whether any has lately come and is still waiting for a worker. */
async function lookAtRealWork(db: Db): Promise<{ isGoing: boolean; isWaiting: boolean }> {
  const now = Date.now();
  const real = db
    .selectFrom('runs')
    .select('id')
    .where('ended_at', 'is', null)
    .where('parent_run_id', 'is', null)
    .where('rehearsal', 'is', null)
    .limit(1);
  const running = await real.where('status', '=', 'running').executeTakeFirst();
  const queued = await real
    .where('status', '=', 'queued')
    .where('not_before', 'is', null)
    .where((eb) => eb.between('created_at', now - 60_000, now - 1000))
    .where('wait', 'is', null)
    .executeTakeFirst();
  return { isGoing: Boolean(running ?? queued), isWaiting: Boolean(queued) };
}
