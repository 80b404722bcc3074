import { Refusal } from '../../domain/refusal.js';
import { knownNames } from '../../domain/text.js';
import type { Config } from '../../kernel/index.js';
import { agents } from '../agents/feature.js';
import { codingCli } from '../coding-cli/feature.js';
import { unknownAgent } from '../shared/faults.js';
import type { Feature } from '../shared/feature.js';
import { strategies } from '../strategies/feature.js';
import { subAgents } from '../sub-agents/feature.js';
import { web } from '../web/feature.js';
import { A2aController } from './a2a/a2a.controller.js';
import { Exchanges } from './exchange.js';
import { McpController } from './mcp/mcp.controller.js';
import { OpenAiController } from './openai/openai.controller.js';
import { MCP_AGENT_PREFIX, MCP_RUN_TOOLS, protocolSettings } from './settings.js';

/** OpenAI's chat protocol, the MCP server and the A2A server, over the same runs. */
export const protocols: Feature = {
  uses: [agents, subAgents, strategies, codingCli, web],
  settings: protocolSettings,
  check({ config, fault }) {
    const { mcp, a2a } = protocolSettings.of(config);
    for (const [tool, agent] of Object.entries(mcp.tools))
      fault(`protocols.mcp.tools.${tool}`, unknownAgent(config, agent) ?? faultOfTool(config, agent, tool));
    fault('protocols.a2a.agent', a2a.agent && unknownAgent(config, a2a.agent));
  },
  // A call of a listed tool is a run of that one call. It is checked here, so that a replay is checked too.
  define(definition, { config, overrides: { call: tool } }) {
    if (tool === undefined) return definition;
    if (protocolSettings.of(config).mcp.tools[tool] !== definition.name)
      throw new Refusal(
        'forbidden',
        `"${tool}" is not listed for "${definition.name}" under protocols.mcp.tools.`,
      );
    return { ...definition, strategy: 'call', options: { tool }, output_schema: undefined };
  },
  providers: [Exchanges],
  controllers: [OpenAiController, McpController, A2aController],
};

function faultOfTool(config: Config, agent: string, tool: string): string | undefined {
  if (tool.startsWith(MCP_AGENT_PREFIX) || MCP_RUN_TOOLS.some((name) => name === tool))
    return 'the MCP server keeps this name for a tool of its own';
  const names = config.define(agent, {}).definition.tools.map(({ name }) => name);
  return names.includes(tool) ? undefined : `"${agent}" has no tool named "${tool}" ${knownNames(names)}`;
}
