import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { checkValue } from '../domain/json-schema.js';
import type { JsonObject } from '../domain/json.js';
import { type Checked, check } from '../domain/refusal.js';
import { repairArguments } from './repair-arguments.js';
import type { Tool } from './tool.js';

export type Parameters = NonNullable<Tool<unknown>['parameters']>;

export const NO_PARAMETERS: JsonObject = { type: 'object', properties: {} };

/** By its mark and not by its class: a user's module may have its own copy of Zod. */
export function isZod(parameters: Parameters): parameters is z.ZodType {
  return '_zod' in parameters;
}

export function toJsonSchema(parameters: Parameters): JsonObject {
  if (!isZod(parameters)) return parameters;
  const { $schema: _dialect, ...schema } = z.toJSONSchema(parameters, {
    io: 'input',
    // Zod's bounds on every integer would only cost tokens.
    override: ({ jsonSchema }) =>
      void (jsonSchema.maximum === Number.MAX_SAFE_INTEGER && delete jsonSchema.maximum),
  });
  return schema;
}

export function checkArguments(parameters: Parameters, args: JsonObject): Checked<unknown> {
  return isZod(parameters) ? check(parameters, args) : checkValue(parameters, args);
}

/**
 * The arguments as their sender meant them, if those are valid. Valid arguments come back as they are. `schema`
 * is the JSON Schema of `parameters`.
 */
export function acceptArguments(
  parameters: Parameters,
  schema: JsonObject,
  args: JsonObject,
): Checked<JsonObject> {
  const asSent = checkArguments(parameters, args);
  if (asSent.ok) return { ok: true, value: args };
  const value = repairArguments(schema, args);
  const checked = isDeepStrictEqual(value, args) ? asSent : checkArguments(parameters, value);
  return checked.ok ? { ok: true, value } : checked;
}
