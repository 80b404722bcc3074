import type { ToolSpec } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';

const KEPT_AS_THEY_ARE = ['type', 'description', 'default', 'enum', 'required', 'minimum', 'maximum'];

/** A tool as a model is shown it. Calls are still checked against the whole of its schema. */
export function asOffered(tool: ToolSpec): ToolSpec {
  return tool.hasOwnSchema ? { ...tool, parameters: lean(portableSchema(tool.parameters)) } : tool;
}

/** Every request pays for each keyword, and no model needs to be told a default or that a count is positive. */
function lean({ default: _default, minimum: _minimum, ...schema }: JsonObject): JsonObject {
  if (!isJsonObject(schema.properties)) return schema;
  const properties = Object.entries(schema.properties).map(([name, inner]) => [
    name,
    lean(inner as JsonObject),
  ]);
  return { ...schema, properties: Object.fromEntries(properties) };
}

/**
 * One of our own schemas, in the keywords that every provider takes. Between them, llama.cpp, Gemini and
 * xAI refuse patterns, bounds on lengths, exclusive bounds, `propertyNames` and `additionalProperties: false`.
 */
export function portableSchema(schema: JsonObject): JsonObject {
  if (Array.isArray(schema.oneOf)) return portableSchema(asOneObject(schema.oneOf as ObjectSchema[]));
  // Gemini needs a type, so where any value will do, text is asked for.
  if (Object.keys(schema).every((keyword) => keyword === 'description')) return { ...schema, type: 'string' };
  const { properties, additionalProperties: others, items, exclusiveMinimum, exclusiveMaximum } = schema;
  const kept: JsonObject = Object.fromEntries(
    Object.entries(schema).filter(([keyword]) => KEPT_AS_THEY_ARE.includes(keyword)),
  );
  if (exclusiveMinimum !== undefined) kept.minimum = exclusiveMinimum;
  if (exclusiveMaximum !== undefined) kept.maximum = exclusiveMaximum;
  if (isJsonObject(items)) kept.items = portableSchema(items);
  if (isJsonObject(properties))
    kept.properties = Object.fromEntries(
      Object.entries(properties).map(([name, inner]) => [name, portableSchema(inner as JsonObject)]),
    );
  // xAI takes an object that does not say so to have no other keys.
  if (isJsonObject(others)) kept.additionalProperties = others.type ? portableSchema(others) : true;
  return kept;
}

interface ObjectSchema {
  properties: Record<string, JsonObject>;
  required: string[];
}

/** The branches of a tagged union as one object, whose tag takes each of their values. */
function asOneObject(branches: ObjectSchema[]): JsonObject {
  const properties: ObjectSchema['properties'] = {};
  for (const [name, inner] of branches.flatMap((branch) => Object.entries(branch.properties))) {
    const tags = branches.flatMap((branch) => branch.properties[name]?.const ?? []);
    properties[name] = tags.length > 0 ? { ...inner, enum: tags } : inner;
  }
  const required = Object.keys(properties).filter((name) =>
    branches.every((branch) => branch.required.includes(name)),
  );
  return { type: 'object', properties, required };
}
