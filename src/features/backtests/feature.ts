import { unpack } from '../../platform/store/tables.js';
import { feedback } from '../feedback/feature.js';
import type { Feature } from '../shared/feature.js';
import { BacktestsController } from './backtests.controller.js';
import { Backtests } from './backtests.js';
import { Estimator } from './estimate.js';
import { Preparer } from './prepare.js';
import { BacktestRunner } from './runner.js';
import { Trials } from './trials.js';

/** Rehearses past runs under a changed agent, and reports how they differ. */
export const backtests: Feature = {
  uses: [feedback],
  async findCandidate(db, id) {
    const row = await db.selectFrom('backtests').select('candidate').where('id', '=', id).executeTakeFirst();
    return unpack(row?.candidate ?? null) ?? undefined;
  },
  providers: [Backtests, Estimator, Preparer, Trials],
  controllers: [BacktestsController],
  plugin: BacktestRunner,
};
