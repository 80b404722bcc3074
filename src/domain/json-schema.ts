import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { LRUCache } from 'lru-cache';
import type { JsonObject } from './json.js';
import { compilePattern } from './pattern.js';
import type { Checked } from './refusal.js';

const AJV_OPTIONS: Options = {
  strict: false,
  allErrors: true,
  logger: false,
  addUsedSchema: false,
  // With these, the time to compile a schema grows only with its length.
  inlineRefs: false,
  // Ajv wants `code` for validators that are written to a file, which ours never are.
  code: {
    optimize: false,
    regExp: Object.assign((pattern: string) => compilePattern(pattern), { code: 'compilePattern' }),
  },
};

/** Whether a value fits a schema. It is undecided if the check could not be finished. */
export type Fit = Checked<unknown> & { isUndecided?: boolean };

/** Without these keywords, the work is at most the product of the two sizes. */
const OPEN_ENDED = /"(pattern|patternProperties|format|uniqueItems|\$ref|\$dynamicRef|\$recursiveRef)":/;
const QUICK_PRODUCT = 10_000_000;
const QUICK_SCHEMA_CHARS = 4000;

export function isQuickToCompile(schema: JsonObject): boolean {
  return JSON.stringify(schema).length <= QUICK_SCHEMA_CHARS;
}

/** Whether a check is sure to take no more than a few milliseconds, and so may run on the event loop. */
export function isSurelyQuick(schema: JsonObject, value: unknown): boolean {
  const text = JSON.stringify(schema);
  if (text.length > QUICK_SCHEMA_CHARS || OPEN_ENDED.test(text)) return false;
  return text.length * JSON.stringify([value]).length < QUICK_PRODUCT;
}

/** One for each dialect, since compiling a dialect's own schema takes longer than compiling most others. */
const dialects = new Map<typeof Ajv | typeof Ajv2020, Ajv | Ajv2020>();

const validators = new LRUCache<string, ValidateFunction>({
  max: 1000,
  memoMethod(text) {
    const { $schema: named, ...schema } = JSON.parse(text) as JsonObject;
    if (schema.$async) throw new Error('$async is not JSON Schema');
    const Dialect = /draft-0\d/.test(String(named)) ? Ajv : Ajv2020;
    const dialect = dialects.get(Dialect) ?? new Dialect(AJV_OPTIONS);
    void dialect.validateSchema(schema, true);
    dialects.set(Dialect, dialect);
    // An instance keeps all that it has compiled, so each schema gets its own and takes it along.
    return addFormats.default(new Dialect({ ...AJV_OPTIONS, validateSchema: false })).compile(schema);
  },
});

/** Throws if `schema` is not a valid JSON Schema. */
export function compileSchema(schema: JsonObject): ValidateFunction {
  return validators.memo(JSON.stringify(schema));
}

/** Blocks this thread for as long as the schema makes it. Unless it `isSurelyQuick`, use `checkValue`. */
export function checkOnThisThread(schema: JsonObject, value: unknown): Fit {
  const validate = compileSchema(schema);
  if (validate(value)) return { ok: true, value };
  return { ok: false, errors: (validate.errors ?? []).slice(0, 20).map(toFieldError) };
}

function toFieldError({ instancePath, message = 'is not valid', params }: ErrorObject) {
  const particular: unknown = params.additionalProperty ?? params.allowedValues;
  return {
    field: instancePath.slice(1).replaceAll('/', '.'),
    message: particular === undefined ? message : `${message}: ${JSON.stringify(particular)}`,
  };
}

let vocabulary: Ajv2020 | undefined;

export function isKeyword(name: string): boolean {
  return Object.hasOwn((vocabulary ??= new Ajv2020()).RULES.keywords, name);
}
