import { DELEGATE, delegateTool } from '../agents/tools.js';
import type { AgentDefinition, ToolSpec } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import { knownNames, matchesPattern } from '../domain/text.js';
import type { AgentSettings } from './schema.js';

interface Offer {
  all: ToolSpec[];
  /** Those that the tenant may use. */
  agents: Map<string, AgentSettings>;
  remotes: Map<string, { description: string }>;
  /** The submission's `tools`. */
  narrowing: string[] | undefined;
  isSubAgent: boolean;
}

/** The tools and delegates of one run of an agent. Throws a `Refusal`. */
export function toolsOf(
  agent: AgentSettings,
  { all, agents, remotes, narrowing, isSubAgent }: Offer,
): Pick<AgentDefinition, 'tools' | 'delegates'> {
  if (agent.tools.includes(DELEGATE) && agent.delegates.length === 0)
    throw Refusal.ofField('tools', '"delegate" needs `delegates`, a list of the agents that it may start');
  const delegates = [...new Set(agent.delegates)].flatMap((name) => {
    const found = remotes.get(name) ?? agents.get(name);
    return found
      ? [{ name, description: found.description, ...(remotes.has(name) && { isRemote: true }) }]
      : [];
  });
  const own = [
    ...selectListed(all, agent.tools).filter(
      ({ source }) => source.type !== 'agent' || agents.has(source.agent ?? ''),
    ),
    ...(delegates.length > 0 ? [delegateTool(delegates)] : []),
  ];

  // A submission may also name what only a skill is to bring, or only a sub-agent has.
  const bringable = selectTools(all, agent.skills.tools, 'skills.tools');
  const nameable = [
    ...new Set([...own, ...(own.some(({ source }) => source.type === 'agent') ? all : bringable)]),
  ];
  if (narrowing && !isSubAgent) selectTools(nameable, narrowing);
  const tools = narrowing ? distinct(narrowing.flatMap((pattern) => matching(own, pattern))) : own;
  return { tools, delegates: tools.some(({ name }) => name === DELEGATE) ? delegates : [] };
}

/** An agent's list may name `delegate`, which it has anyway if it has delegates. */
export function selectListed(available: ToolSpec[], patterns: string[]): ToolSpec[] {
  return selectTools(
    available,
    patterns.filter((name) => name !== DELEGATE),
  );
}

function selectTools(available: ToolSpec[], patterns: string[], field = 'tools'): ToolSpec[] {
  const selected = patterns.flatMap((pattern) => {
    const found = matching(available, pattern);
    if (found.length > 0) return found;
    throw Refusal.ofField(
      field,
      `no tool named "${pattern}" ${knownNames(available.map(({ name }) => name))}`,
    );
  });
  return distinct(selected);
}

/** Of a server's tools, which are themselves only a pattern as yet, the narrower pattern stays. */
function matching(tools: ToolSpec[], pattern: string): ToolSpec[] {
  return tools.flatMap((tool) => {
    if (matchesPattern(pattern, tool.name)) return [tool];
    return tool.source.type === 'pending' && matchesPattern(tool.name, pattern)
      ? [{ ...tool, name: pattern }]
      : [];
  });
}

function distinct(tools: ToolSpec[]): ToolSpec[] {
  return [...new Map(tools.map((tool) => [tool.name, tool])).values()];
}
