// Finds the JSON in a model's final text, and holds it against an output schema.
import { type JsonObject, parseJson } from '../../domain/json.js';
import type { Fit } from '../../domain/json-schema.js';
import { InexactNumber } from '../../domain/numbers.js';
import { type Checked, Refusal } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import { checkValue, requireValidSchema } from './checks.js';

const MAX_SCHEMA_CHARS = 100_000;
const MAX_CANDIDATES = 5;

/** Every model gets this in its instructions, since one that is only constrained to a schema cannot read it. */
export function describeOutput(schema: JsonObject): string {
  const text = JSON.stringify(schema);
  if (text.length > MAX_SCHEMA_CHARS)
    throw Refusal.ofField('output_schema', `it may have at most ${MAX_SCHEMA_CHARS} characters`);
  return `Your final message must be JSON that fits this JSON Schema, and nothing else:\n${text}`;
}

/** Throws a `Refusal` unless the schema, if there is one, can be checked against. */
export async function requireOutputSchema(schema: JsonObject | undefined, tenant: string): Promise<void> {
  if (!schema) return;
  await requireValidSchema(schema, tenant).catch((error: unknown) => {
    throw Refusal.ofField('output_schema', messageOf(error));
  });
}

/** Returns the first value in a final text that fits the schema, or else the errors of the likeliest value. */
export async function readOutput(
  text: string,
  schema: JsonObject,
  tenant?: string,
): Promise<Checked<unknown>> {
  let first: Checked<unknown> | undefined;
  for (const candidate of jsonIn(text)) {
    const checked: Fit = candidate.ok ? await checkValue(schema, candidate.value, tenant) : candidate;
    // A part of the answer must not pass for it only because the whole could not be read or checked.
    if (checked.ok || checked.isUndecided || !candidate.ok) return checked.ok ? checked : (first ?? checked);
    first ??= checked;
  }
  return first ?? { ok: false, errors: [{ field: '', message: 'it holds no valid JSON' }] };
}

/** Finds the JSON in a final text, even in a fence or among words. Longer values come first, so "[1]" loses. */
export function jsonIn(text: string): Checked<unknown>[] {
  const fenced = text
    .split('```')
    .filter((_, index) => index % 2 === 1)
    .map((block) => block.replace(/^[a-z]*\s/i, ''));
  const candidates = [text, ...fenced.reverse(), ...bracketed(text).sort((a, b) => b.length - a.length)];
  return [...new Set(candidates.slice(0, MAX_CANDIDATES).map((each) => each.trim()))].flatMap(
    (candidate): Checked<unknown>[] => {
      try {
        return [{ ok: true, value: parseJson(candidate) }];
      } catch (error) {
        return error instanceof InexactNumber
          ? [{ ok: false, errors: [{ field: '', message: error.message }] }]
          : [];
      }
    },
  );
}

/** Returns each outermost stretch of text in balanced brackets. */
function bracketed(text: string): string[] {
  const found: string[] = [];
  let [depth, start, isQuoted] = [0, 0, false];
  for (let at = 0; at < text.length; at++) {
    const char = text.charAt(at);
    if (isQuoted) {
      if (char === '\\') at += 1;
      else isQuoted = char !== '"';
    } else if ('{['.includes(char)) {
      if (depth++ === 0) start = at;
    } else if (depth > 0) {
      isQuoted = char === '"';
      if ('}]'.includes(char) && --depth === 0) found.push(text.slice(start, at + 1));
    }
  }
  return found;
}
