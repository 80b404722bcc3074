import { type JsonObject, isJsonObject } from '../../domain/json.js';

const STRICT_KEYWORDS = new Set([
  ...['type', 'enum', 'const', 'anyOf', '$ref', '$defs', '$schema', 'title', 'description'],
  ...['properties', 'required', 'additionalProperties', 'items', 'minItems', 'maxItems'],
  ...['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf'],
]);
const MAX_STRICT_DEPTH = 10;
/** Keeps a schema under the limits on the number and length of its names and enum values, without counting each. */
const MAX_STRICT_CHARS = 15_000;
const MAX_STRICT_ENUM = 250;

export interface OutputFormat {
  name: string;
  schema: JsonObject;
  strict: boolean;
}

/** Nothing for a schema whose root is not an object, which OpenAI refuses, strict or not. */
export function toOutputFormat(schema: JsonObject | undefined): OutputFormat | undefined {
  if (schema?.type !== 'object') return undefined;
  const strict = !schema.anyOf && JSON.stringify(schema).length <= MAX_STRICT_CHARS && isStrict(schema, 1);
  return { name: 'answer', schema, strict };
}

/** Errs towards no: a refused request fails the run, while a loose answer is validated and repaired. */
function isStrict(schema: unknown, depth: number): boolean {
  if (!isJsonObject(schema) || depth > MAX_STRICT_DEPTH) return false;
  const keywords = Object.keys(schema);
  if (!keywords.every((keyword) => STRICT_KEYWORDS.has(keyword))) return false;
  if (typeof schema.$ref === 'string')
    return keywords.length === 1 && /^#(\/\$defs\/[^/]+)?$/.test(schema.$ref);
  if (!schema.type && !schema.anyOf) return false;
  if (valuesOf(schema.enum).length > MAX_STRICT_ENUM) return false;

  const types = [schema.type].flat();
  if (types.includes('object') && !isClosed(schema)) return false;
  const children = [schema.properties, schema.anyOf, schema.$defs].flatMap(valuesOf);
  if (types.includes('array')) children.push(schema.items);
  return children.every((child) => isStrict(child, depth + 1));
}

function isClosed({ properties, required, additionalProperties }: JsonObject): boolean {
  if (!isJsonObject(properties) || !Array.isArray(required) || additionalProperties !== false) return false;
  const names = Object.keys(properties);
  return names.length === required.length && names.every((name) => required.includes(name));
}

function valuesOf(collection: unknown): unknown[] {
  return typeof collection === 'object' && collection !== null ? Object.values(collection) : [];
}
