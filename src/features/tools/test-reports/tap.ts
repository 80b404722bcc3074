// TAP, as `node --test`, tape and others write it, and the spec form of `node --test`.
import {
  type Count,
  type Failure,
  JS_PLACE,
  type Reader,
  type Section,
  countsIn,
  dedent,
  framesIn,
  linesUntil,
  matchesOf,
  readJsError,
  sectionsOf,
} from './report.js';

const TEST_POINT = /^( *)(not )?ok \d+(?: -)?(?: (.*))?$/;
const SUBTEST = /^( *)# Subtest: (.*)/;
const NOT_RUN = /(^|\s)# (skip|todo)/i;
/** All that Node says of a test file that did not load or that died. The cause is in what the file printed. */
const FILE_FAILED = /^\s*'?test failed'?$/;
/** The keys of a diagnostic that tell the model nothing, or that are read for the place. */
const UNSHOWN_KEYS = 'duration_ms type failureType code name location at stack source error'.split(' ');

export const readTap: Reader = (lines) => {
  if (!lines.some((line) => /^(TAP version \d+|1\.\.\d+)$/.test(line))) return { failures: [], counts: [] };
  // A diagnostic ends at "...", and the comments that announce the next test follow it.
  const points = sectionsOf(lines, TEST_POINT, /^ *(\.\.\.$|# Subtest: )/);
  const failures: Failure[] = [];
  let parents: { depth: number; name: string }[] = [];
  let title: string | undefined;
  let earlierBody: string[] = [];
  for (const point of points) {
    const [indent = '', not, name = ''] = point.groups;
    for (const [spaces = '', subtest = ''] of matchesOf(point.before, SUBTEST))
      parents = [
        ...parents.filter(({ depth }) => depth < spaces.length),
        { depth: spaces.length, name: subtest },
      ];
    // tape names each test in a comment above its assertions.
    title = commentsIn([...earlierBody, ...point.before]).at(-1) ?? title;
    earlierBody = not ? [] : point.body;
    if (!not || NOT_RUN.test(name)) continue;

    const fields = fieldsOf(point.body);
    if (fields.get('failureType')?.[0] === 'subtestsFailed') continue;
    const above = parents.filter(({ depth }) => depth < indent.length).map((parent) => parent.name);
    const path = parents.length === 0 && title && fields.has('at') ? [title, name] : [...above, name];
    failures.push({ name: path.join(' > ').replace(/\\([#\\])/g, '$1'), ...explain(point, fields) });
  }
  const counts = nodeCounts(lines, '#');
  return { failures, counts: counts.length > 0 ? counts : countPoints(lines, points) };
};

function commentsIn(lines: string[]): string[] {
  return matchesOf(lines, /^ *# ?(?! ?Subtest: )(.*)/).map(([text = '']) => text);
}

/** A diagnostic only looks like YAML: Node and tape write its values as JavaScript. */
function fieldsOf(body: string[]): Map<string, string[]> {
  if (body[0]?.trim() !== '---') return new Map();
  const fields = sectionsOf(dedent(body.slice(1)), /^(\w+): *(.*)/).map(
    ({ groups: [key = '', value = ''], body }) => {
      const isBlock = /^([|>][-+]?)?$/.test(value);
      const isProse = ['error', 'name', 'failureType'].includes(key);
      return [
        key,
        isBlock ? dedent(body) : [isProse ? value.replace(/^(['"`])(.*)\1$/, '$2') : value],
      ] as const;
    },
  );
  return new Map(fields.filter(([, value]) => value[0] !== '~'));
}

function explain({ before, body }: Section, fields: Map<string, string[]>): Omit<Failure, 'name'> {
  if (fields.size === 0) return { frames: [], message: commentsIn(body) };
  const field = (key: string) => fields.get(key) ?? [];
  const [first, ...rest] = field('error');
  const error = first === undefined ? [] : [[...field('name'), first].join(': '), ...rest];
  const hasValues = error.some((line) => /^\+ actual - expected| !==? /.test(line));
  const others = [...fields]
    .filter(
      ([key]) => !UNSHOWN_KEYS.includes(key) && !(hasValues && /^(expected|actual|operator)$/.test(key)),
    )
    .flatMap(([key, value]) =>
      value.length === 1 ? [`${key}: ${value[0]}`] : [`${key}:`, ...value.map((line) => `  ${line}`)],
    );
  const printed = readJsError(FILE_FAILED.test(first ?? '') ? commentsIn(before) : []);
  const frames = [...printed.frames, ...framesIn([...field('stack'), ...field('at')], JS_PLACE)];
  return {
    frames: withDeclaration(frames, field('location')),
    message: [...(printed.message.length > 0 ? printed.message : error), ...others],
  };
}

/** Adds where the test is declared, unless the stack has a more exact place in that file. */
function withDeclaration(frames: string[], location: string[]): string[] {
  const fileOf = (frame: string) => frame.slice(0, frame.lastIndexOf(':'));
  const declared = framesIn(location, JS_PLACE);
  return [
    ...frames,
    ...declared.filter((place) => !frames.some((frame) => fileOf(frame).endsWith(fileOf(place)))),
  ];
}

/** Totals such as `# pass 2`. */
function nodeCounts(lines: string[], mark: string): Count[] {
  const total = new RegExp(`^${mark} (pass|fail|cancelled|skipped|todo) +(\\d+)$`);
  return matchesOf(lines, total).flatMap(([word, count]) => countsIn(`${count} ${word}`));
}

/** For a producer that prints no totals. Its plan says whether it got to its end. */
function countPoints(lines: string[], points: Section[]): Count[] {
  const outermost = points.filter(({ groups }) => groups[0] === '');
  const planned = matchesOf(lines, /^1\.\.(\d+)/).reduce((sum, [count]) => sum + Number(count), 0);
  if (planned !== outermost.length) return [];
  return outermost.map(({ groups: [, not, name = ''] }) => ({
    unit: 'Tests',
    outcome: NOT_RUN.test(name) ? 'skipped' : not ? 'failed' : 'passed',
    count: 1,
  }));
}

export const readNodeSpec: Reader = (lines) => {
  const all = sectionsOf(lines, /^ *([✔✖▶﹣⚠]) (.*)/, /^\S/).flatMap(
    ({ groups: [mark, text = ''], ...section }) => {
      const name = mark === '✖' ? /^(.*) \([\d.]+ms\)$/.exec(text)?.[1] : undefined;
      return name === undefined ? [] : [{ name, ...section }];
    },
  );
  const printedBy = new Map(all.toReversed().map(({ name, before }) => [name, before]));
  // The failures are listed again at the end, with their places. A run that was cut short has no such list.
  const listed = all.filter(({ before }) => before.at(-1)?.startsWith('test at '));
  const failures = (listed.length > 0 ? listed : all).map(({ name, body, before }) => {
    const printed = FILE_FAILED.test(body[0] ?? '') ? (printedBy.get(name) ?? []) : [];
    const { frames, message } = readJsError(printed.some(Boolean) ? linesUntil(printed, /^test at /) : body);
    return { name, message, frames: withDeclaration(frames, before.slice(-1)) };
  });
  return { failures, counts: nodeCounts(lines, 'ℹ') };
};
