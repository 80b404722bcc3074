// What a test runner's output says, and the pieces that the readers of each runner's format share.

export interface Failure {
  name: string;
  /** Places as `file:line`, the innermost first. Some may be in a library. */
  frames: string[];
  message: string[];
}

export const OUTCOMES = ['failed', 'passed', 'skipped'] as const;
export const UNITS = ['Tests', 'Files', 'Packages'] as const;

export interface Count {
  unit: (typeof UNITS)[number];
  outcome: (typeof OUTCOMES)[number];
  count: number;
}

export interface Report {
  failures: Failure[];
  /** The runner's totals. There are none if it did not get to its end. */
  counts: Count[];
}

/**
 * Finds one runner's report in lines that have no colour codes. One command may start several runners, so every
 * reader sees all the lines, and must pass over those of the others.
 */
export type Reader = (lines: string[]) => Report;

/** The total of a runner that says in words that it found no tests. */
export const NO_TESTS: Count = { unit: 'Tests', outcome: 'passed', count: 0 };

const OUTCOME_WORDS: [RegExp, Count['outcome']][] = [
  [/^(fail|error|cancelled)/, 'failed'],
  [/^(pass|xpassed)/, 'passed'],
  [/^(skip|todo|pending|ignored|xfailed)/, 'skipped'],
];

/** Reads totals such as `2 failed, 1 passed`. A word that names no outcome is left out. */
export function countsIn(text: string, unit: Count['unit'] = 'Tests'): Count[] {
  return [...text.matchAll(/\b(\d+) ([a-z]+)/g)].flatMap(([, count, word = '']) => {
    const outcome = OUTCOME_WORDS.find(([words]) => words.test(word))?.[1];
    return outcome ? [{ unit, outcome, count: Number(count) }] : [];
  });
}

/** The groups of each line that matches. */
export function matchesOf(lines: string[], pattern: RegExp): string[][] {
  return lines.flatMap((line) => {
    const match = pattern.exec(line);
    return match ? [match.slice(1)] : [];
  });
}

export interface Section {
  /** The groups of its heading. */
  groups: (string | undefined)[];
  body: string[];
  /** The lines between the section before and this one. */
  before: string[];
}

/** A section runs from a heading to the next one, or to a line that matches `end`. */
export function sectionsOf(lines: string[], heading: RegExp, end?: RegExp): Section[] {
  const sections: Section[] = [];
  let between: string[] = [];
  let open = between;
  for (const line of lines) {
    const match = heading.exec(line);
    if (match) {
      open = [];
      sections.push({ groups: match.slice(1), body: open, before: between });
      between = [];
      continue;
    }
    if (end?.test(line)) open = between;
    open.push(line);
  }
  return sections;
}

/** The lines before the first one that matches. */
export function linesUntil(lines: string[], end: RegExp): string[] {
  const at = lines.findIndex((line) => end.test(line));
  return at < 0 ? lines : lines.slice(0, at);
}

/** The `file:line` of each line that has one. `place` has a group for each of the two. */
export function framesIn(lines: string[], place: RegExp): string[] {
  return matchesOf(lines, place).map(([file, line]) => `${file}:${line}`);
}

export const JS_PLACE = /(?:^|[\s('])([^\s(')]+):(\d+):\d+[)']?(?: \{)?$/;
const JS_FRAME = /^\s*(at .*(:\d+|\))( \{)?|❯ .*:\d+)$/;
const QUOTED_SOURCE = /^\s*(> *)?\d+ ?\|( |$)|^\s+\| +\^/;

/** Takes apart a JavaScript error as it is printed: its message, perhaps some source, and its stack. */
export function readJsError(lines: string[]): Omit<Failure, 'name'> {
  const head = linesUntil(lines, JS_FRAME);
  const rest = lines.slice(head.length);
  const causes = rest.filter((line) => /^\s*(\[cause\]|Caused by): /.test(line));
  return {
    message: [...head.filter((line) => !QUOTED_SOURCE.test(line)), ...causes],
    frames: framesIn(
      rest.filter((line) => JS_FRAME.test(line)),
      JS_PLACE,
    ),
  };
}

/** Removes the indentation that all the lines share. */
export function dedent(lines: string[]): string[] {
  const indent = lines.reduce(
    (least, line) => (line ? Math.min(least, line.search(/\S|$/)) : least),
    Infinity,
  );
  return lines.map((line) => line.slice(indent));
}
