// Decides whether a backtest passes.
import { count, percent, usdLimit } from '../../sdk/client/format.js';
import type { Backtest } from '../../sdk/client/index.js';
import { EXIT } from '../options.js';

export interface Outcome {
  /** Why it does not pass, in sentences. */
  faults: string[];
  /** A sentence that says how many runs differ. */
  headline: string;
  /** Whether few enough runs differ. */
  isTolerated: boolean;
  exitCode: number;
}

/** `tolerated` is the share of the compared runs that may have changed or failed. */
export function outcomeOf(backtest: Backtest, tolerated = 0): Outcome {
  const { status, summary, runs, budget, judge, ended_at } = backtest;
  const differing = summary.changed + summary.failed;
  const compared = summary.same + differing;
  const unpaid = runs.filter((run) => run.unpaid).length;
  // A percentage such as 29% is not exact as a float.
  const isTolerated = differing <= tolerated * compared + 1e-9;
  const what = [summary.changed > 0 && 'changed', summary.failed > 0 && 'failed']
    .filter(Boolean)
    .join(' or ');
  const limit = `, ${isTolerated ? 'within' : 'over'} the ${Number((tolerated * 100).toFixed(4))}% that is tolerated`;
  const headline =
    differing === 0
      ? `${compared === 1 ? 'The run is' : `All ${count(compared, 'run')} are`} the same.`
      : `${differing.toLocaleString('en')} of ${count(compared, 'run')} ${what} (${percent(differing / compared)})${tolerated > 0 ? limit : ''}.`;
  const faults = [
    ended_at === null && 'It has not ended.',
    status === 'cancelled' && 'It was cancelled.',
    ended_at !== null && compared === 0 && 'No run was compared.',
    !isTolerated && headline,
    judge !== null && judge.runs === 0 && judge.unjudged > 0 && 'The judge failed every time.',
    unpaid > 0 &&
      `${count(unpaid, 'run')} could not be paid for within the cap of ${usdLimit(budget.max_usd)}.`,
  ].filter((fault) => fault !== false);
  const failing = ended_at === null ? EXIT.waiting : status === 'cancelled' ? EXIT.cancelled : EXIT.failed;
  return { faults, headline, isTolerated, exitCode: faults.length === 0 ? EXIT.ok : failing };
}
