// pytest and unittest.
import {
  type Count,
  NO_TESTS,
  type Reader,
  countsIn,
  framesIn,
  linesUntil,
  matchesOf,
  sectionsOf,
} from './report.js';

const TRACEBACK_PLACE = /^(?:E| ) +File "(.+)", line (\d+)/;
const PYTEST_TOTALS = /^(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in [\d.]+s\b/;

export const readPytest: Reader = (lines) => {
  const detailed = sectionsOf(
    lines,
    /^=+ (FAILURES|ERRORS) =+$/,
    /^=+ (short test|warnings|PASSES|XFAIL|slowest)/,
  )
    .flatMap(({ body }) =>
      sectionsOf(linesUntil(body, PYTEST_TOTALS), /^_+ (?!_ )(.+) _+$/, /^(-+ Captured|=+ .* =+$)/),
    )
    .map(({ groups: [name = ''], body }) => {
      const marked = matchesOf(body, /^E(?: {3}(.*))?$/).map(([text = '']) => text);
      const frames = [...framesIn(body, /^(\S+\.\w+):(\d+):(?: |$)/), ...framesIn(body, TRACEBACK_PLACE)];
      return { name, frames: frames.reverse(), message: marked.length > 0 ? marked : body };
    });
  // With `--tb=no` there is only the short summary. A test's parameters may have " - " in them.
  const brief = sectionsOf(lines, /^=+ short test summary info =+$/, PYTEST_TOTALS)
    .flatMap(({ body }) => matchesOf(body, /^(?:FAILED|ERROR) ([^\s[]+(?:\[.*?\])?)(?: - (.*))?$/))
    .map(([name = '', message]) => ({ name, frames: [], message: message ? [message] : [] }));
  const counts = matchesOf(lines, PYTEST_TOTALS).flatMap(([text = '']) => [NO_TESTS, ...countsIn(text)]);
  return { failures: detailed.length > 0 ? detailed : brief, counts };
};

export const readUnittest: Reader = (lines) => {
  const failures = sectionsOf(lines, /^={70}$/, /^Ran \d+ tests? in /).flatMap(({ body }) => {
    const name = /^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (.+)/.exec(body[0] ?? '')?.[1];
    if (name === undefined) return [];
    const rule = /^-{70}$/;
    const traceback = linesUntil(body.slice(linesUntil(body, rule).length + 1), rule);
    // The error is what follows the last frame and its source, which are indented.
    const last = traceback.slice(traceback.findLastIndex((line) => TRACEBACK_PLACE.test(line)) + 1);
    const message = last.slice(linesUntil(last, /^\S/).length);
    return [{ name, frames: framesIn(traceback, TRACEBACK_PLACE).reverse(), message }];
  });
  const counts = sectionsOf(lines, /^Ran (\d+) tests? in [\d.]+s$/).flatMap(
    ({ groups: [ran], body }): Count[] => {
      const verdict = body.slice(0, 2).join(' ').replace('expected failures', 'skipped');
      const others = countsIn(verdict.replace(/\b([a-z]+)=(\d+)/g, '$2 $1'));
      // Each subtest that fails is counted, so there can be more failures than tests.
      const passed = others.reduce((left, { count }) => left - count, Number(ran));
      return [...others, { unit: 'Tests', outcome: 'passed', count: Math.max(0, passed) }];
    },
  );
  return { failures, counts };
};
