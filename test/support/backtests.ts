import { BacktestQuery, NewBacktest } from '../../src/domain/backtest.js';
import { Backtests, findBacktest } from '../../src/features/backtests/backtests.js';
import { listTrials, summarize } from '../../src/features/backtests/report.js';
import { BacktestRunner } from '../../src/features/backtests/runner.js';
import { ROOT_CALLER } from '../../src/kernel/tenants/keys.js';
import type { Stepper } from './stepper.js';

/** Backtests on a `Stepper`, which stands in for the workflows of the rehearsals that need one. */
export class Backtester {
  constructor(private readonly stepper: Stepper) {}

  get backtests(): Backtests {
    return this.stepper.services.get(Backtests, { strict: false });
  }

  start = (request: object, caller = ROOT_CALLER, key?: string) =>
    this.backtests.start(caller, NewBacktest.parse({ budget: { max_usd: 1 }, ...request }), key);
  estimate = (request: object) =>
    this.backtests.estimate(ROOT_CALLER, NewBacktest.parse({ budget: { max_usd: 1 }, ...request }));
  pass = (signal = new AbortController().signal) =>
    this.stepper.services.get(BacktestRunner, { strict: false }).pass(signal);

  async liveRuns(): Promise<string[]> {
    const runs = this.stepper.services.store.db.selectFrom('runs').select('id').where('ended_at', 'is', null);
    return (await runs.where('purse_id', 'is not', null).orderBy('id').execute()).map(({ id }) => id);
  }

  async report(id: string): Promise<any> {
    const { db } = this.stepper.services.store;
    const summary = await summarize(db, await findBacktest(db, 'default', id));
    return { ...summary, ...(await listTrials(db, id, BacktestQuery.parse({}))) };
  }

  async finish(id: string): Promise<any> {
    for (let passes = 0; passes < 200; passes++) {
      await this.pass();
      const report = await this.report(id);
      if (report.ended_at) return report;
      for (const runId of await this.liveRuns()) await this.stepper.advance(runId);
    }
    throw new Error(`It has not ended: ${JSON.stringify(await this.report(id))}`);
  }

  run = async (request: object) => this.finish(await this.start(request));
}
