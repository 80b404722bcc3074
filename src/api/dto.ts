import { createZodDto } from 'nestjs-zod';
import { z } from 'zod';

/** By the name of their class, once the OpenAPI document has asked for them. */
const described = new Map<string, z.ZodType>();

/** `createZodDto`, but the document gets Zod's own JSON Schema: Swagger turns a nullable string into an array. */
export function dto<Schema extends z.ZodType>(schema: Schema) {
  const base = createZodDto(schema);
  const describe = base._OPENAPI_METADATA_FACTORY.bind(base);
  base._OPENAPI_METADATA_FACTORY = function (this: { name: string }) {
    described.set(this.name, schema);
    return describe();
  };
  return base;
}

export function jsonSchemaOfDto(name: string): object | undefined {
  const schema = described.get(name);
  if (!schema) return undefined;
  const { $schema: _dialect, ...jsonSchema } = z.toJSONSchema(schema, { io: 'input' });
  return jsonSchema;
}
