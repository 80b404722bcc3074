import { LRUCache } from 'lru-cache';
import { quote } from 'shell-quote';
import { type JsonObject, dataIn, isJsonObject } from '../../../domain/json.js';
import { commandOf } from '../../../domain/policy/rules.js';
import { type Placeholder, fillText, fillValue, referenceOf } from '../../../domain/template.js';
import { asText } from '../director.js';
import type { Condition } from './schema.js';

/** What references start from. */
export interface Scope {
  input: string;
  earlier: string;
  context: JsonObject;
  steps: JsonObject;
  errors: JsonObject;
  item?: unknown;
  index?: number;
  attempt?: number;
  failure?: string;
  /** The body of the request that fired a trigger. */
  body?: string;
  /** Each item of a map may refer into the same long text, which must not be parsed again for each. */
  parse: (text: string) => unknown;
}

const MAX_PARSED_TEXTS = 256;

export function firstScope(facts: Pick<Scope, 'input' | 'earlier' | 'context'>): Scope {
  const parsed = new LRUCache<string, { data: unknown }>({
    max: MAX_PARSED_TEXTS,
    memoMethod: (text) => ({ data: dataIn(text) }),
  });
  return { ...facts, steps: {}, errors: {}, parse: (text) => parsed.memo(text).data };
}

/** A path goes on into text that is JSON. Whatever a skipped step would have held is null. */
export function valueAt(scope: Scope, reference: string): unknown {
  return reference.split('.').reduce<unknown>((at, key) => {
    const holder = typeof at === 'string' ? scope.parse(at) : at;
    if (holder === null) return null;
    return (isJsonObject(holder) || Array.isArray(holder)) && Object.hasOwn(holder, key)
      ? (holder as JsonObject)[key]
      : undefined;
  }, scope);
}

function lookupIn(scope: Scope) {
  return (placeholder: Placeholder) => {
    const value = valueAt(scope, referenceOf(placeholder));
    if (value === undefined) throw new Error(`\${${referenceOf(placeholder)}} has no value`);
    return value;
  };
}

export function fill(template: unknown, scope: Scope): unknown {
  return fillValue(template, lookupIn(scope));
}

export function fillIn(template: string, scope: Scope): string {
  return fillText(template, lookupIn(scope));
}

/** In a command, a value is one word; in Python code, one literal. Whatever it holds, it is never run. */
export function fillArguments(tool: string, template: JsonObject, scope: Scope): JsonObject {
  const lookup = lookupIn(scope);
  const filled = fill(template, scope) as JsonObject;
  const command = commandOf({ name: tool, arguments: template });
  if (command !== undefined) filled.command = fillText(command, lookup, (text) => quote([text]));
  if (isCode(tool, template))
    filled.code = fillText(template.code, (placeholder) => pythonLiteral(lookup(placeholder)));
  return filled;
}

function isCode(tool: string, args: JsonObject): args is { code: string } {
  return ['python', 'notebook'].includes(tool) && typeof args.code === 'string';
}

function pythonLiteral(value: unknown): string {
  const escape = (char: string) => `\\U${(char.codePointAt(0) ?? 0).toString(16).padStart(8, '0')}`;
  const text = `"${asText(value).replace(/[^\w .,:/@-]/gu, escape)}"`;
  return typeof value === 'string' ? text : `__import__("json").loads(${text})`;
}

/** Why the condition does not hold, if it does not. */
export async function faultOf(
  condition: Condition,
  scope: Scope,
  fits: (schema: JsonObject, value: unknown) => Promise<boolean>,
): Promise<string | undefined> {
  for (const [reference, schema] of Object.entries(condition)) {
    const value = valueAt(scope, reference) ?? null;
    // JSON Schema would let `minimum` pass for null, or for text.
    if (!(await fits(schema, value)) || !isOfImpliedType(schema, value))
      return `${reference} is ${JSON.stringify(value)}, which does not fit ${JSON.stringify(schema)}`;
  }
  return undefined;
}

const IMPLIED_TYPES: [RegExp, (value: unknown) => boolean][] = [
  [/^(m(in|ax)imum|exclusiveM(in|ax)imum|multipleOf)$/, (value) => typeof value === 'number'],
  [/^(pattern|format|m(in|ax)Length)$/, (value) => typeof value === 'string'],
  [/^(items|contains|m(in|ax)Items)$/, Array.isArray],
  [/^(properties|required|m(in|ax)Properties)$/, isJsonObject],
];

function isOfImpliedType(schema: JsonObject, value: unknown): boolean {
  return (
    'type' in schema ||
    IMPLIED_TYPES.every(
      ([keyword, fits]) => fits(value) || !Object.keys(schema).some((key) => keyword.test(key)),
    )
  );
}
