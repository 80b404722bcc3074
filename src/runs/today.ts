// A run keeps the tools that it was given, but an edit to the config can make any of them stricter, or take it away.
import type { Config } from '../config/config.js';
import { type AgentDefinition, Effect, type ToolSpec, nameInConfig } from '../domain/definition.js';
import { matchesPattern } from '../domain/text.js';

type Traits = Pick<ToolSpec, 'effect' | 'requires_approval'>;

/** The frozen tool with the stricter of its own traits and today's. It is the same object if nothing differs. */
export function asOfToday(tool: ToolSpec, definition: AgentDefinition, config: Config): ToolSpec {
  const { source } = tool;
  const isDeclared =
    ['http', 'code', 'remote'].includes(source.type) || (source.type === 'agent' && source.agent);
  if (!isDeclared) return tool;
  const today = source.type === 'remote' ? traitsOnServer(tool, source, config) : config.tools.today(tool);
  const agent = config.file.agents.get(nameInConfig(definition));
  const isListed = (pattern: string) =>
    [tool.name, tool.real_name ?? tool.name].some((name) => matchesPattern(pattern, name));
  // A `deny` rule must leave the config with its tool, so the tool's absence has to deny it.
  if (!today || (agent && ![...agent.tools, ...agent.skills.tools].some(isListed)))
    return { ...tool, isWithdrawn: true };

  const effect =
    Effect.options.findLast((each) => each === tool.effect || each === today.effect) ?? tool.effect;
  // The rules of an agent that was renamed or deleted are no longer known, so a person decides on its outside effects.
  const isOrphaned = !agent && (effect === 'idempotent' || effect === 'external');
  const requires_approval = tool.requires_approval || today.requires_approval || isOrphaned;
  return effect === tool.effect && requires_approval === tool.requires_approval
    ? tool
    : { ...tool, effect, requires_approval };
}

function traitsOnServer(
  frozen: Traits,
  { server, tool }: { server: string; tool: string },
  { file }: Config,
): Traits | undefined {
  const settings = file.apis.get(server) ?? file.mcp_servers.get(server);
  if (!settings || ('disabled' in settings && settings.disabled)) return undefined;
  const declared = Object.entries(settings.effects).find(([pattern]) => matchesPattern(pattern, tool))?.[1];
  return { ...frozen, effect: declared ?? frozen.effect };
}
