// Lays out a backtest's report for a terminal: the summary, what differs, the figures, and whether it passes.
import { GOOD_SCORE } from '../../domain/feedback.js';
import { describeJudgement, describeTried, figuresOf } from '../../sdk/reports/figures.js';
import {
  type Group,
  TOPICS,
  fromFirstDifference,
  groupFindings,
  trendsOf,
} from '../../sdk/reports/findings.js';
import { count, oneLine } from '../../sdk/client/format.js';
import type { Backtest, BacktestInfo, BacktestRun } from '../../sdk/client/index.js';
import { padTo, wrap } from '../terminal/columns.js';
import type { Line, Style } from '../terminal/output.js';
import type { Outcome } from './outcome.js';

const BAR_CELLS = 40;

/** How much is shown of a report that is not full, so that its length does not grow with the number of runs. */
const BRIEF = { groups: 6, runs: 3, details: 4, answers: 3, answerLines: 5 };

export interface Layout {
  width: number;
  isFull?: boolean;
  /** Leaves out the commands that show more. */
  isScratch?: boolean;
  warnings?: string[];
}

const SHARES = [
  { verdict: 'same', label: 'same', cell: '░', style: 'green' },
  { verdict: 'changed', label: 'changed', cell: '█', style: 'yellow' },
  { verdict: 'failed', label: 'failed', cell: '▓', style: 'red' },
  { verdict: 'not_run', label: 'not run', cell: '·', style: 'dim' },
] as const;

export function describeSummary(summary: BacktestInfo['summary']): string {
  return SHARES.map(({ verdict, label }) => `${summary[verdict].toLocaleString('en')} ${label}`).join(', ');
}

export function reportOf(backtest: Backtest, outcome: Outcome, layout: Layout): Line[] {
  const page = new Page(layout);
  const groups = groupFindings(backtest.runs);
  page.add([], [[`Backtest of ${describeTried(backtest)}`, 'bold']], [[backtest.id, 'dim']], []);
  page.add(barOf(backtest, layout.width));
  for (const topic of TOPICS) addGroups(page, topic, groups);
  addAnswers(page, backtest.runs);
  addFigures(page, backtest);
  page.add([]);
  if (page.isAbridged && !layout.isScratch)
    page.add([[`To see all of it: perdure backtests show ${backtest.id} --full`, 'dim']]);
  const example = backtest.runs.find(({ verdict }) => verdict === 'changed' || verdict === 'failed');
  if (example?.rehearsal_id && !layout.isScratch)
    page.add([[`To see a rehearsal’s steps: perdure show ${example.rehearsal_id}`, 'dim']]);
  for (const warning of layout.warnings ?? []) page.paragraph(0, warning, 'yellow');
  if (outcome.faults.length === 0) page.add([[`✓ Passed. ${outcome.headline}`, 'green']]);
  else page.add([[`✗ Not passed. ${outcome.faults.join(' ')}`, 'red']]);
  return page.lines;
}

class Page {
  readonly lines: Line[] = [];
  isAbridged = false;

  constructor(readonly layout: Layout) {}

  add(...lines: Line[]): void {
    this.lines.push(...lines);
  }

  heading(title: string, aside = ''): void {
    this.add([], [[title, 'bold'], ...(aside ? [[`  ${aside}`, 'dim'] satisfies Line[number]] : [])]);
  }

  paragraph(indent: number, text: string, style?: Style): void {
    for (const line of wrap(text, Math.max(20, this.layout.width - indent)))
      this.add([' '.repeat(indent), [line, style]]);
  }

  /** The items that there is room for. */
  first<Item>(items: Item[], kind: keyof typeof BRIEF): Item[] {
    const shown = this.layout.isFull ? items : items.slice(0, BRIEF[kind]);
    this.isAbridged ||= shown.length < items.length;
    return shown;
  }

  /** Adds the items that there is room for, and then says how many more there are. */
  list<Item>(items: Item[], kind: keyof typeof BRIEF, indent: number, addItem: (item: Item) => void): void {
    const shown = this.first(items, kind);
    shown.forEach(addItem);
    const left = items.length - shown.length;
    if (left > 0) this.paragraph(indent, `… and ${left.toLocaleString('en')} more`, 'dim');
  }

