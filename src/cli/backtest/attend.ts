// Waits for a backtest, and hands its report to a person or to CI.
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { usd, usdLimit } from '../../sdk/client/format.js';
import type { Backtest, BacktestInfo, Perdure } from '../../sdk/client/index.js';
import { note, printJson, printLines, rewriteLine } from '../terminal/output.js';
import { outcomeOf } from './outcome.js';
import { describeSummary, reportOf } from './report.js';

/** Where standard error is a log, progress is written at most this often. */
const LOG_EVERY_MS = 10_000;
const DEFAULT_WIDTH = 100;
const MAX_WIDTH = 140;

export interface ReportOptions {
  tolerate?: number;
  full?: boolean;
  junit?: string;
  json?: boolean;
  /** The service ends with this command, and its data too, so the report suggests no other command. */
  isScratch?: boolean;
  /** What was said before it started, which the report repeats beside its verdict. */
  warnings?: string[];
}

/** The report so far, with all of its runs. */
export async function readReport(client: Perdure, id: string): Promise<Backtest> {
  const report = await client.backtest(id);
  while (report.next_cursor !== null) {
    const page = await client.backtest(id, { cursor: report.next_cursor });
    report.runs.push(...page.runs);
    report.next_cursor = page.next_cursor;
  }
  return report;
}

/** Shows progress on standard error until the backtest has ended. */
export async function awaitReport(client: Perdure, id: string): Promise<Backtest> {
  const { isTTY } = process.stderr;
  let logged = { line: '', at: 0 };
  const onProgress = (info: BacktestInfo) => {
    const line = describeProgress(info);
    if (isTTY) return rewriteLine(line);
    if (info.ended_at !== null || line === logged.line || Date.now() - logged.at < LOG_EVERY_MS) return;
    logged = { line, at: Date.now() };
    note(line);
  };
  const onRetry = (_error: unknown, failures: number) =>
    failures === 3 && note('The service cannot be reached. Still trying…', 'yellow');
  return client.waitForBacktest(id, { onProgress, onRetry }).finally(() => isTTY && rewriteLine(''));
}

function describeProgress({ status, summary, total, cost_usd, budget }: BacktestInfo): string {
  if (status === 'queued') return 'Waiting for its turn…';
  const done = summary.same + summary.changed + summary.failed + summary.not_run;
  return `${done}/${total} · ${describeSummary(summary)} · ${usd(cost_usd)} of ${usdLimit(budget.max_usd)}`;
}

/** Prints the report, and sets the exit code. */
export async function presentReport(backtest: Backtest, options: ReportOptions): Promise<void> {
  const outcome = outcomeOf(backtest, options.tolerate);
  const width = Math.min(process.stdout.columns || DEFAULT_WIDTH, MAX_WIDTH);
  const { full: isFull, isScratch, warnings = [] } = options;
  const { faults } = outcome;
  if (options.json) printJson({ ...backtest, passed: faults.length === 0, faults, warnings });
  else printLines(reportOf(backtest, outcome, { width, isFull, isScratch, warnings }));
  if (options.junit) {
    const { junitOf } = await import('./junit.js');
    await mkdir(dirname(options.junit), { recursive: true });
    await writeFile(options.junit, junitOf(backtest, outcome));
  }
  process.exitCode = outcome.exitCode;
}
