import { z } from 'zod';
import { JsonObject, isJsonObject } from '../json.js';
import { type Fit, compileSchema, isKeyword } from '../json-schema.js';
import { Duration, Name } from '../scalars.js';
import { matchesPattern, messageOf } from '../text.js';
import { mayRun, startsWithWords, wordsOf } from './shell.js';
import { orString } from '../written.js';

const Target = z
  .string()
  .refine(
    (target) =>
      /^[\w-]*\*$|^[\w-]+$|^[\w-]+__[^*]+\*?$/.test(target) ||
      (target.startsWith('shell:') && wordsOf(target.slice('shell:'.length))?.length),
    'expected a tool’s name, or "shell:" and the leading words of a command',
  );

export const Schema = JsonObject.superRefine((schema, context) => {
  try {
    compileSchema(schema);
    requireKnownKeywords(schema);
  } catch (error) {
    context.addIssue({ code: 'custom', message: messageOf(error) });
  }
});

const When = z.record(z.string(), Schema);

function rules<Rule extends z.ZodType>(rule: Rule) {
  return z.array(orString(rule, (tool) => ({ tool }))).default([]);
}

const PlainRule = z.strictObject({
  tool: Target.describe(
    'A tool’s name, the start of one followed by `*`, or `shell:` and the first words of a command',
  ),
  when: When.optional().describe(
    'A JSON Schema for each of some arguments. The rule matches a call only if all of them fit',
  ),
});
const AskRule = PlainRule.extend({
  approvers: z
    .array(Name)
    .min(1)
    .optional()
    .describe('The names of the only API keys that may decide. Default: any key with the role `approve`'),
});
export type Rule = z.infer<typeof AskRule>;

export const ApprovalSettings = z.strictObject({
  policy: z
    .enum(['auto', 'gated', 'strict', 'manual', 'smart', 'deny_mutations'])
    .default('gated')
    .describe(
      'Which calls need approval when no rule matches. `gated` asks before any change outside the run',
    ),
  allow: rules(PlainRule).describe(
    'Rules for calls that run without approval. A string is short for `{ tool }`',
  ),
  deny: rules(PlainRule).describe('Rules for calls that are refused. They win over `ask` and `allow`'),
  ask: rules(AskRule).describe('Rules for calls that wait for a person. They win over `allow`'),
  timeout: Duration.optional().describe(
    'How long an approval stays open. After that, the model is told that its call was not run. Default: no limit',
  ),
  batch: z
    .boolean()
    .default(false)
    .describe('Whether all the calls of a turn wait for one approval if any of them needs one'),
  judge: z
    .string()
    .optional()
    .describe('The model that rates calls under the policy `smart`. Default: the agent’s own'),
  separate_approver: z
    .boolean()
    .default(false)
    .describe(
      'Whether the keys that submitted, steered or replayed a run are barred from deciding its calls',
    ),
});
export type ApprovalSettings = z.infer<typeof ApprovalSettings>;

export interface Call {
  name: string;
  arguments: JsonObject;
  /** Why a person should see it, whatever its effect. Every policy but `auto` then asks. */
  concern?: string;
}

/** The built-in tools whose `command` goes to a shell. */
const SHELL_TOOLS = ['shell', 'start_process', 'run_tests'];

export function commandOf({ name, arguments: { command } }: Call): string | undefined {
  return SHELL_TOOLS.includes(name) && typeof command === 'string' ? command : undefined;
}

export function leadingWordsOf({ tool }: Rule): string[] | undefined {
  return tool.startsWith('shell:') ? wordsOf(tool.slice('shell:'.length)) : undefined;
}

/** Matches a `deny` or `ask` rule, for which anything in doubt counts as a match. */
export function mayCover(rule: Rule, call: Call, check: Check): boolean {
  const leading = leadingWordsOf(rule);
  const command = commandOf(call);
  const isTarget = leading
    ? command !== undefined && mayRun(command, leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'matches', check);
}

/** Matches an `allow` rule, for which anything in doubt does not count as a match. */
export function surelyCovers(rule: Rule, call: Call, check: Check): boolean {
  const leading = leadingWordsOf(rule);
  const isTarget = leading
    ? startsWithWords(wordsOf(commandOf(call) ?? '') ?? [], leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'fails', check);
}

export function describeRule({ tool, when }: Rule): string {
  return when ? `${tool} when ${JSON.stringify(when)}` : tool;
}

/** What a value counts as if it is missing, or of a type that its schema does not speak of. */
export type Doubt = 'matches' | 'fails';

