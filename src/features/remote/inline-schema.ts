// Follows the references in a schema, and inlines them.
import { unescape } from 'node:querystring';
import { z } from 'zod';
import { type JsonObject, isJsonObject } from '../../domain/json.js';

const MAX_HOPS = 20;

/** Follows `$ref` until it has something else. Throws if a reference leads nowhere. */
export type Resolve = (node: unknown) => JsonObject;

/** Gives the document that `from` refers to by `address`, which is what stands before the `#`. */
type OpenDocument = (address: string, from: JsonObject) => unknown;

/**
 * A reference is followed only when it is asked for. So a `$ref` key in an example is never taken for one,
 * and a broken reference affects only what uses it.
 */
export function resolverOf(open: OpenDocument): Resolve {
  return (start) => {
    let node = start;
    for (let hops = 0; isJsonObject(node) && typeof node.$ref === 'string'; hops++) {
      const reference: string = node.$ref;
      const [address = '', pointer = ''] = reference.split('#');
      node = hops < MAX_HOPS ? valueAt(open(address, node), pointer) : undefined;
      if (node === undefined) throw new Error(`${reference} leads nowhere`);
    }
    return isJsonObject(node) ? node : {};
  };
}

function valueAt(document: unknown, pointer: string): unknown {
  const [anchor, ...keys] = pointer.split('/');
  if (anchor) return undefined;
  return keys
    .map((key) => unescape(key).replaceAll('~1', '/').replaceAll('~0', '~'))
    .reduce(
      (at, key) =>
        typeof at === 'object' && at && Object.hasOwn(at, key) ? (at as JsonObject)[key] : undefined,
      document,
    );
}

/** A schema that reaches half of a large API must still fit a prompt, and one result of a search. */
export const MAX_INLINED_CHARS = 40_000;
const MAX_DESCRIPTION_CHARS = 300;
const MAX_DEPTH = 24;

/** How many levels of a schema are kept, and how many of those keep their descriptions. */
interface Detail {
  depth: number;
  described: number;
}

/** Descriptions go before structure does, and the deepest of each go first. */
const DETAILS: Detail[] = [
  ...[MAX_DEPTH, 3, 1].map((described) => ({ depth: MAX_DEPTH, described })),
  ...[8, 6, 4, 3, 2, 1].map((depth) => ({ depth, described: 1 })),
  { depth: 1, described: 0 },
  { depth: 0, described: 0 },
];

const Type = z.enum(['string', 'number', 'integer', 'boolean', 'object', 'array', 'null']);
const Count = z.int().min(0);

/** The keywords that are copied. One whose value is not valid is left out, since it would cost the tool. */
const PLAIN = Object.entries({
  type: Type.or(z.array(Type).min(1)),
  enum: z.array(z.unknown()).min(1),
  const: z.unknown(),
  format: z.string(),
  default: z.unknown(),
  minimum: z.number(),
  maximum: z.number(),
  // OpenAPI 3.0 writes these as flags on the bounds, which then stand alone.
  exclusiveMinimum: z.number(),
  exclusiveMaximum: z.number(),
  multipleOf: z.number().positive(),
  minLength: Count,
  maxLength: Count,
  minItems: Count,
  maxItems: Count,
});

class TooLarge extends Error {}

interface Inlining {
  resolve: Resolve;
  maxChars?: number;
  /** Gives a schema to stand in place of this one, if it should have another. */
  substitute?: (schema: JsonObject) => JsonObject | undefined;
}

/**
 * Returns plain JSON Schema with no references, of about `maxChars` at most. What is left out only makes it
 * looser; the API has the last word.
 */
export function inlineSchema(schema: unknown, inlining: Inlining): JsonObject {
  for (const detail of DETAILS) {
    try {
      const left = { chars: inlining.maxChars ?? MAX_INLINED_CHARS };
      return convert(schema, [], { ...inlining, ...detail, left });
    } catch (error) {
      if (!(error instanceof TooLarge)) throw error;
    }
  }
  return {};
}

type Walk = Inlining & Detail & { left: { chars: number } };

function convert(node: unknown, outer: JsonObject[], walk: Walk): JsonObject {
  const found = walk.resolve(node);
  const schema = walk.substitute?.(found) ?? found;
  const out: JsonObject = {};
  for (const [key, Value] of PLAIN)
    if (key in schema && Value.safeParse(schema[key]).success) out[key] = schema[key];
  // A description beside a `$ref` describes this use of the schema, so it wins.
  const description = (schema === found && isJsonObject(node) && node.description) || schema.description;
  if (typeof description === 'string' && outer.length <= walk.described)
    out.description = description.slice(0, MAX_DESCRIPTION_CHARS).toWellFormed();
  if (schema.nullable === true && typeof out.type === 'string' && out.type !== 'null')
    out.type = [out.type, 'null'];
  if (schema.nullable === true && Array.isArray(out.enum))
    out.enum = [...new Set([...(out.enum as unknown[]), null])];
  spend(walk, out);
  if (outer.length >= walk.depth || outer.includes(found)) return out;

  const within = [...outer, found];
  const inner = (key: string, child: unknown) => {
    spend(walk, key);
    return convert(child, within, walk);
  };
  if (isJsonObject(schema.properties)) {
    const sent = Object.entries(schema.properties).filter(
      ([, each]) => ![each, walk.resolve(each)].some((one) => isJsonObject(one) && one.readOnly === true),
    );
    const properties = Object.fromEntries(sent.map(([name, each]) => [name, inner(name, each)]));
    out.properties = properties;
    if (Array.isArray(schema.required))
      out.required = [...new Set<unknown>(schema.required)].filter(
        (name) => typeof name === 'string' && Object.hasOwn(properties, name),
      );
    spend(walk, { properties: 0, required: out.required });
  }
  // Each keyword applies only to what its partner does not cover, and the partner is not copied.
  for (const [key, partner] of Object.entries({
    items: 'prefixItems',
    additionalProperties: 'patternProperties',
  }))
    if (isJsonObject(schema[key]) && !(partner in schema)) out[key] = inner(key, schema[key]);
  // Once its options have been loosened, more than one of a `oneOf` may fit.
  const lists = Object.entries({ allOf: schema.allOf, anyOf: schema.oneOf ?? schema.anyOf });
  for (const [key, list] of lists)
    if (Array.isArray(list) && list.length > 0) out[key] = list.map((each) => inner(key, each));
  const refusesNull = schema.nullable === true && (out.allOf ?? out.anyOf);
  return refusesNull ? { anyOf: [out, { type: 'null' }] } : out;
}

/** Counts about the length of `value` as JSON. It never builds that, as YAML's aliases can make it endless. */
function spend(walk: Walk, value: unknown, depth = 0): void {
  const isNested = typeof value === 'object' && value !== null;
  walk.left.chars -= isNested ? 2 : JSON.stringify(value ?? null).length + 1;
  if (walk.left.chars < 0 || depth > MAX_DEPTH) throw new TooLarge();
  if (!isNested) return;
  for (const each of Array.isArray(value) ? value : Object.entries(value).flat())
    spend(walk, each, depth + 1);
}
