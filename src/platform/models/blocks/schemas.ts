import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import type { Prompt } from '../../../domain/prompt.js';
import { wellFormed } from './conversation.js';

const MAX_OPTIONAL_PROPERTIES = 24;
const MAX_UNIONS = 16;
const ANNOTATIONS = ['title', 'description', 'default', '$schema'];
const FORMATS = ['date-time', 'time', 'date', 'duration', 'email', 'hostname', 'uri', 'ipv4', 'ipv6', 'uuid'];

const isScalar = (value: unknown) => value === null || typeof value !== 'object';
const listOf = (value: unknown): unknown[] => (value === undefined ? [] : [value].flat());

/** A tool's schema must be an object with no combinator at its top. The caller checks arguments against all of it. */
export function toWireTool({ name, description, parameters }: Prompt['tools'][number]) {
  const { anyOf, oneOf, allOf, not, enum: values, $schema: _dialect, ...schema } = parameters;
  const rule =
    anyOf || oneOf || allOf || not || values
      ? `The arguments must also match ${JSON.stringify({ anyOf, oneOf, allOf, not, enum: values })}`
      : '';
  return wellFormed({
    name,
    description: `${description}\n\n${rule}`.trim() || undefined,
    schema: { ...schema, type: 'object' },
  });
}

/** The schema, if Claude's structured output is sure to take it. Any other would fail the whole request. */
export function enforceable(schema: JsonObject | undefined): JsonObject | undefined {
  if (!schema) return undefined;
  const nodes = nodesOf(schema);
  if (!nodes.every(isSupported)) return undefined;
  const unions = nodes.filter((node) => node.anyOf || Array.isArray(node.type));
  const optional = nodes.flatMap(({ properties, required }) =>
    Object.keys(properties ?? {}).filter((name) => !listOf(required).includes(name)),
  );
  return unions.length <= MAX_UNIONS && optional.length <= MAX_OPTIONAL_PROPERTIES
    ? wellFormed(schema)
    : undefined;
}

function nodesOf(node: unknown): unknown[] {
  if (!isJsonObject(node)) return [node];
  const children = [...Object.values<unknown>({ ...(node.properties as object) }), ...listOf(node.anyOf)];
  return [node, ...[...children, ...('items' in node ? [node.items] : [])].flatMap(nodesOf)];
}

function isSupported(node: unknown): node is JsonObject {
  if (!isJsonObject(node)) return false;
  const keywords = Object.keys(node).filter((keyword) => !ANNOTATIONS.includes(keyword));
  if ('anyOf' in node) return keywords.length === 1;
  const types = listOf(node.type);
  if (types.length === 0) return false;
  if (types.includes('object') && node.additionalProperties !== false) return false;
  if (types.includes('array') && !('items' in node)) return false;
  return keywords.every((keyword) => {
    const value = node[keyword];
    if (keyword === 'enum') return types.length === 1 && listOf(value).every(isScalar);
    if (keyword === 'const') return isScalar(value);
    if (keyword === 'format') return FORMATS.includes(value as string);
    if (keyword === 'minItems') return value === 0 || value === 1;
    return ['type', 'properties', 'required', 'additionalProperties', 'items'].includes(keyword);
  });
}
