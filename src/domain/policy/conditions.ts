import { type Fit, isKeyword } from '../json-schema.js';
import { type JsonObject, isJsonObject } from '../json.js';

/** What a value counts as if it is missing, or of a type that its schema does not speak of. */
export type Doubt = 'matches' | 'fails';

const TYPE_BY_KEYWORD: [RegExp, string][] = [
  [/^(exclusive)?M(ax|in)imum$|^multipleOf$/i, 'number'],
  [/^(pattern|format|(max|min)Length)$/, 'string'],
  [/^(items|contains)$|Items$/, 'array'],
  [/^(properties|required|propertyNames|dependent\w+)$|Properties$/, 'object'],
];
const HOLDS_ONE =
  /^(not|if|then|else|items|contains|propertyNames|(additional|unevaluated)(Properties|Items))$/;
const HOLDS_LIST = /^((all|any|one)Of|prefixItems)$/;
const HOLDS_MAP = /^(properties|patternProperties|dependentSchemas)$/;

/** The same schema, with each schema directly within it replaced. */
function mapInner(
  schema: JsonObject,
  replace: (inner: JsonObject, keyword: string) => JsonObject,
): JsonObject {
  const mapValues = (object: JsonObject, map: (value: unknown, key: string) => unknown) =>
    Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]));
  return mapValues(schema, (held, keyword) => {
    const one = (inner: unknown) => (isJsonObject(inner) ? replace(inner, keyword) : inner);
    if (HOLDS_LIST.test(keyword) && Array.isArray(held)) return held.map(one);
    if (HOLDS_MAP.test(keyword) && isJsonObject(held)) return mapValues(held, one);
    return HOLDS_ONE.test(keyword) ? one(held) : held;
  });
}

/** An unknown keyword would be ignored, and the rule would match everything. A reference would hide a schema from `settle`. */
export function requireKnownKeywords(schema: JsonObject): JsonObject {
  for (const keyword of Object.keys(schema)) {
    if (!isKeyword(keyword)) throw new Error(`"${keyword}" is not a JSON Schema keyword`);
    if (/^\$(?!comment$)/.test(keyword))
      throw new Error(`a rule cannot use "${keyword}"; write the schema out in place`);
  }
  return mapInner(schema, requireKnownKeywords);
}

const listOf = (value: unknown): unknown[] =>
  value === undefined ? [] : Array.isArray(value) ? value : [value];
const typeOf = (value: unknown) => (value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value);

/** The types that a schema speaks of. None, if it speaks of any. */
function typesOf(schema: JsonObject): unknown[] {
  const own = [
    ...TYPE_BY_KEYWORD.filter(([keyword]) => Object.keys(schema).some((key) => keyword.test(key))).map(
      ([, type]) => type,
    ),
    ...('const' in schema ? [schema.const] : listOf(schema.enum)).map(typeOf),
  ];
  if (own.length > 0) return [...new Set(own)];
  const branches = listOf(schema.anyOf ?? schema.oneOf)
    .filter(isJsonObject)
    .map((branch) => [...typesOf(branch), ...listOf(branch.type)]);
  return branches.some((types) => types.length === 0) ? [] : [...new Set(branches.flat())];
}

/** `{ maximum: 100 }` is true of the text "5000". This gives a schema that takes such a doubt one way, at any depth. */
function settle(schema: JsonObject, doubt: Doubt, isBranch = false): JsonObject {
  const settled = mapInner(schema, (inner, keyword) => {
    if (keyword === 'if') return inner;
    if (keyword === 'not') return settle(inner, doubt === 'fails' ? 'matches' : 'fails');
    return settle(inner, doubt, keyword === 'anyOf' || keyword === 'oneOf');
  });
  const type = typesOf(schema);
  if (type.length === 0) return settled;
  // A value that one branch does not speak of is left to the others.
  if (doubt === 'matches') return isBranch ? { type, allOf: [settled] } : { if: { type }, then: settled };
  const described = Object.entries(isJsonObject(schema.properties) ? schema.properties : {});
  return {
    type,
    required: described.filter(([, inner]) => isJsonObject(inner)).map(([name]) => name),
    allOf: [settled],
  };
}

/** Checks a value against a schema. The caller chooses the thread, since a rule's pattern may be slow. */
export type Check = (schema: JsonObject, value: unknown) => Fit;

export function meetsConditions(
  when: Record<string, JsonObject>,
  args: JsonObject,
  doubt: Doubt,
  check: Check,
): boolean {
  return Object.entries(when).every(([name, schema]) => {
    const checked = Object.hasOwn(args, name) ? check(settle(schema, doubt), args[name]) : undefined;
    return !checked || checked.isUndecided ? doubt === 'matches' : checked.ok;
  });
}