const TYPE_BY_KEYWORD: [RegExp, string][] = [
  [/^(exclusive)?M(ax|in)imum$|^multipleOf$/i, 'number'],
  [/^(pattern|format|(max|min)Length)$/, 'string'],
  [/^(items|contains)$|Items$/, 'array'],
  [/^(properties|required|propertyNames|dependent\w+)$|Properties$/, 'object'],
];
const HOLDS_ONE =
  /^(not|if|then|else|items|contains|propertyNames|(additional|unevaluated)(Properties|Items))$/;
const HOLDS_LIST = /^((all|any|one)Of|prefixItems)$/;
const HOLDS_MAP = /^(properties|patternProperties|dependentSchemas)$/;

/** The same schema, with each schema directly within it replaced. */
function mapInner(
  schema: JsonObject,
  replace: (inner: JsonObject, keyword: string) => JsonObject,
): JsonObject {
  const mapValues = (object: JsonObject, map: (value: unknown, key: string) => unknown) =>
    Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]));
  return mapValues(schema, (held, keyword) => {
    const one = (inner: unknown) => (isJsonObject(inner) ? replace(inner, keyword) : inner);
    if (HOLDS_LIST.test(keyword) && Array.isArray(held)) return held.map(one);
    if (HOLDS_MAP.test(keyword) && isJsonObject(held)) return mapValues(held, one);
    return HOLDS_ONE.test(keyword) ? one(held) : held;
  });
}

/** An unknown keyword would be ignored, and the rule would match everything. A reference would hide a schema from `settle`. */
function requireKnownKeywords(schema: JsonObject): JsonObject {
  for (const keyword of Object.keys(schema)) {
    if (!isKeyword(keyword)) throw new Error(`"${keyword}" is not a JSON Schema keyword`);
    if (/^\$(?!comment$)/.test(keyword))
      throw new Error(`a rule cannot use "${keyword}"; write the schema out in place`);
  }
  return mapInner(schema, requireKnownKeywords);
}

const listOf = (value: unknown): unknown[] =>
  value === undefined ? [] : Array.isArray(value) ? value : [value];
const typeOf = (value: unknown) => (value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value);

/** The types that a schema speaks of. None, if it speaks of any. */
function typesOf(schema: JsonObject): unknown[] {
  const used = TYPE_BY_KEYWORD.filter(([keyword]) => Object.keys(schema).some((key) => keyword.test(key)));
  const values = 'const' in schema ? [schema.const] : listOf(schema.enum);
  const own = [...used.map(([, type]) => type), ...values.map(typeOf)];
  if (own.length > 0) return [...new Set(own)];
  const branches = listOf(schema.anyOf ?? schema.oneOf)
    .filter(isJsonObject)
    .map((branch) => [...typesOf(branch), ...listOf(branch.type)]);
  return branches.some((types) => types.length === 0) ? [] : [...new Set(branches.flat())];
}

/** `{ maximum: 100 }` is true of the text "5000". This gives a schema that takes such a doubt one way, at any depth. */
function settle(schema: JsonObject, doubt: Doubt, isBranch = false): JsonObject {
  const settled = mapInner(schema, (inner, keyword) => {
    if (keyword === 'if') return inner;
    if (keyword === 'not') return settle(inner, doubt === 'fails' ? 'matches' : 'fails');
    return settle(inner, doubt, keyword === 'anyOf' || keyword === 'oneOf');
  });
  const type = typesOf(schema);
  if (type.length === 0) return settled;
  // A value that one branch does not speak of is left to the others.
  if (doubt === 'matches') return isBranch ? { type, allOf: [settled] } : { if: { type }, then: settled };
  const described = Object.entries(isJsonObject(schema.properties) ? schema.properties : {});
  const required = described.filter(([, inner]) => isJsonObject(inner)).map(([name]) => name);
  return { type, required, allOf: [settled] };
}

/** Checks a value against a schema. The caller chooses the thread, since a rule's pattern may be slow. */
export type Check = (schema: JsonObject, value: unknown) => Fit;

export function meetsConditions(
  when: Record<string, JsonObject>,
  args: JsonObject,
  doubt: Doubt,
  check: Check,
): boolean {
  return Object.entries(when).every(([name, schema]) => {
    const checked = Object.hasOwn(args, name) ? check(settle(schema, doubt), args[name]) : undefined;
    return !checked || checked.isUndecided ? doubt === 'matches' : checked.ok;
  });
}
