import type { ToolSpec } from '../domain/definition.js';
import { matchesPattern } from '../domain/text.js';
import type { Freezing } from '../runs/freeze.js';
import type { Skill } from './skill.js';

/** Published skills name the tools of the agent that they were written for. */
const OUR_NAMES = new Map([
  ['Bash', 'shell'],
  ['Read', 'read_file'],
  ['Write', 'write_file'],
  ['Edit', 'edit_file'],
  ['Glob', 'list_files'],
  ['Grep', 'search_files'],
  ['WebFetch', 'web_fetch'],
  ['WebSearch', 'web_search'],
]);

/**
 * The tools that preloaded skills add: those that a skill asks for, that the operator lets skills bring, and
 * that the request has not left out. Their calls are judged like any other.
 */
export function broughtTools(
  all: ToolSpec[],
  preloaded: Skill[],
  { settings, overrides, definition }: Freezing,
): ToolSpec[] {
  if (definition.strategy === 'single') return [];
  const asked = preloaded.flatMap(({ allowedTools }) =>
    allowedTools.map((name) => OUR_NAMES.get(name) ?? name),
  );
  return all.filter(
    ({ name }) =>
      !definition.tools.some((own) => own.name === name) &&
      [asked, settings.skills.tools, overrides.tools ?? ['*']].every((patterns) =>
        patterns.some((pattern) => matchesPattern(pattern, name)),
      ),
  );
}
