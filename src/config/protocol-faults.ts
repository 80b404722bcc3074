import { MCP_AGENT_PREFIX, MCP_RUN_TOOLS } from '../domain/protocols.js';
import type { FieldError } from '../domain/refusal.js';
import { knownNames } from '../domain/text.js';
import type { Config } from './config.js';
import { placeholderFaults } from './register-tools.js';
import type { ConfigFile } from './schema.js';

export function remoteAgentFaults(file: ConfigFile): FieldError[] {
  return [...file.remote_agents].flatMap(([name, { headers }]) => {
    const field = `remote_agents.${name}`;
    return file.agents.has(name)
      ? [{ field, message: 'an agent has this name; choose another' }]
      : placeholderFaults(field, { headers }, file);
  });
}

/** For a config whose agents are sound. */
export function protocolFaults(config: Config): FieldError[] {
  const { mcp, a2a } = config.file.protocols;
  const faults = [
    ...Object.entries(mcp.tools).map(([tool, agent]) => ({
      field: `protocols.mcp.tools.${tool}`,
      message: faultOfAgent(config, agent) ?? faultOfTool(config, agent, tool),
    })),
    { field: 'protocols.a2a.agent', message: a2a.agent && faultOfAgent(config, a2a.agent) },
  ];
  return faults.flatMap(({ field, message }) => (message ? [{ field, message }] : []));
}

function faultOfAgent({ file: { agents } }: Config, name: string): string | undefined {
  return agents.has(name) ? undefined : `no agent named "${name}" ${knownNames(agents.keys())}`;
}

function faultOfTool(config: Config, agent: string, tool: string): string | undefined {
  if (tool.startsWith(MCP_AGENT_PREFIX) || MCP_RUN_TOOLS.some((name) => name === tool))
    return 'the MCP server keeps this name for a tool of its own';
  const names = config.freeze(agent, {}).definition.tools.map(({ name }) => name);
  return names.includes(tool) ? undefined : `"${agent}" has no tool named "${tool}" ${knownNames(names)}`;
}
