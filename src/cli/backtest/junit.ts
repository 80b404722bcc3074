// A backtest as a JUnit report, which fails exactly when the command does.
import { oneLine } from '../../sdk/client/format.js';
import type { Backtest, BacktestRun } from '../../sdk/client/index.js';
import { newJunitReport, xmlText } from '../junit.js';
import { describeJudgement, describeTried } from '../../sdk/reports/figures.js';
import { findingsOf } from '../../sdk/reports/findings.js';
import type { Outcome } from './outcome.js';
import { describeSummary } from './report.js';

/** It has a case for the backtest as a whole, and one for each run. */
export function junitOf(backtest: Backtest, { faults, isTolerated }: Outcome): string {
  const report = newJunitReport();
  const suite = report.testSuite().name(xmlText(`Backtest of ${describeTried(backtest)}`));
  const addCase = (name: string) => suite.testCase().className('backtest').name(xmlText(name));
  const whole = addCase('the backtest as a whole').standardOutput(
    `${backtest.id}: ${describeSummary(backtest.summary)}`,
  );
  if (faults.length > 0) whole.failure(faults.join(' '));
  for (const run of backtest.runs) {
    const test = addCase(`${run.run_id} ${oneLine(run.task, 80)}`).standardOutput(xmlText(detailsOf(run)));
    const message = xmlText([...new Set(findingsOf(run).map(({ title }) => title))].join('; '));
    if (run.unpaid) test.error(message);
    else if (run.verdict === 'not_run' || run.verdict === null) test.skipped();
    else if (run.verdict !== 'same' && !isTolerated) test.failure(message, run.verdict);
  }
  return report.build();
}

function detailsOf(run: BacktestRun): string {
  const { verdict, rehearsal_id, answers, judgement } = run;
  return [
    `${verdict ?? 'not yet known'}${rehearsal_id ? ` in ${rehearsal_id}` : ''}`,
    ...findingsOf(run).flatMap(({ title, details }) => [title, ...details.map((detail) => `  ${detail}`)]),
    ...(answers?.differ
      ? [`Original: ${answers.before ?? '(none)'}`, `Candidate: ${answers.after ?? '(none)'}`]
      : []),
    ...(judgement ? [describeJudgement(judgement)] : []),
  ].join('\n');
}
