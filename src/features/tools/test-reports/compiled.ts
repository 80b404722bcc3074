// `go test` and `cargo test`, with the errors of their compilers.
import {
  type Count,
  type Failure,
  NO_TESTS,
  type Reader,
  countsIn,
  dedent,
  framesIn,
  linesUntil,
  matchesOf,
  sectionsOf,
} from './report.js';

const GO_PACKAGE = /^(ok {2}|FAIL|\? {3})\t(\S+)(.*)/;
const GO_TEST = /^ *(?:=== (?:RUN|CONT|NAME|PAUSE) +|--- (PASS|FAIL|SKIP): )(\S+)/;
const GO_PLACE = /^\s*(\S+\.go):(\d+)/;
const GO_UNBUILT = / \[(build|setup) failed\]$/;
const GO_PANIC = /^(panic|fatal error): /;

export const readGo: Reader = (lines) => {
  // The errors of the linker and those about imports have no place, so only a verdict shows that they are Go's.
  const hasUnbuilt = lines.some((line) => GO_UNBUILT.test(line));
  const unbuilt = sectionsOf(lines, /^# \[?([^\s\]]+)\]?(?: \[.*\])?$/, /^(FAIL|ok {2}|\? {3}|--- |=== |$)/)
    .filter(({ body: [first] }) => first !== undefined && (hasUnbuilt || GO_PLACE.test(first)))
    .map(({ groups: [name], body }) => ({ name: `${name} does not build`, frames: [], message: body }));

  // A package's line comes after its output, and has no body.
  const packages = sectionsOf(lines, GO_PACKAGE, /^/);
  const counts: Count[] = [];
  const failures = packages.flatMap(({ groups: [verdict, name = '', rest = ''], before }) => {
    if (rest.includes('[no test')) counts.push(NO_TESTS);
    else counts.push({ unit: 'Packages', outcome: verdict === 'FAIL' ? 'failed' : 'passed', count: 1 });
    if (verdict !== 'FAIL' || (GO_UNBUILT.test(rest) && unbuilt.length > 0)) return [];
    const found = goFailures(before).map((failure) => ({ ...failure, name: `${failure.name} (${name})` }));
    return found.length > 0 ? found : [{ name, frames: [], message: before.slice(-20) }];
  });
  // Only `-v` names the tests that pass, and without them a count of tests would mislead.
  if (packages.length > 0 && lines.some((line) => line.startsWith('=== RUN ')))
    for (const [word = ''] of matchesOf(lines, /^--- (PASS|FAIL|SKIP): /))
      counts.push(...countsIn(`1 ${word.toLowerCase()}`));
  return { failures: [...unbuilt, ...failures], counts };
};

function goFailures(lines: string[]): Failure[] {
  const beforePanic = linesUntil(lines, GO_PANIC);
  // With `-v`, a test's log comes before its verdict, and may be mixed with those of others.
  const logs = new Map<string, string[][]>();
  const failed: string[] = [];
  for (const { groups, body } of sectionsOf(beforePanic, GO_TEST, /^(FAIL$|exit status |coverage: )/)) {
    const [verdict, name = ''] = groups;
    if (!logs.get(name)?.push(body)) logs.set(name, [body]);
    if (verdict === 'FAIL') failed.push(name);
  }
  const panic = goPanic(lines.slice(beforePanic.length));
  const failures = failed.flatMap((name, at) => {
    const message = (logs.get(name) ?? []).flatMap(dedent);
    const isExplainedElsewhere = failed[at + 1]?.startsWith(`${name}/`) || name === panic?.name;
    if (message.length === 0 && isExplainedElsewhere) return [];
    return [{ name, frames: framesIn(message, GO_PLACE).slice(0, 1), message }];
  });
  return panic ? [...failures, panic] : failures;
}

function goPanic(lines: string[]): Failure | undefined {
  if (lines.length === 0) return undefined;
  const [[name = 'A panic'] = []] = matchesOf(lines, /^\S+\.((?:Test|Example|Fuzz)\w*)[.(]/);
  const frames = framesIn(lines, GO_PLACE).filter((frame) => !frame.startsWith('_testmain.go'));
  return { name, frames, message: linesUntil(lines, /^goroutine \d+/) };
}

const RUST_PANIC = /^thread '.*' (?:\(\d+\) )?panicked at (\S+):(\d+):\d+:$/;
const AFTER_RUST_ERROR = /^(warning|For more|Some errors|failures:| +(Compiling|Running|Doc-tests) )/;

export const readCargo: Reader = (lines) => {
  const printed = new Map(
    sectionsOf(lines, /^---- (.+) stdout ----$/, /^(failures|successes):$/).map(({ groups, body }) => [
      groups[0],
      body,
    ]),
  );
  const listed = sectionsOf(lines, /^failures:$/, /^(?! {4})/).flatMap(({ body }) => dedent(body));
  const named = matchesOf(lines, /^test (.+?)(?: - should panic)? \.\.\. FAILED$/).map(([name = '']) => name);
  const failures = [...new Set([...named, ...listed])].map((name) => {
    const body = printed.get(name) ?? [];
    const fromPanic = body.slice(body.findIndex((line) => RUST_PANIC.test(line)) + 1);
    const message = linesUntil(fromPanic, /^stack backtrace:/).filter(
      (line) => !line.startsWith('note: run with'),
    );
    return { name, frames: framesIn(body, RUST_PANIC), message };
  });

  // An error of the compiler has a place, and that of a test program that died has a cause.
  const errors = sectionsOf(lines, /^(error(?:\[E\d+\])?: .*)/, AFTER_RUST_ERROR)
    .filter(({ body }) => /^ *--> /.test(body[0] ?? '') || body[1] === 'Caused by:')
    .map(({ groups: [name = ''], body }) => ({
      name,
      frames: framesIn(body.slice(0, 1), /--> (\S+):(\d+):\d+$/),
      message: body.slice(1),
    }));
  const counts = matchesOf(lines, /^test result: \w+\. (.*)/).flatMap(([text = '']) => countsIn(text));
  const unbuilt = new Set(matchesOf(lines, /^error: could not compile `(.+?)`/).flat());
  if (unbuilt.size > 0) counts.push({ unit: 'Packages', outcome: 'failed', count: unbuilt.size });
  return { failures: [...failures, ...errors], counts };
};
