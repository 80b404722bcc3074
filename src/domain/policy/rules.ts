import type { JsonObject } from '../json.js';
import { matchesPattern } from '../text.js';
import { type Check, meetsConditions } from './conditions.js';
import type { Rule } from './settings.js';
import { mayRun, startsWithWords, wordsOf } from './shell.js';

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

/** For `deny` and `ask`: whatever is in doubt matches. */
export function mayCover(rule: Rule, call: Call, check: Check): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? command !== undefined && mayRun(command, leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'matches', check);
}

/** For `allow`: whatever is in doubt does not. */
export function surelyCovers(rule: Rule, call: Call, check: Check): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? startsWithWords(wordsOf(command ?? '') ?? [], leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'fails', check);
}

export function describeRule({ tool, when }: Rule): string {
  return when ? `${tool} when ${JSON.stringify(when)}` : tool;
}
