// Puts the differences between a run and its rehearsal into words, and groups those that are alike.
import stringify from 'safe-stable-stringify';
import { type ChangedAction, pairActions } from '../../domain/actions.js';
import { isJsonObject } from '../../domain/json-object.js';
import type { JsonObject } from '../../domain/json.js';
import { sliceText } from '../../domain/text.js';
import { VERDICT_WORDS, count, oneLine } from '../client/format.js';
import type { BacktestRun } from '../client/index.js';

type Style = 'green' | 'yellow' | 'red';

const MAX_VALUE_CHARS = 60;
const MAX_DETAIL_CHARS = 200;
/** How much of what two texts share is shown before the place where they differ. */
const LEAD_CHARS = 20;

export const TOPICS = ['Actions', 'Verdicts', 'Endings', 'Structured answers', 'Files', 'Not run'] as const;

/** One way in which one run differs. */
export interface Finding {
  topic: (typeof TOPICS)[number];
  /** Findings that have the same title are the same change. */
  title: string;
  style: Style;
  details: string[];
  /** The arguments that differ, if it is a changed action. */
  changes?: Change[];
}

/** A value is undefined where the argument is absent. */
interface Change {
  path: string;
  before: unknown;
  after: unknown;
}

export interface Group extends Pick<Finding, 'topic' | 'title' | 'style'> {
  runs: Map<BacktestRun, Finding[]>;
}

export function findingsOf(run: BacktestRun): Finding[] {
  if (run.verdict === 'not_run')
    return [{ topic: 'Not run', title: oneLine(run.reason ?? '', 300), style: 'yellow', details: [] }];
  return [
    ...ofActions(run),
    ...ofVerdicts(run),
    ...ofEnding(run),
    ...ofStructuredAnswer(run),
    ...ofFiles(run),
  ];
}

/** The groups with the most runs come first. */
export function groupFindings(runs: BacktestRun[]): Group[] {
  const groups = new Map<string, Group>();
  for (const run of runs)
    for (const finding of findingsOf(run)) {
      const { topic, title, style } = finding;
      // Two reasons that differ only in the run or the amount that they name are one reason.
      const key = `${topic} ${topic === 'Not run' ? title.replace(/run_\w+|\$[\d.,]+/g, '') : title}`;
      const group: Group = groups.get(key) ?? { topic, title, style, runs: new Map() };
      group.runs.set(run, [...(group.runs.get(run) ?? []), finding]);
      groups.set(key, group);
    }
  return [...groups.values()].sort((a, b) => b.runs.size - a.runs.size);
}

/** Says which way each numeric argument of a group's calls has moved. */
export function trendsOf({ runs }: Group): string[] {
  const changes = [...runs.values()].flat().flatMap((finding) => finding.changes ?? []);
  return [...new Set(changes.map(({ path }) => path))].flatMap((path) => {
    const own = changes.filter((change) => change.path === path);
    const moves = own.flatMap(({ before, after }) =>
      typeof before === 'number' && typeof after === 'number' ? [{ before, after }] : [],
    );
    if (moves.length < 2 || moves.length < own.length) return [];
    const higher = moves.filter(({ before, after }) => after > before).length;
    const lower = moves.length - higher;
    const everyCall = moves.length === 2 ? 'both calls' : `all ${count(moves.length, 'call')}`;
    const direction =
      higher > 0 && lower > 0
        ? `higher in ${higher} and lower in ${lower} of ${count(moves.length, 'call')}`
        : `${higher > 0 ? 'higher' : 'lower'} in ${everyCall}`;
    const total = (side: 'before' | 'after') =>
      moves.reduce((sum, move) => sum + move[side], 0).toLocaleString('en', { maximumSignificantDigits: 12 });
    return [
      `${oneLine(path, MAX_VALUE_CHARS)} is ${direction}; in total ${total('before')} → ${total('after')}`,
    ];
  });
}

/** Drops the start that two texts share, if they would otherwise be cut before they differ. */
export function fromFirstDifference(before: string, after: string, maxChars: number): [string, string] {
  let shared = 0;
  while (shared < before.length && before[shared] === after[shared]) shared++;
  if (shared < maxChars / 2 || Math.max(before.length, after.length) <= maxChars) return [before, after];
  const rest = (text: string) => `…${sliceText(text, Math.max(0, shared - LEAD_CHARS), text.length).text}`;
  return [rest(before), rest(after)];
}

