// The parts of a request that are the same in both of OpenAI's protocols.
import type { ModelSpec } from '../../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import type { CallResult, Image } from '../../../domain/transcript.js';
import type { ModelCall } from '../provider.js';
import { NO_OUTPUT, NO_TEXT } from '../replay.js';
import type { ProviderSettings } from '../settings.js';

export function messageText(text: string): string {
  return text.trim() ? text.toWellFormed() : NO_TEXT;
}

export function resultText(result: CallResult | undefined): string {
  const { text = '', isError = false } = result ?? {};
  return (isError ? `Error: ${text}` : text.trim() ? text : NO_OUTPUT).toWellFormed();
}

export function dataUrl(image: Image, call: ModelCall): string {
  return `data:${image.media_type};base64,${call.imageData(image)}`;
}

const OPENAI_TYPES: ProviderSettings['type'][] = ['openai', 'openai-responses', 'azure'];

/**
 * Unless a request names a service tier, OpenAI uses the project's, which may cost twice what was reserved.
 * `service_tier: null` is for a gateway that refuses the field.
 */
export function paramsOf({ type, base_url }: ProviderSettings, { id, params }: ModelSpec): JsonObject {
  const isOpenAis =
    OPENAI_TYPES.includes(type) &&
    (/^(gpt-(?!oss)|o\d)/i.test(id) || /(^|\.)api\.openai\.com$/.test(new URL(base_url).hostname));
  const { service_tier: tier = isOpenAis ? 'default' : null, ...others } = params;
  return tier === null ? others : { ...others, service_tier: tier };
}

export function effortFields(
  field: ProviderSettings['effort_field'],
  { effort, params }: ModelSpec,
): JsonObject {
  if (!effort) return {};
  switch (field) {
    case 'reasoning_effort':
      return { reasoning_effort: effort };
    case 'reasoning':
      return { reasoning: { ...(isJsonObject(params.reasoning) && params.reasoning), effort } };
    case 'thinking':
      return effort === 'none'
        ? { thinking: { type: 'disabled' } }
        : { thinking: { type: 'enabled' }, reasoning_effort: effort };
    case 'none':
      return {};
  }
}

const STRICT_KEYWORDS = new Set([
  'type',
  'enum',
  'const',
  'anyOf',
  '$ref',
  '$defs',
  '$schema',
  'title',
  'description',
  'properties',
  'required',
  'additionalProperties',
  'items',
  'minItems',
  'maxItems',
  'minimum',
  'maximum',
  'exclusiveMinimum',
  'exclusiveMaximum',
  'multipleOf',
]);
const MAX_STRICT_DEPTH = 10;
/** Keeps a schema under the limits on the number and length of its names and enum values, without counting each. */
const MAX_STRICT_CHARS = 15_000;
const MAX_STRICT_ENUM = 250;

/** Returns nothing for a schema whose root is not an object, which OpenAI refuses, strict or not. */
export function toOutputFormat(schema: JsonObject | undefined) {
  if (schema?.type !== 'object') return undefined;
  const strict = !schema.anyOf && JSON.stringify(schema).length <= MAX_STRICT_CHARS && isStrict(schema, 1);
  return { name: 'answer', schema, strict };
}

/** When in doubt this says no: a refused request fails the run, while a loose answer is checked and repaired. */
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
