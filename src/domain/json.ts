import { z } from 'zod';

/** Deeper values overflow the stack of whatever walks them next. */
const MAX_JSON_DEPTH = 100;

export type JsonObject = Record<string, unknown>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export const JsonObject = z.record(z.string(), z.unknown());

/** `JSON.parse` for text from outside. Throws a `SyntaxError`. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!fitsDepth(value, MAX_JSON_DEPTH))
    throw new SyntaxError(`nested more than ${MAX_JSON_DEPTH} levels deep`);
  return value;
}

function fitsDepth(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return levels > 0 && Object.values(value).every((child) => fitsDepth(child, levels - 1));
}
