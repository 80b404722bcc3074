// Shows passages of a file with their line numbers: those that an edit changed, or the one that it came nearest to.
import { sliceText } from '../../../domain/text.js';

export type Span = [start: number, end: number];

/** Where a span is. Lines count from 1, and `column` is that of its start, from 0. */
export interface Lines {
  first: number;
  last: number;
  column: number;
}

const MAX_LINE_CHARS = 240;
const MAX_CHANGES_SHOWN = 3;
/** Of a longer change, which the model has just written, only this many lines at each end are shown. */
const END_LINES = 3;
const MAX_NEAREST_LINES = 20;
/** The share of the wanted text that a passage must have to be worth showing. */
const MIN_LIKENESS = 0.5;

/** The spans must be in order. */
export function linesOfSpans(text: string, spans: Span[]): Lines[] {
  let [line, lineStart, lineEnd] = [1, 0, text.indexOf('\n')];
  const lineAt = (offset: number) => {
    for (; lineEnd >= 0 && lineEnd < offset; lineEnd = text.indexOf('\n', lineStart)) {
      line += 1;
      lineStart = lineEnd + 1;
    }
    return line;
  };
  return spans.map(([start, end]) => {
    const first = lineAt(start);
    const column = start - lineStart;
    return { first, column, last: lineAt(Math.max(start, end - 1)) };
  });
}

/** The changed lines, with one line before and after. */
export function showChanges(text: string, changes: Lines[]): string {
  const shown = changes.slice(0, MAX_CHANGES_SHOWN);
  const lines = firstLines(text, (shown.at(-1)?.last ?? 0) + 1);
  const columns = new Map<number, number>();
  for (const { first, last, column } of shown)
    for (let line = Math.max(1, first - 1); line <= Math.min(last + 1, lines.length); line++)
      if (line < first - 1 + END_LINES || line > last + 1 - END_LINES)
        columns.set(line, columns.get(line) || (line === first ? column : 0));

  const rows = [...columns].flatMap(([line, column], at) => [
    ...(at > 0 && !columns.has(line - 1) ? ['…'] : []),
    numbered(lines, line, column),
  ]);
  const more = changes.length > shown.length ? [`[And ${changes.length - shown.length} more.]`] : [];
  return [...rows, ...more].join('\n') || '(The file is empty.)';
}

/** Words the passage of `text` that is most like `wanted`, if any is much like it. */
export function describeNearest(text: string, wanted: string): string | undefined {
  const span = findNearest(text, wanted);
  const [where] = linesOfSpans(text, span ? [span] : []);
  if (!span || !where) return undefined;
  const { first, last, column } = where;
  const lines = firstLines(text, last);

  // Of a long passage, the part to see is where it first differs.
  const wantedLines = new Set(wanted.split(/\r?\n/));
  const differs =
    first + 1 + lines.slice(first).findIndex((line) => !wantedLines.has(line.replace(/\r$/, '')));
  const from = Math.max(first, Math.min(differs - END_LINES, last - MAX_NEAREST_LINES + 1));
  const rows = [];
  for (let line = from; line <= Math.min(last, from + MAX_NEAREST_LINES - 1); line++)
    rows.push(numbered(lines, line, line === first ? column : 0));

  const isSpacing = text.slice(...span).replace(/\s+/g, '') === wanted.replace(/\s+/g, '');
  const part = rows.length <= last - first ? `, in lines ${first} to ${last},` : '';
  return `The nearest passage${part} ${isSpacing ? 'differs only in white space' : 'is'}:\n${rows.join('\n')}`;
}

function firstLines(text: string, count: number): string[] {
  return text === '' ? [] : text.replace(/^\uFEFF|\n$/g, '').split('\n', count);
}

/** A long line is shown from a little before `column`. */
function numbered(lines: string[], line: number, column: number): string {
  const whole = (lines[line - 1] ?? '').replace(/\r$/, '');
  const start = Math.max(0, Math.min(column - MAX_LINE_CHARS / 4, whole.length - MAX_LINE_CHARS));
  const { text, end } = sliceText(whole, start, MAX_LINE_CHARS);
  return `${line}|${start > 0 ? '…' : ''}${text}${end < whole.length ? '…' : ''}`;
}

const GRAM_CHARS = 3;
const HASH_BITS = 18;

/**
 * Slides a window of the length of `wanted` along `text`, and keeps count of the runs of three characters that the two
 * share. Each step adds one run and drops one, so the work is linear in the file, whatever is wanted.
 */
function findNearest(text: string, wanted: string): Span | undefined {
  const missing = new Int32Array(2 ** HASH_BITS);
  let length = 0;
  forEachGram(wanted, (hash) => {
    missing[hash] = (missing[hash] ?? 0) + 1;
    length += 1;
  });
  if (length === 0) return undefined;

  const [hashes, starts] = [new Int32Array(length), new Int32Array(length)];
  let [seen, shared, mostShared] = [0, 0, 0];
  let best: Span | undefined;
  forEachGram(text, (hash, start, end) => {
    const slot = seen % length;
    if (seen >= length) {
      const dropped = hashes[slot] ?? 0;
      if ((missing[dropped] = (missing[dropped] ?? 0) + 1) > 0) shared -= 1;
    }
    if ((missing[hash] = (missing[hash] ?? 0) - 1) >= 0) shared += 1;
    hashes[slot] = hash;
    starts[slot] = start;
    seen += 1;
    if (shared <= mostShared) return;
    mostShared = shared;
    best = [starts[seen < length ? 0 : seen % length] ?? 0, end];
  });
  return mostShared >= length * MIN_LIKENESS ? best : undefined;
}

/** Visits each run of three characters. White space and the case of ASCII letters are ignored. */
function forEachGram(text: string, visit: (hash: number, start: number, end: number) => void): void {
  let [gram, count, start, middle] = [0, 0, 0, 0];
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code <= 0x20 || code === 0xa0) continue;
    gram = ((gram << 10) | ((code >= 0x41 && code <= 0x5a ? code + 0x20 : code) & 0x3ff)) & (2 ** 30 - 1);
    if (++count >= GRAM_CHARS) visit(Math.imul(gram, 0x9e3779b1) >>> (32 - HASH_BITS), start, at + 1);
    start = middle;
    middle = at;
  }
}
