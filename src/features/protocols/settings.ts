import { z } from 'zod';
import { Name, WebAddress } from '../../domain/scalars.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const ProtocolSettings = z.strictObject({
  mcp: z
    .strictObject({
      tools: z
        .record(Name, Name)
        .default({})
        .describe(
          'The tools that MCP clients may call directly. Each maps to the agent whose policy, sandbox and tenants apply to its calls',
        ),
      origins: z
        .array(WebAddress)
        .default([])
        .describe('The origins of web pages that may call `/mcp`, besides loopback and `public_url`'),
    })
    .prefault({})
    .describe('The MCP server at `/mcp`'),
  a2a: z
    .strictObject({
      agent: Name.optional().describe(
        'The agent that gets a message which names none. Default: the only agent, or the one named `default`',
      ),
    })
    .prefault({})
    .describe('The A2A server at `/a2a`'),
});

export const protocolSettings = defineSettings(
  { protocols: optionalSection(ProtocolSettings).describe('What the service offers to MCP and A2A clients') },
  ({ protocols }) => protocols,
);

export const MCP_AGENT_PREFIX = 'agent_';

export const MCP_RUN_TOOLS = [
  'get_run',
  'list_runs',
  'cancel_run',
  'list_approvals',
  'decide_approval',
] as const;