  /** Names a run, with what people have said of it. */
  run(indent: number, { run_id, task, score, correction }: BacktestRun): void {
    const marks = [
      score !== null && (score >= GOOD_SCORE ? 'rated good' : 'rated bad'),
      correction && 'corrected',
    ];
    const said = marks.some(Boolean) ? `  [${marks.filter(Boolean).join(', ')}]` : '';
    const room = Math.max(20, this.layout.width - indent - run_id.length - said.length - 2);
    this.add([' '.repeat(indent), [run_id, 'dim'], `  ${oneLine(task, room)}`, [said, 'cyan']]);
  }
}

function barOf({ summary, total }: Backtest, width: number): Line {
  const words = describeSummary(summary);
  const cells = Math.max(10, Math.min(BAR_CELLS, width - words.length - 8));
  // A single changed run among thousands still gets a cell.
  const bar = SHARES.map(({ verdict, cell, style }): Line[number] => [
    summary[verdict] === 0 ? '' : cell.repeat(Math.max(1, Math.round((cells * summary[verdict]) / total))),
    style,
  ]);
  return ['  ', ...bar, [`  ${words}`, 'bold']];
}

function addGroups(page: Page, topic: Group['topic'], all: Group[]): void {
  const groups = all.filter((group) => group.topic === topic);
  if (groups.length === 0) return;
  page.heading(topic, topic === 'Files' ? 'these alone do not make a run count as changed' : '');
  page.list(groups, 'groups', 2, (group) => {
    page.paragraph(2, `${group.title} (${count(group.runs.size, 'run')})`, group.style);
    for (const trend of trendsOf(group)) page.paragraph(4, trend, 'bold');
    page.list([...group.runs], 'runs', 4, ([run, findings]) => {
      page.run(4, run);
      const details = findings.flatMap((finding) => finding.details);
      page.list(details, 'details', 6, (detail) => page.add([`      ${detail}`]));
    });
  });
}

/** The answers that most need a look come first. */
function rankOf({ judgement, verdict }: BacktestRun): number {
  const signs = [judgement?.better === 'original', judgement?.same_meaning === false, verdict !== 'same'];
  return signs.filter(Boolean).length;
}

function addAnswers(page: Page, all: BacktestRun[]): void {
  const isWorthShowing = ({ answers, judgement }: BacktestRun) =>
    answers?.differ && (judgement !== null || (!answers.is_structured && answers.after !== null));
  const runs = all.filter(isWorthShowing).sort((a, b) => rankOf(b) - rankOf(a));
  if (runs.length === 0) return;
  page.heading(
    'Answers',
    `differ in ${count(runs.length, 'run')}; wording alone does not make a run count as changed`,
  );
  const column = Math.max(16, Math.floor((page.layout.width - 7) / 2));
  const row = (left: string, right: string, style?: Style): Line => [
    '    ',
    [padTo(left, column), style],
    [' │', 'dim'],
    [right && ` ${right}`, style],
  ];
  const linesOf = (text: string) => {
    const lines = wrap(text, column);
    const shown = page.first(lines, 'answerLines');
    return shown.length < lines.length ? [...shown, '…'] : shown;
  };
  page.add(row('Original', 'Candidate', 'bold'));
  page.list(runs, 'answers', 2, (run) => {
    const room = page.layout.isFull ? Infinity : column * (BRIEF.answerLines - 1);
    const [before, after] = fromFirstDifference(
      run.answers?.before ?? '(none)',
      run.answers?.after ?? '(none)',
      room,
    );
    const [left, right] = [linesOf(before), linesOf(after)];
    page.run(2, run);
    for (let index = 0; index < Math.max(left.length, right.length); index++)
      page.add(row(left[index] ?? '', right[index] ?? ''));
    if (run.judgement) page.paragraph(4, describeJudgement(run.judgement), 'cyan');
  });
}

function addFigures(page: Page, backtest: Backtest): void {
  page.add([]);
  for (const [label, sentences] of Object.entries(figuresOf(backtest)))
    for (const [index, line] of sentences
      .flatMap((each) => wrap(each, Math.max(20, page.layout.width - 9)))
      .entries())
      page.add([[padTo(index === 0 ? label : '', 9), 'bold'], line]);
}