function ofActions({ actions }: BacktestRun): Finding[] {
  const { added, removed, changed } = pairActions(actions);
  const whole = (title: string, style: Style, args: JsonObject): Finding => ({
    topic: 'Actions',
    title,
    style,
    details: [describeArguments(args)],
  });
  return [
    ...added.map((action) => whole(`+ ${action.tool} is now called`, 'green', action.arguments)),
    ...removed.map((action) => whole(`- ${action.tool} is no longer called`, 'red', action.arguments)),
    ...changed.map(ofChangedAction),
  ];
}

function ofChangedAction({ tool, before, after }: ChangedAction): Finding {
  const changes = changesBetween(before, after);
  const title = `~ ${tool} is called with another ${namesOf(changes)}`;
  return { topic: 'Actions', title, style: 'yellow', details: changes.map(describeChange), changes };
}

function ofVerdicts({ verdicts }: BacktestRun): Finding[] {
  return verdicts.map(({ tool, arguments: args, before, after, reason }) => ({
    topic: 'Verdicts',
    title: `! ${tool} was ${VERDICT_WORDS[before]}, and would now be ${VERDICT_WORDS[after]}`,
    style: after === 'deny' ? 'red' : 'yellow',
    details: [describeArguments(args), oneLine(reason, MAX_DETAIL_CHARS)].filter(Boolean),
  }));
}

function ofEnding({ verdict, status, error }: BacktestRun): Finding[] {
  if (verdict === 'failed') {
    const details = error ? [oneLine(error.message, MAX_DETAIL_CHARS)] : [];
    return [
      { topic: 'Endings', title: `✗ now fails with ${error?.code ?? 'no error'}`, style: 'red', details },
    ];
  }
  if (status?.after !== 'completed' || status.before === 'completed') return [];
  const was = status.before === 'failed' ? 'failed' : `was ${status.before}`;
  return [{ topic: 'Endings', title: `✓ ${was} before, and now completes`, style: 'green', details: [] }];
}

function ofStructuredAnswer({ answers }: BacktestRun): Finding[] {
  if (!answers?.differ || !answers.is_structured || answers.before === null || answers.after === null)
    return [];
  const changes = changesBetween(dataOf(answers.before), dataOf(answers.after));
  const title = `~ the answer has another ${namesOf(changes)}`;
  return [
    { topic: 'Structured answers', title, style: 'yellow', details: changes.map(describeChange), changes },
  ];
}

/** A long answer has been cut, and is then no longer JSON. */
function dataOf(answer: string): unknown {
  try {
    return JSON.parse(answer);
  } catch {
    return answer;
  }
}

function ofFiles({ files }: BacktestRun): Finding[] {
  const of = (paths: string[] = [], style: Style, titleOf: (path: string) => string) =>
    paths.map((path): Finding => ({
      topic: 'Files',
      title: titleOf(oneLine(path, 100)),
      style,
      details: [],
    }));
  return [
    ...of(files?.added, 'green', (path) => `+ ${path} is new`),
    ...of(files?.removed, 'red', (path) => `- ${path} is missing`),
    ...of(files?.changed, 'yellow', (path) => `~ ${path} differs`),
  ];
}

export function changesBetween(before: unknown, after: unknown, path: string[] = []): Change[] {
  if (stringify(before) === stringify(after)) return [];
  if (!isJsonObject(before) || !isJsonObject(after))
    return [{ path: path.join('.') || 'value', before, after }];
  const [was, now] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...was.keys(), ...now.keys()])]
    .sort()
    .flatMap((name) => changesBetween(was.get(name), now.get(name), [...path, name]));
}

const namesOf = (changes: Change[]) =>
  oneLine(new Intl.ListFormat('en-GB').format(changes.map(({ path }) => path)), 100) || 'value';

function describeChange({ path, before, after }: Change): string {
  const textOf = (value: unknown) => (value === undefined ? '(absent)' : JSON.stringify(value));
  const sides = fromFirstDifference(textOf(before), textOf(after), MAX_VALUE_CHARS);
  return `${oneLine(path, MAX_VALUE_CHARS)}: ${sides.map(cutValue).join(' → ')}`;
}

/** Keeps a value's spaces as they are, since they may be all that differs. */
const cutValue = (text: string) =>
  text.length > MAX_VALUE_CHARS ? `${sliceText(text, 0, MAX_VALUE_CHARS - 1).text}…` : text;

function describeArguments(args: JsonObject): string {
  const listed = Object.entries(args).map(([name, value]) => `${name}: ${cutValue(JSON.stringify(value))}`);
  return oneLine(listed.join(', '), MAX_DETAIL_CHARS) || '(no arguments)';
}
