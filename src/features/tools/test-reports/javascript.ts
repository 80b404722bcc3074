// The default reporters of Jest, Vitest and Mocha.
import {
  type Count,
  type Failure,
  NO_TESTS,
  type Reader,
  countsIn,
  linesUntil,
  matchesOf,
  readJsError,
  sectionsOf,
} from './report.js';

function totalsOf(lines: string[], patterns: { tests: RegExp; files: RegExp; none: RegExp }): Count[] {
  return [
    ...matchesOf(lines, patterns.tests).flatMap(([text = '']) => countsIn(text)),
    ...matchesOf(lines, patterns.files).flatMap(([text = '']) => countsIn(text, 'Files')),
    ...matchesOf(lines, patterns.none).map(() => NO_TESTS),
  ];
}

export const readJest: Reader = (lines) => {
  const failures = sectionsOf(lines, /^ ?FAIL +(.+)/, /^( ?PASS |Test Suites: |Summary of all)/).flatMap(
    ({ groups: [heading = ''], body: ofFile }) => {
      // A project's name may stand before the file, and a duration after it.
      const file = heading.replace(/ \(.*/, '').split(' ').at(-1) ?? '';
      return sectionsOf(ofFile, /^ {2}● (?!Console$)(.+)/, /^( {2})?\S/).map(
        ({ groups: [name = ''], body }) => {
          // A page of general advice comes before the syntax error itself.
          const isAdvice = body[1]?.includes('Jest encountered an unexpected token');
          const { frames, message } = readJsError(
            isAdvice ? body.slice(body.indexOf('    Details:') + 1) : body,
          );
          return { name, message, frames: withFile(frames, file) };
        },
      );
    },
  );
  const counts = totalsOf(lines, {
    tests: /^Tests: +(\d.* total)$/,
    files: /^Test Suites: +(\d.* total)$/,
    none: /^No tests found, exiting/,
  });
  return { failures, counts };
};

/** A file that did not compile is in no frame of the stack. */
function withFile(frames: string[], file: string): string[] {
  const path = file.replace(/^\.\//, '');
  return frames.some((frame) => frame.includes(path)) ? frames : [...frames, path];
}

export const readVitest: Reader = (lines) => {
  const start = lines.findIndex((line) => /^⎯+ (Failed|Unhandled) /.test(line));
  const heading = /^ FAIL {2}(.+)|^⎯+ (Unhandled (?:Rejection|Error)|Uncaught Exception) ⎯/;
  const failures: Failure[] = [];
  let error: Omit<Failure, 'name'> = { frames: [], message: [] };
  // Tests that failed with the same error are listed together above it.
  for (const { groups, body } of sectionsOf(
    start < 0 ? [] : lines.slice(start),
    heading,
    /^⎯/,
  ).toReversed()) {
    if (body.length > 0) error = readJsError(body);
    failures.push({ name: (groups[0] ?? groups[1] ?? '').replace(/ \[ .* \]$/, ''), ...error });
  }
  const counts = totalsOf(lines, {
    tests: /^ +Tests {2}(\d.*\))$/,
    files: /^ +Test Files {2}(\d.*\))$/,
    none: /^No test files found, exiting/,
  });
  return { failures: failures.reverse(), counts };
};

export const readMocha: Reader = (lines) => {
  const passing = /^ {2}\d+ passing \(/;
  if (!lines.some((line) => passing.test(line))) return { failures: [], counts: [] };
  const failures = sectionsOf(lines, /^ {2}\d+ failing$/, passing)
    .flatMap(({ body }) => sectionsOf(body, /^ {2}\d+\) (.*)/))
    .flatMap(({ groups: [first = ''], body }) => {
      // The title has a line for each suite, and ends with a colon.
      const all = [first, ...body];
      const length = linesUntil(all, /:$/).length + 1;
      if (length > all.length) return [];
      const name = all.slice(0, length).map((line) => line.trim());
      return [{ name: name.join(' > ').slice(0, -1), ...readJsError(all.slice(length)) }];
    });
  const totals = matchesOf(lines, /^ {2}(\d+ (?:passing|pending|failing))(?: \(\w+\))?$/);
  return { failures, counts: totals.flatMap(([text = '']) => countsIn(text)) };
};
