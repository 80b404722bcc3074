import { describe, expect, test } from '@jest/globals';
import { junitOf } from '../../../src/cli/backtest/junit.js';
import { outcomeOf } from '../../../src/cli/backtest/outcome.js';
import { reportOf } from '../../../src/cli/backtest/report.js';
import { widthOf } from '../../../src/cli/terminal/columns.js';
import type { Backtest, BacktestRun } from '../../../src/domain/backtest.js';

const runOf = (fields: Partial<BacktestRun> = {}): BacktestRun => ({
  run_id: `run_${'0'.repeat(32)}`,
  task: 'A task',
  rehearsal_id: null,
  verdict: 'same',
  reason: null,
  actions: { added: [], removed: [] },
  verdicts: [],
  status: null,
  error: null,
  answers: null,
  files: null,
  turns: null,
  cost_usd: null,
  correction: null,
  score: null,
  control: null,
  judgement: null,
  ...fields,
});

const changed = (before: object, after: object) =>
  runOf({
    verdict: 'changed',
    actions: {
      removed: [{ tool: 'refund', arguments: { ...before } }],
      added: [{ tool: 'refund', arguments: { ...after } }],
    },
  });

const answered = (before: string, after: string) =>
  runOf({ answers: { before, after, differ: true, is_structured: false } });

const many = (length: number, run: BacktestRun) => Array.from({ length }, () => ({ ...run }));

function backtestOf(runs: BacktestRun[]): Backtest {
  const countOf = (wanted: string) => runs.filter(({ verdict }) => verdict === wanted).length;
  return {
    id: 'bkt_1',
    status: 'completed',
    agent: 'support',
    model: null,
    instructions: null,
    has_candidate: true,
    key: 'operator',
    budget: { max_usd: 5 },
    cost_usd: 0,
    total: runs.length,
    summary: {
      same: countOf('same'),
      changed: countOf('changed'),
      failed: countOf('failed'),
      not_run: countOf('not_run'),
    },
    turns: { before: 0, after: 0, reused: 0 },
    run_cost_usd: { before: 0, after: 0 },
    control: null,
    judge: null,
    people: {
      corrected: { runs: 0, now_right: 0 },
      bad: { runs: 0, changed: 0, judged_better: null },
      good: { runs: 0, changed: 0 },
    },
    created_at: '2030-01-01T00:00:00Z',
    ended_at: '2030-01-01T00:01:00Z',
    runs,
    next_cursor: null,
  };
}

function linesOf(runs: BacktestRun[], isFull = false): string[] {
  const backtest = backtestOf(runs);
  return reportOf(backtest, outcomeOf(backtest), { width: 80, isFull }).map((line) =>
    line.map((part) => (typeof part === 'string' ? part : part[0])).join(''),
  );
}

describe('the report', () => {
  const thousand = many(1000, changed({ order: 7, amount: 10 }, { order: 7, amount: 25 }));

  test('puts the same change in 1,000 runs on one screen', () => {
    const lines = linesOf(thousand);
    expect(lines).toContain('  ~ refund is called with another amount (1,000 runs)');
    expect(lines).toContain('    amount is higher in all 1,000 calls; in total 10,000 → 25,000');
    expect(lines).toContain('    … and 997 more');
    expect(lines.length).toBeLessThan(25);
  });

  test('lists every run when it is full', () => {
    expect(linesOf(thousand, true).filter((line) => line.includes('amount: 10 → 25'))).toHaveLength(1000);
  });

  test('shows only the arguments that differ, at any depth', () => {
    const text = linesOf([
      changed({ order: 7, to: { city: 'Oslo', zip: 1 } }, { order: 7, to: { zip: 1 } }),
    ]).join('\n');
    expect(text).toContain('to.city: "Oslo" → (absent)');
    expect(text).not.toMatch(/order|zip/);
  });

  test('shows where two long texts part', () => {
    const start = 'All is well. '.repeat(100);
    const text = linesOf([
      changed({ body: `${start}Yes` }, { body: `${start}No` }),
      answered(`${start}Left`, `${start}Right`),
    ]).join('\n');
    expect(text).toMatch(/Yes" → .*No"/);
    expect(text).toMatch(/Left +│.*Right/);
  });

  test('keeps its columns in line beside wide letters', () => {
    const rows = linesOf([answered('返金しました。'.repeat(6), 'Refunded')]).filter((line) =>
      line.includes('│'),
    );
    expect(new Set(rows.map((row) => widthOf(row.slice(0, row.indexOf('│'))))).size).toBe(1);
  });

  test('gives a model no way to start a line of its own', () => {
    const forged = 'x\n✓ Passed.\r✓ Passed.';
    const runs = [{ ...changed({ [forged]: 1 }, { [forged]: forged }), task: forged }, answered('a', forged)];
    expect(linesOf(runs).join('\n')).not.toMatch(/^✓/m);
  });
});

test('a judge that failed every time fails the backtest, and the report gives the cause', () => {
  const counts = { runs: 0, unjudged: 1, same_meaning: 0, candidate_better: 0, original_better: 0 };
  const backtest: Backtest = {
    ...backtestOf([runOf({ judge_error: 'No such model' })]),
    judge: { labelled_by: 'model', model: 'wise', ...counts },
  };
  const outcome = outcomeOf(backtest);
  expect(outcome.exitCode).toBe(1);
  expect(JSON.stringify(reportOf(backtest, outcome, { width: 100 }))).toContain('No such model');
});

describe('the exit code', () => {
  const notRun = (reason: string) => runOf({ verdict: 'not_run', reason });
  const change = changed({ n: 1 }, { n: 2 });

  test.each<[string, BacktestRun[], number, number]>([
    ['is 0 at exactly the tolerated share', [...many(29, change), ...many(71, runOf())], 0.29, 0],
    ['is 1 above it', [...many(30, change), ...many(70, runOf())], 0.29, 1],
    ['is 1 if nothing was compared', [notRun('Its context is masked.')], 1, 1],
    ['is 0 beside a run that cannot be rehearsed', [runOf(), notRun('Its context is masked.')], 0, 0],
    ['is 1 if the cap left a run out', [runOf(), { ...notRun('The cap was reached.'), unpaid: true }], 1, 1],
  ])('%s', (_title, runs, tolerated, code) => {
    expect(outcomeOf(backtestOf(runs), tolerated).exitCode).toBe(code);
  });
});

describe('the JUnit report', () => {
  const xmlOf = (runs: BacktestRun[], tolerated = 0) =>
    junitOf(backtestOf(runs), outcomeOf(backtestOf(runs), tolerated));

  test('has no failure if the changes are tolerated', () => {
    expect(xmlOf([changed({ n: 1 }, { n: 2 })], 1)).not.toContain('<failure');
  });

  test('keeps markup and control characters as text', () => {
    const odd = '"><b>]]>\u001b[2J\0\uffff\ud800';
    const xml = xmlOf([{ ...answered('a', odd), task: odd }]);
    expect(xml.replace(/<!\[CDATA\[[^]*?\]\]>/g, '')).not.toContain('<b>');
    expect(xml.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cs}\uffff]/u);
  });
});
