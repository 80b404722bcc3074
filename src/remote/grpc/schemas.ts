import protobuf from 'protobufjs';
import type { JsonObject } from '../../domain/json.js';

const MAX_DEPTH = 5;
const MAX_FIELDS = 400;

/** As the JSON mapping of protocol buffers writes them. */
const WELL_KNOWN: Record<string, JsonObject> = {
  Timestamp: { type: 'string', format: 'date-time' },
  Duration: { type: 'string', description: 'Seconds, such as "1.5s"' },
  FieldMask: { type: 'string', description: 'Paths with commas between' },
  Struct: { type: 'object' },
  ListValue: { type: 'array', items: {} },
  Value: {},
  Any: { type: 'object' },
};

export function schemaOfMessage(
  type: protobuf.Type,
  within: protobuf.Type[] = [],
  left = { fields: MAX_FIELDS },
): JsonObject {
  if (type.fullName.startsWith('.google.protobuf.') && within.length > 0) {
    const wrapped = type.name.endsWith('Value') && type.fields.value;
    return WELL_KNOWN[type.name] ?? (wrapped ? schemaOfScalar(wrapped.type) : { type: 'object' });
  }
  if (within.includes(type) || within.length > MAX_DEPTH || left.fields <= 0) return { type: 'object' };
  left.fields -= type.fieldsArray.length;
  const properties = type.fieldsArray.map((field) => {
    const { resolvedType: inner } = field;
    const one =
      inner instanceof protobuf.Type
        ? schemaOfMessage(inner, [...within, type], left)
        : inner
          ? { type: 'string', enum: Object.keys(inner.values) }
          : schemaOfScalar(field.type);
    const schema = field.map
      ? { type: 'object', additionalProperties: one }
      : field.repeated
        ? { type: 'array', items: one }
        : one;
    return [field.name, { ...schema, ...(field.comment && { description: field.comment }) }] as const;
  });
  return { type: 'object', properties: Object.fromEntries(properties), additionalProperties: false };
}

function schemaOfScalar(type: string): JsonObject {
  if (type === 'string' || type === 'bytes')
    return { type: 'string', ...(type === 'bytes' && { description: 'In base64' }) };
  if (type === 'bool') return { type: 'boolean' };
  if (type === 'double' || type === 'float') return { type: 'number' };
  // Past 2^53 only text is exact.
  return { type: type.endsWith('64') ? ['integer', 'string'] : 'integer' };
}
