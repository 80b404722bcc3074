import { z } from 'zod';
import { MAX_JSON_DEPTH, fitsDepth } from './depth.js';

export type JsonObject = Record<string, unknown>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export const JsonObject = z.record(z.string(), z.unknown());

/** `JSON.parse` for text from outside. Throws a `SyntaxError`. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!fitsDepth(value)) throw new SyntaxError(`nested more than ${MAX_JSON_DEPTH} levels deep`);
  return value;
}

/** The object or list that a text spells, or else the text: "007" and "null" may well be meant as text. */
export function dataIn(text: string): unknown {
  try {
    return /^\s*[[{]/.test(text) ? parseJson(text) : text;
  } catch {
    return text;
  }
}
