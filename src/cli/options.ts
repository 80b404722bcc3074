import { type Command, InvalidArgumentError, Option } from 'commander';
import { z } from 'zod';
import { parseJson } from '../domain/json.js';
import { toIsoTime } from '../domain/scalars.js';

export const EXIT = { ok: 0, failed: 1, error: 2, waiting: 3, cancelled: 4, conflict: 5 } as const;

export function wholeNumber(max: number, min = 0) {
  return (text: string) => {
    if (!/^\d+$/.test(text) || Number(text) > max || Number(text) < min)
      throw new InvalidArgumentError(`Expected a number from ${min} to ${max}.`);
    return Number(text);
  };
}

export function dollars(text: string): number {
  if (!/^\$?(\d+\.?\d*|\.\d+)$/.test(text))
    throw new InvalidArgumentError('Expected an amount, such as 0.50.');
  return Number(text.replace('$', ''));
}

/** A number from 0 to 1, which may be written as a percentage. */
export function share(text: string): number {
  const [, digits, percent] = /^(\d+\.?\d*|\.\d+)(%?)$/.exec(text) ?? [];
  const value = Number(digits) / (percent ? 100 : 1);
  if (!(value <= 1))
    throw new InvalidArgumentError('Expected a number from 0 to 1, or a percentage such as 5%.');
  return value;
}

export function jsonObject(text: string): Record<string, unknown> {
  try {
    if (text.trimStart().startsWith('{')) return parseJson(text) as Record<string, unknown>;
  } catch (error) {
    throw new InvalidArgumentError(`Expected a JSON object: ${(error as Error).message}.`);
  }
  throw new InvalidArgumentError('Expected a JSON object, such as \'{"amount": 3}\'.');
}

export const repeated = (text: string, earlier: string[] = []) => [...earlier, text];

export function names(text: string, earlier: string[] = []): string[] {
  const given = text.split(',').map((name) => name.trim());
  if (!given.every((name) => /^[\w-]{1,64}$/.test(name)))
    throw new InvalidArgumentError('Expected names of letters, digits, "_" or "-".');
  return [...earlier, ...given];
}

export function label(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new InvalidArgumentError('Expected NAME=VALUE.');
  return { ...earlier, [name]: value };
}

/** Commander keeps the last of a repeated option, so `--tool a --tool b` would silently leave out `a`. */
export function refuseRepeats(command: Command, ...optionNames: string[]): Command {
  const given = new Set<string>();
  for (const name of optionNames)
    command.on(`option:${name}`, () => {
      if (given.has(name)) command.error(`error: --${name} takes one value, and was given twice`);
      given.add(name);
    });
  return command;
}

const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

function spanMs(text: string): number | undefined {
  const [, amount, unit] = /^(\d{1,5})([smhd])$/i.exec(text) ?? [];
  return unit ? Number(amount) * UNIT_MS[unit.toLowerCase() as 's'] : undefined;
}

const LocalTime = z.iso.datetime({ local: true, offset: true });

/** A time with no zone is in this machine's. */
function timeOf(text: string): string | undefined {
  const iso = toIsoTime(text);
  return LocalTime.safeParse(iso).success ? new Date(iso).toISOString() : undefined;
}

/** "2h" means that long ago. A bare date is for the service to read. */
export function moment(text: string): string {
  const ago = spanMs(text);
  if (ago !== undefined) return new Date(Date.now() - ago).toISOString();
  if (!/^\d{4}-\d\d-\d\d/.test(text))
    throw new InvalidArgumentError('Expected an age such as 2h or 7d, or a date such as 2030-01-31.');
  return timeOf(text) ?? text;
}

/** "2h" means that long from now. */
export function laterMoment(text: string): string {
  const ahead = spanMs(text);
  const time = ahead === undefined ? timeOf(text) : new Date(Date.now() + ahead).toISOString();
  if (!time)
    throw new InvalidArgumentError('Expected a delay such as 2h or 7d, or a time such as 2030-01-31T09:00.');
  return time;
}

export const dataOption = () => new Option('--data <folder>', 'where state is kept').default('./.perdure');
export const configOption = () =>
  new Option('--config <file>', 'the config file (default: ./perdure.yaml, if there is one)');
export const jsonOption = () => new Option('--json', 'print JSON');
export const rehearseOption = () =>
  new Option('--rehearse', 'hold back every call that would change something outside the run');
export const modeOption = () =>
  new Option('--mode <mode>', 'what code may touch').choices(['plan', 'build', 'build-unsafe']);

export const examples = (...lines: string[]) => `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
