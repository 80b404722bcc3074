import { type JsonObject, isJsonObject } from '../../domain/json.js';

/** A schema that reaches half of a large API must still fit a prompt. Each try follows fewer references. */
const DEPTHS = [8, 4, 2, 1, 0];
const MAX_NODES = 400;
const MAX_DESCRIPTION_CHARS = 300;

const PLAIN = [
  'type',
  'enum',
  'const',
  'format',
  'default',
  'minimum',
  'maximum',
  'multipleOf',
  'minLength',
  'maxLength',
  'minItems',
  'maxItems',
];

class TooLarge extends Error {}

/** Follows `$ref` until it has something else. Throws if one leads nowhere. */
export function resolve(document: JsonObject, node: unknown): JsonObject {
  for (let hops = 0; isJsonObject(node) && typeof node.$ref === 'string'; hops++) {
    const reference: string = node.$ref;
    const keys = reference
      .split('/')
      .slice(1)
      .map((key) => decodeURIComponent(key).replaceAll('~1', '/').replaceAll('~0', '~'));
    node = keys.reduce<unknown>(
      (at, key) =>
        typeof at === 'object' && at && Object.hasOwn(at, key) ? (at as JsonObject)[key] : undefined,
      document,
    );
    if (node === undefined || !reference.startsWith('#') || hops > 20)
      throw new Error(`${reference} leads nowhere`);
  }
  return isJsonObject(node) ? node : {};
}

/** As plain JSON Schema with no references. What is left out only makes it looser; the API has the last word. */
export function inlineSchema(document: JsonObject, schema: unknown): JsonObject {
  for (const depth of DEPTHS) {
    try {
      return convert(schema, { document, left: { nodes: MAX_NODES }, depth, seen: [] });
    } catch (error) {
      if (!(error instanceof TooLarge)) throw error;
    }
  }
  return {};
}

interface Walk {
  document: JsonObject;
  left: { nodes: number };
  depth: number;
  seen: JsonObject[];
}

function convert(node: unknown, walk: Walk): JsonObject {
  if (--walk.left.nodes < 0) throw new TooLarge();
  const schema = resolve(walk.document, node);
  const out: JsonObject = Object.fromEntries(
    PLAIN.flatMap((key) => (key in schema ? [[key, schema[key]]] : [])),
  );
  if (typeof schema.description === 'string')
    out.description = schema.description.slice(0, MAX_DESCRIPTION_CHARS).toWellFormed();
  if (schema.nullable === true && typeof out.type === 'string') out.type = [out.type, 'null'];
  if (schema.nullable === true && Array.isArray(out.enum))
    out.enum = [...new Set([...(out.enum as unknown[]), null])];
  // 3.0 writes these as flags on the bounds, which then stand alone.
  for (const key of ['exclusiveMinimum', 'exclusiveMaximum'])
    if (typeof schema[key] === 'number') out[key] = schema[key];

  const depth = schema === node || walk.seen.length === 0 ? walk.depth : walk.depth - 1;
  if (depth < 0 || walk.seen.includes(schema)) return out;
  const inner = (child: unknown) => convert(child, { ...walk, depth, seen: [...walk.seen, schema] });
  if (isJsonObject(schema.properties)) {
    const sent = Object.entries(schema.properties).filter(
      ([, each]) => resolve(walk.document, each).readOnly !== true,
    );
    out.properties = Object.fromEntries(sent.map(([name, each]) => [name, inner(each)]));
    if (Array.isArray(schema.required))
      out.required = [...new Set(schema.required)].filter((name) => sent.some(([each]) => each === name));
  }
  if (schema.items) out.items = inner(schema.items);
  if (isJsonObject(schema.additionalProperties))
    out.additionalProperties = inner(schema.additionalProperties);
  if (Array.isArray(schema.allOf)) out.allOf = schema.allOf.map(inner);
  // Once they have been cut short, more than one may fit.
  const options = schema.oneOf ?? schema.anyOf;
  if (Array.isArray(options)) out.anyOf = options.map(inner);
  return out;
}
