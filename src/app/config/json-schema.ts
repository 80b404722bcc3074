// The JSON Schema of the config file as people write it, with its shorthands. Editors and the reference read it.
import { z } from 'zod';
import { writtenFormOf } from '../../domain/written.js';
import { ConfigFile } from './schema.js';

type JsonSchema = z.core.JSONSchema.BaseSchema;

/** Its dialect is draft 7, which every editor knows. */
export function configSchema(): JsonSchema {
  const schema = convert(ConfigFile);
  const servers = schema.properties?.mcp_servers as JsonSchema;
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'perdure.yaml',
    description: 'The config of a Perdure service',
    ...schema,
    properties: {
      ...schema.properties,
      mcpServers: { ...servers, description: 'The name that other clients give to `mcp_servers`' },
    },
  };
}

export const configSchemaText = () => `${JSON.stringify(configSchema(), null, 2)}\n`;

function convert(schema: z.ZodType): JsonSchema {
  const { $schema: _dialect, ...converted } = z.toJSONSchema(schema, {
    io: 'input',
    target: 'draft-7',
    override: ({ zodSchema, jsonSchema }) => adjust(zodSchema, jsonSchema),
  });
  return converted;
}

/** Corrects, in place, what Zod says of one part where that is not what the file may hold. */
function adjust(schema: z.core.$ZodTypes, json: JsonSchema): void {
  const written = writtenFormOf(schema);
  if (written) {
    for (const keyword of Object.keys(json)) delete json[keyword];
    Object.assign(json, convert(written), z.globalRegistry.get(schema));
  }
  const { def } = schema._zod;
  // Zod leaves out the default of anything that is transformed.
  if (def.type === 'default') json.default = def.defaultValue;
  // Such a default depends on the machine or on other keys, so the description gives it in words.
  if (json.description?.includes('Default: ')) delete json.default;
  if (json.maximum === Number.MAX_SAFE_INTEGER) delete json.maximum;
  if (def.type === 'object') {
    const required = Object.entries(def.shape).filter(([, value]) => !z.safeParse(value, undefined).success);
    json.required = required.length > 0 ? required.map(([key]) => key) : undefined;
  }
  if (def.type === 'string') {
    if (def.coerce) Object.assign(json, { type: ['string', 'number', 'boolean'] });
    // A pattern in a JSON Schema cannot ignore case, and would refuse "2gb".
    if (def.checks?.some(ignoresCase)) delete json.pattern;
  }
}

function ignoresCase({ _zod: { def } }: z.core.$ZodCheck<never>): boolean {
  return (
    def.check === 'overwrite' || ('pattern' in def && def.pattern instanceof RegExp && def.pattern.ignoreCase)
  );
}
