import { Script, createContext } from 'node:vm';
import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { LRUCache } from 'lru-cache';
import type { JsonObject } from './json.js';
import { compilePattern } from './pattern.js';
import type { Checked } from './refusal.js';
import { messageOf } from './text.js';

const AJV_OPTIONS: Options = {
  strict: false,
  allErrors: true,
  logger: false,
  addUsedSchema: false,
  // Ajv wants `code` for validators that are written to a file, which ours never are.
  code: { regExp: Object.assign((pattern: string) => compilePattern(pattern), { code: 'compilePattern' }) },
};

const TIME_LIMIT_MS = 1000;
const STARVED_TIME_LIMIT_MS = 8000;
const timed = { script: new Script('work()'), context: createContext({ work: undefined as unknown }) };

/**
 * A schema may come from a caller, and a pattern or a few references can take for ever.
 * The limit is on the clock, which also runs while this process is frozen or starved. That says
 * nothing of the schema, so work that got little of the processor is tried again with more time.
 */
function withinTime<T>(work: () => T): T {
  timed.context.work = work;
  for (let timeout = TIME_LIMIT_MS; ; timeout *= 2) {
    const before = process.cpuUsage();
    try {
      return timed.script.runInContext(timed.context, { timeout }) as T;
    } catch (error) {
      const { user, system } = process.cpuUsage(before);
      const wasStarved =
        (error as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT' &&
        (user + system) / 1000 < TIME_LIMIT_MS / 2;
      if (!wasStarved || timeout >= STARVED_TIME_LIMIT_MS) throw error;
    }
  }
}

/** Without these keywords, the work is at most the product of the two sizes. */
const OPEN_ENDED = /"(pattern|patternProperties|format|uniqueItems|\$ref|\$dynamicRef|\$recursiveRef)":/;
const QUICK_PRODUCT = 10_000_000;

/** The time limit starts a thread, which takes far longer than a usual check. */
function isSurelyQuick(schema: JsonObject, value: unknown): boolean {
  const text = JSON.stringify(schema);
  return !OPEN_ENDED.test(text) && text.length * JSON.stringify([value]).length < QUICK_PRODUCT;
}

const validators = new LRUCache<string, ValidateFunction>({
  max: 1000,
  memoMethod(text) {
    const { $schema: dialect, ...schema } = JSON.parse(text) as JsonObject;
    if (schema.$async) throw new Error('$async is not JSON Schema');
    return withinTime(() => {
      // An instance keeps all that it has compiled, so each schema gets its own and takes it along.
      const ajv = /draft-0\d/.test(String(dialect)) ? new Ajv(AJV_OPTIONS) : new Ajv2020(AJV_OPTIONS);
      return addFormats.default(ajv).compile(schema);
    });
  },
});

/** Throws if `schema` is not a valid JSON Schema. */
export function compileSchema(schema: JsonObject): ValidateFunction {
  return validators.memo(JSON.stringify(schema));
}

export function checkValue(schema: JsonObject, value: unknown): Checked<unknown> & { isUndecided?: boolean } {
  const validate = compileSchema(schema);
  try {
    if (isSurelyQuick(schema, value) ? validate(value) : withinTime(() => validate(value)))
      return { ok: true, value };
  } catch (error) {
    return {
      ok: false,
      isUndecided: true,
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

let vocabulary: Ajv2020 | undefined;

export function isKeyword(name: string): boolean {
  return Object.hasOwn((vocabulary ??= new Ajv2020()).RULES.keywords, name);
}
