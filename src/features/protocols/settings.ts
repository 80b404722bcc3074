import { z } from 'zod';
import { Name, WebAddress } from '../../domain/scalars.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const ProtocolSettings = z.strictObject({
  mcp: z
    .strictObject({
      /** Maps each tool to the agent whose policy, sandbox and tenants apply to its calls. */
      tools: z.record(Name, Name).default({}),
      /** The origins of web pages that may call, besides loopback. */
      origins: z.array(WebAddress).default([]),
    })
    .prefault({}),
  a2a: z.strictObject({ agent: Name.optional() }).prefault({}),
});

export const protocolSettings = defineSettings(
  { protocols: optionalSection(ProtocolSettings) },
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
