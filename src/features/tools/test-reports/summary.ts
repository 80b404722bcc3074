// Turns the output of a test command into what a model needs of it: the totals and the failures.
import { cutMiddle, sliceText } from '../../../domain/text.js';
import { readCargo, readGo } from './compiled.js';
import { readJest, readMocha, readVitest } from './javascript.js';
import { readPytest, readUnittest } from './python.js';
import { type Count, type Failure, OUTCOMES, UNITS, dedent } from './report.js';
import { readNodeSpec, readTap } from './tap.js';

const READERS = [
  readTap,
  readNodeSpec,
  readJest,
  readVitest,
  readMocha,
  readPytest,
  readUnittest,
  readGo,
  readCargo,
];

/** Lines are cut to this before they are read, which also bounds the work of each pattern. */
const MAX_LINE_CHARS = 400;
const MAX_MESSAGE_CHARS = 1500;
/** Once the messages have taken this much, further failures are only named. */
const ALL_MESSAGES_CHARS = 6000;
const MAX_NAMED = 40;
const UNRECOGNISED_CHARS = { passed: 2000, failed: 8000 };
const LAST_LINES_CHARS = 2000;

const LIBRARY = /^(\/|\.\.\/|<|node:|[a-z]+:\/\/)|(^|\/)(node_modules|site-packages|dist-packages)\//;
const PASSING =
  /^\s*(ok \d|[✔✓√] |PASS |--- PASS|test .* \.\.\. ok$|(---|\.\.\.|type: 'test')$|duration_ms: )|^\S+ PASSED /;

export interface TestRun {
  code: number;
  /** It has no colour codes, and is already redacted, since it is cut here. */
  output: string;
  wasStopped?: boolean;
  /** The absolute path of the folder in which the command ran. Places are given from there. */
  folder: string;
}

export interface Summary {
  verdict: 'PASSED' | 'FAILED' | 'NO TESTS RAN';
  text: string;
  /** Whether `text` holds all of the output. */
  isWhole: boolean;
}

export function summarise({ code, output, wasStopped = false, folder }: TestRun): Summary {
  const printed = output.split(/\r*\n|\r/);
  const lines = printed.map(clip);
  const reports = READERS.map((read) => read(lines));
  const counts = reports.flatMap((report) => report.counts);
  const found = reports.flatMap((report) => report.failures);
  // A pipe into another program hides the exit code, and may cut off the totals, so the output is believed too.
  const reportsFailure = counts.length > 0 ? counts.some(isOfFailures) : found.length > 0;
  const hasFailed = code !== 0 || wasStopped || reportsFailure;
  const failures = hasFailed ? distinct(found.map((each) => show(each, folder))) : [];
  const isEmpty = counts.length > 0 && counts.every(({ count }) => count === 0) && failures.length === 0;
  const verdict = isEmpty && !wasStopped ? 'NO TESTS RAN' : hasFailed ? 'FAILED' : 'PASSED';

  if (failures.length === 0 && (counts.length === 0 || isEmpty)) {
    const isTap = lines.some((line) => line.startsWith('TAP version'));
    const shown = hasFailed && isTap ? withoutPasses(printed) : output.trim();
    const text = cutMiddle(shown, UNRECOGNISED_CHARS[hasFailed ? 'failed' : 'passed']);
    return { verdict, text, isWhole: text === output.trim() };
  }

  const parts = [describeCounts(counts)];
  if (code === 0 && reportsFailure) parts.push('The exit code is 0, but the output reports failures.');
  parts.push(...describeFailures(failures));
  const hasUnnamed = reports.some((each) => each.counts.some(isOfFailures) && each.failures.length === 0);
  if (hasFailed && (failures.length === 0 || hasUnnamed)) {
    // The cause may be anywhere, as when a check of coverage fails or a reporter's form is unknown.
    const rest = cutMiddle(withoutPasses(printed), UNRECOGNISED_CHARS.failed);
    parts.push(
      `The command failed for a cause that is not named above. Its output, without passes:\n${rest}`,
    );
  } else if (wasStopped || counts.length === 0 || failures.some(({ message }) => !message)) {
    parts.push(`The output ends:\n${endOf(withoutPasses(lines))}`);
  }
  return { verdict, text: parts.filter(Boolean).join('\n'), isWhole: false };
}

const isOfFailures = ({ outcome, count }: Count) => outcome === 'failed' && count > 0;

function clip(line: string): string {
  return line.length > MAX_LINE_CHARS ? `${sliceText(line, 0, MAX_LINE_CHARS).text}…` : line.trimEnd();
}

interface Shown {
  heading: string;
  message: string;
}

function show({ name, frames, message }: Failure, folder: string): Shown {
  const own = frames
    .map((frame) => frame.replace(/^file:\/\//, ''))
    .map((frame) => (frame.startsWith(`${folder}/`) ? frame.slice(folder.length + 1) : frame))
    .filter((frame) => !LIBRARY.test(frame));
  // Where the error was thrown, and the line of the test that led there.
  const place = [...new Set([own[0], own.at(-1)])].join(', from ');
  const text = dedent(message.filter(Boolean)).join('\n');
  return {
    heading: `- ${clip(name)}${place ? ` (${place})` : ''}`,
    message: cutMiddle(text, MAX_MESSAGE_CHARS).replace(/^(?=.)/gm, '  '),
  };
}

/** Some runners print each failure twice. */
function distinct(failures: Shown[]): Shown[] {
  return [...new Map(failures.map((failure) => [failure.heading + failure.message, failure])).values()];
}

function describeCounts(counts: Count[]): string {
  return UNITS.flatMap((unit) => {
    const totals = OUTCOMES.flatMap((outcome) => {
      const total = counts.reduce(
        (sum, each) => sum + (each.unit === unit && each.outcome === outcome ? each.count : 0),
        0,
      );
      return total > 0 ? [`${total} ${outcome}`] : [];
    });
    return totals.length > 0 ? [`${unit}: ${totals.join(', ')}.`] : [];
  }).join(' ');
}

function describeFailures(failures: Shown[]): string[] {
  const lines: string[] = [];
  let room = ALL_MESSAGES_CHARS;
  for (const [at, { heading, message }] of failures.slice(0, MAX_NAMED).entries()) {
    lines.push(heading);
    if (room <= 0) continue;
    const shown = message && message === failures[at - 1]?.message ? '  (the same)' : message;
    lines.push(shown);
    room -= shown.length;
  }
  return failures.length > MAX_NAMED
    ? [...lines, `[And ${failures.length - MAX_NAMED} more failures.]`]
    : lines;
}

function withoutPasses(lines: string[]): string {
  const isOfPass = (line: string, at: number) =>
    PASSING.test(line) || (/^ *# Subtest: /.test(line) && PASSING.test(lines[at + 1] ?? ''));
  return lines.filter((line, at) => line !== '' && !isOfPass(line, at)).join('\n');
}

function endOf(text: string): string {
  return text.length > LAST_LINES_CHARS
    ? text.slice(text.indexOf('\n', text.length - LAST_LINES_CHARS) + 1)
    : text;
}
