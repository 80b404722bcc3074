import { z } from 'zod';
import { Name } from './scalars.js';

export const WebAddress = z
  .url({ protocol: /^https?$/, error: 'expected an http or https URL', abort: true })
  .refine((url) => !/^[^/]*\/\/[^/]*@|\$\{/.test(url), 'a URL can hold no credentials or placeholders');

export const ProtocolSettings = z.strictObject({
  mcp: z
    .strictObject({
      /** Each with the agent whose policy, sandbox and tenants it is called under. */
      tools: z.record(Name, Name).default({}),
      /** Of web pages that may call, besides loopback. */
      origins: z.array(WebAddress).default([]),
    })
    .prefault({}),
  a2a: z.strictObject({ agent: Name.optional() }).prefault({}),
});

export const MCP_AGENT_PREFIX = 'agent_';
export const MCP_RUN_TOOLS = [
  'get_run',
  'list_runs',
  'cancel_run',
  'list_approvals',
  'decide_approval',
] as const;
