import { z } from 'zod';
import { MAX_JSON_DEPTH, fitsDepth } from './depth.js';
import { isJsonObject } from './json-object.js';
import { inexactNumbersIn, requireExactNumbers } from './numbers.js';

export type JsonObject = Record<string, unknown>;

export { isJsonObject };

export const JsonObject = z.record(z.string(), z.unknown());

/** `JSON.parse` for text from outside. Throws a `SyntaxError`, also for a number that would be rounded. */
export function parseJson(text: string): unknown {
  const value = parseShallow(text);
  requireExactNumbers(text);
  return value;
}

/** Parses JSON that cannot be asked for again. A number that would be rounded becomes a string of its digits. */
export function parseKeepingDigits(text: string): unknown {
  const value = parseShallow(text);
  let [quoted, from] = ['', 0];
  for (const [start, end] of inexactNumbersIn(text))
    [quoted, from] = [`${quoted}${text.slice(from, start)}"${text.slice(start, end)}"`, end];
  return from === 0 ? value : JSON.parse(quoted + text.slice(from));
}

/** The object or list that a text spells, or else the text: "007" and "null" may well be meant as text. */
export function dataIn(text: string): unknown {
  try {
    return /^\s*[[{]/.test(text) ? parseKeepingDigits(text) : text;
  } catch {
    return text;
  }
}

function parseShallow(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!fitsDepth(value)) throw new SyntaxError(`nested more than ${MAX_JSON_DEPTH} levels deep`);
  return value;
}
