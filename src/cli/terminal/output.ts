import { styleText } from 'node:util';
import Table from 'cli-table3';
import { visible } from '../../sdk/client/format.js';

// Results go to standard output, and all else to standard error. Both pass through `safe`,
// since a model or a tool could otherwise move the cursor and forge a question.

export type Style = 'bold' | 'dim' | 'red' | 'green' | 'yellow' | 'cyan';

// eslint-disable-next-line no-control-regex -- the escape character is what it looks for
const COLOUR_CODES = /\u001b\[[\d;]*m/g;

export const safe = (text: string) => visible(text.replace(COLOUR_CODES, '').replace(/\r\n?/g, '\n'));

function paint(stream: NodeJS.WriteStream, text: string, style?: Style): string {
  return style && stream.isTTY && stream.hasColors()
    ? styleText(style, text, { validateStream: false })
    : text;
}

let isMidLine = false;

/** Writes streamed text to standard error, with no line break added. */
export function stream(text: string, style?: Style): void {
  if (text === '') return;
  process.stderr.write(paint(process.stderr, safe(text), style));
  isMidLine = !/[\r\n]$/.test(text);
}

export function endLine(): void {
  if (isMidLine) stream('\n');
}

export function note(line: string, style?: Style): void {
  endLine();
  stream(`${line}\n`, style);
}

export function print(line: string, style?: Style): void {
  endLine();
  process.stdout.write(`${paint(process.stdout, safe(line), style)}\n`);
}

/** A line whose parts each have their own style. */
export type Line = (string | [text: string, style: Style | undefined])[];

export function printLines(lines: Line[]): void {
  const shown = (part: Line[number]) =>
    typeof part === 'string' ? safe(part) : paint(process.stdout, safe(part[0]), part[1]);
  endLine();
  for (const line of lines) process.stdout.write(`${line.map(shown).join('')}\n`);
}

/** Writes over the line that standard error is on, which must be a terminal. An empty text leaves it blank. */
export function rewriteLine(text: string): void {
  process.stderr.cursorTo(0);
  process.stderr.clearLine(1);
  isMidLine = false;
  stream(text.slice(0, (process.stderr.columns || 80) - 1), 'dim');
}

/** Prints the text unchanged into a pipe, since a program is reading it. */
export function printExact(text: string): void {
  if (process.stdout.isTTY) print(text);
  else process.stdout.write(text.endsWith('\n') ? text : `${text}\n`);
}

export const printJson = (value: unknown) => printExact(JSON.stringify(value, null, 2));

const BORDERS = [
  'top',
  'top-mid',
  'top-left',
  'top-right',
  'bottom',
  'bottom-mid',
  'bottom-left',
  'bottom-right',
  'left',
  'left-mid',
  'mid',
  'mid-mid',
  'right',
  'right-mid',
  'middle',
];

export function printTable(head: string[], rows: (string | number)[][]): void {
  const table = new Table({
    chars: Object.fromEntries(BORDERS.map((name) => [name, ''])),
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 2 },
  });
  for (const row of [head, ...rows]) table.push(row.map((cell) => safe(String(cell))));
  table
    .toString()
    .split('\n')
    .forEach((line, index) => print(line.trimEnd(), index === 0 ? 'bold' : undefined));
}

export function showPatch(patch: string, show = note): void {
  const styles: Record<string, Style> = { '+': 'green', '-': 'red', '@': 'cyan' };
  for (const line of patch.trimEnd().split(/\r?\n/))
    show(visible(line), /^(---|\+\+\+) /.test(line) ? 'bold' : styles[line.charAt(0)]);
}
