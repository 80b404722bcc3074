import { checkValue } from '../json-schema.js';
import type { JsonObject } from '../json.js';
import { matchesPattern } from '../text.js';
import type { Rule } from './settings.js';
import { mayRun, startsWithWords, wordsOf } from './shell.js';

export interface Call {
  name: string;
  arguments: JsonObject;
}

/** The built-in tools whose `command` goes to a shell. */
const SHELL_TOOLS = ['shell', 'start_process', 'run_tests'];

const TYPE_BY_KEYWORD: [RegExp, string][] = [
  [/^(exclusive)?M(ax|in)imum$|^multipleOf$/i, 'number'],
  [/^(pattern|format|(max|min)Length)$/, 'string'],
  [/^(items|contains|(max|min)Items)$/, 'array'],
  [/^(properties|required)$/, 'object'],
];

export function commandOf({ name, arguments: { command } }: Call): string | undefined {
  return SHELL_TOOLS.includes(name) && typeof command === 'string' ? command : undefined;
}

export function leadingWordsOf({ tool }: Rule): string[] | undefined {
  return tool.startsWith('shell:') ? wordsOf(tool.slice('shell:'.length)) : undefined;
}

/** For `deny` and `ask`: whatever is in doubt matches. */
export function mayCover(rule: Rule, call: Call): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? command !== undefined && mayRun(command, leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && conditionsOf(rule, call).every((holds) => holds !== false);
}

/** For `allow`: whatever is in doubt does not. */
export function surelyCovers(rule: Rule, call: Call): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? startsWithWords(wordsOf(command ?? '') ?? [], leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && conditionsOf(rule, call).every((holds) => holds === true);
}

/** Each is undefined if its argument is missing, or of a type that the schema says nothing about. */
function conditionsOf({ when = {} }: Rule, call: Call): (boolean | undefined)[] {
  return Object.entries(when).map(([name, schema]) => {
    if (!Object.hasOwn(call.arguments, name)) return undefined;
    const value = call.arguments[name];
    // `{ maximum: 100 }` is true of the text "5000".
    const type = TYPE_BY_KEYWORD.find(([keyword]) =>
      Object.keys(schema).some((key) => keyword.test(key)),
    )?.[1];
    if (type && !checkValue({ type }, value).ok) return undefined;
    const checked = checkValue(schema, value);
    return checked.isUndecided ? undefined : checked.ok;
  });
}

export function describeRule({ tool, when }: Rule): string {
  return when ? `${tool} when ${JSON.stringify(when)}` : tool;
}
