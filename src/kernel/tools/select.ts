// Turns lists of names and patterns into tools.
import type { ToolSpec } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import { knownNames, matchesPattern } from '../../domain/text.js';
import type { Toolbox } from './toolbox.js';

/** The tools that an agent's list names. It skips reserved names, since features add those tools themselves. */
export function selectListed({ reserved }: Toolbox, available: ToolSpec[], patterns: string[]): ToolSpec[] {
  return selectTools(
    available,
    patterns.filter((name) => !reserved.has(name)),
  );
}

/** Throws a `Refusal` if a pattern matches nothing. */
export function selectTools(available: ToolSpec[], patterns: string[], field = 'tools'): ToolSpec[] {
  const missing = patterns.find((pattern) => narrowTools(available, [pattern]).length === 0);
  if (missing === undefined) return narrowTools(available, patterns);
  throw Refusal.ofField(field, `no tool named "${missing}" ${knownNames(available.map(({ name }) => name))}`);
}

/** The tools that match, in the order of the patterns. Where a tool's name is itself a pattern, the narrower one stays. */
export function narrowTools(tools: ToolSpec[], patterns: string[]): ToolSpec[] {
  const matches = patterns.flatMap((pattern) =>
    tools.flatMap((tool) => {
      if (matchesPattern(pattern, tool.name)) return [tool];
      return matchesPattern(tool.name, pattern) ? [{ ...tool, name: pattern }] : [];
    }),
  );
  return [...new Map(matches.map((tool) => [tool.name, tool])).values()];
}
