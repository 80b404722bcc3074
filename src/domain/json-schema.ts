import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import addFormats from 'ajv-formats';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { LRUCache } from 'lru-cache';
import type { JsonObject } from './json.js';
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

/** There is one instance for each dialect, since a dialect's own schema takes longer to compile than most others. */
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

// Schemas come from programs in many languages, whose regular expressions are laxer than JavaScript's
// Unicode mode. Dropping that mode is no fix, as `\p{L}` and `\A` would then match other text in silence.

const LEADING_FLAGS = /^(\^?)\(\?([ims]+)\)/;
const ESCAPE = String.raw`\\[pPu]\{[^{}]*\}|\\0[0-7]{1,2}|\\[^]`;
const OUTSIDE_CLASS = new RegExp(
  String.raw`${ESCAPE}|\[(?:\\[^]|[^\\\]])*\]?|\(\?P<|\{\d*,?\d*\}|[{}\]]`,
  'gu',
);
const INSIDE_CLASS = new RegExp(`${ESCAPE}|[^]`, 'gu');
const CLASS_ESCAPE = /^\\[dswp]/i;

const SPELLINGS = new Map([
  ['(?P<', '(?<'],
  ['\\A', '(?<![^])'],
  ['\\z', '(?![^])'],
  ['\\Z', '(?![^])'],
]);

/**
 * Compiles the `pattern` of a JSON Schema as its author meant it: `\-` is a hyphen, a lone `{` is a brace, and
 * `(?i)`, `(?P<name>…)`, `\A` and `\z` are as in Python or Go. Throws a `SyntaxError` for any other dialect.
 */
function compilePattern(pattern: string): RegExp {
  try {
    return new RegExp(pattern, 'u');
  } catch (error) {
    const flags = LEADING_FLAGS.exec(pattern)?.[2] ?? '';
    try {
      return new RegExp(pattern.replace(LEADING_FLAGS, '$1').replace(OUTSIDE_CLASS, respell), `u${flags}`);
    } catch {
      // The first error quotes the pattern as it was written.
      throw error;
    }
  }
}

export function isReadablePattern(pattern: string): boolean {
  try {
    compilePattern(pattern);
    return true;
  } catch {
    return false;
  }
}

function respell(token: string): string {
  if (token.startsWith('[')) return respellClass(token);
  if (/^\{,\d+\}$/.test(token)) return token.replace(',', '0,');
  if (/^\{\d/.test(token)) return token;
  return (
    SPELLINGS.get(token) ?? (token.startsWith('\\') ? respellEscape(token) : token.replace(/[{}\]]/g, '\\$&'))
  );
}

/** A hyphen beside `\w` or the like cannot make a range, so it stands for itself. */
function respellClass(text: string): string {
  if (/\[:\^?[a-z]+:\]$/.test(text)) throw new SyntaxError('JavaScript has no POSIX classes');
  const tokens = text.match(INSIDE_CLASS) ?? [];
  const isBesideClass = (at: number) =>
    [at - 1, at + 1].some((near) => CLASS_ESCAPE.test(tokens[near] ?? ''));
  return tokens
    .map((token, at) => (token === '-' && isBesideClass(at) ? '\\-' : respellEscape(token)))
    .join('');
}

function respellEscape(token: string): string {
  if (/^\\0\d/.test(token)) return byCode(parseInt(token.slice(1), 8));
  return /^\\[^a-zA-Z\d]/.test(token) ? byCode(token.codePointAt(1) ?? 0) : token;
}

const byCode = (code: number) => `\\u{${code.toString(16)}}`;
