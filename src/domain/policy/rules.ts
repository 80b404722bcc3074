import type { JsonObject } from '../json.js';
import { matchesPattern } from '../text.js';
import { meetsConditions } from './conditions.js';
import type { Rule } from './settings.js';
import { mayRun, startsWithWords, wordsOf } from './shell.js';

export interface Call {
  name: string;
  arguments: JsonObject;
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
export function mayCover(rule: Rule, call: Call): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? command !== undefined && mayRun(command, leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'matches');
}

/** For `allow`: whatever is in doubt does not. */
export function surelyCovers(rule: Rule, call: Call): boolean {
  const [leading, command] = [leadingWordsOf(rule), commandOf(call)];
  const isTarget = leading
    ? startsWithWords(wordsOf(command ?? '') ?? [], leading)
    : matchesPattern(rule.tool, call.name);
  return isTarget && meetsConditions(rule.when ?? {}, call.arguments, 'fails');
}

export function describeRule({ tool, when }: Rule): string {
  return when ? `${tool} when ${JSON.stringify(when)}` : tool;
}
