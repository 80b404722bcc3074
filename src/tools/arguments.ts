import { Script, createContext } from 'node:vm';
import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import type { JsonObject } from '../domain/json.js';
import { type Checked, check } from '../domain/refusal.js';
import type { Tool } from './tool.js';
import { messageOf } from '../domain/text.js';

export type Parameters = NonNullable<Tool<unknown>['parameters']>;

export const NO_PARAMETERS: JsonObject = { type: 'object', properties: {} };

/** By its mark and not by its class: a user's module may have its own copy of Zod. */
function isZod(parameters: Parameters): parameters is z.ZodType {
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

const AJV_OPTIONS: Options = { strict: false, allErrors: true, logger: false, addUsedSchema: false };

const TIME_LIMIT_MS = 1000;
const timed = { script: new Script('work()'), context: createContext({ work: undefined as unknown }) };

/** A schema may come from a caller, and a pattern or a few references can take for ever. */
function withinTime<T>(work: () => T): T {
  timed.context.work = work;
  return timed.script.runInContext(timed.context, { timeout: TIME_LIMIT_MS }) as T;
}

const validators = new LRUCache<string, ValidateFunction>({
  max: 1000,
  memoMethod(text) {
    const { $schema: dialect, ...schema } = JSON.parse(text) as JsonObject;
    // An instance keeps all that it has compiled, so each schema gets its own and takes it along.
    const ajv = /draft-0\d/.test(String(dialect)) ? new Ajv(AJV_OPTIONS) : new Ajv2020(AJV_OPTIONS);
    if (schema.$async) throw new Error('$async is not JSON Schema');
    return withinTime(() => addFormats.default(ajv).compile(schema));
  },
});

/** Throws if `schema` is not a valid JSON Schema. */
export function compileSchema(schema: JsonObject): ValidateFunction {
  return validators.memo(JSON.stringify(schema));
}

export function checkArguments(parameters: Parameters, args: JsonObject): Checked<unknown> {
  return isZod(parameters) ? check(parameters, args) : checkValue(parameters, args);
}

export function checkValue(schema: JsonObject, value: unknown): Checked<unknown> {
  const validate = compileSchema(schema);
  try {
    if (withinTime(() => validate(value))) return { ok: true, value };
  } catch (error) {
    return {
      ok: false,
      errors: [{ field: '', message: `it could not be checked against the schema (${messageOf(error)})` }],
    };
  }
  return { ok: false, errors: (validate.errors ?? []).slice(0, 20).map(toFieldError) };
}

function toFieldError({ instancePath, message = 'is not valid', params }: ErrorObject) {
  const particular: unknown = params.additionalProperty ?? params.allowedValues;
  return {
    field: instancePath.slice(1).replaceAll('/', '.'),
    message: particular === undefined ? message : `${message}: ${JSON.stringify(particular)}`,
  };
}
