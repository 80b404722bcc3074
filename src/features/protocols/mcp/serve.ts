import { toNodeHandler } from '@modelcontextprotocol/node';
import {
  McpServer,
  createMcpHandler,
  fromJsonSchema,
  type jsonSchemaValidator,
  localhostAllowedOrigins,
  validateOriginHeader,
} from '@modelcontextprotocol/server';
import type { JsonObject } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { problemOf } from '../../../http/shared/problems.js';
import { hasRole, repairArguments } from '../../../kernel/index.js';
import { VERSION } from '../../../platform/service/process.js';
import { siteSettings } from '../../shared/settings.js';
import type { Exchange } from '../exchange.js';
import { protocolSettings } from '../settings.js';
import { RUN_TOOLS, agentTools, listedTools, textBlock } from './tools.js';

const INSTRUCTIONS =
  'Each call of an agent or of its tools is a durable run, which goes on after the call returns. If a result says ' +
  'that its run has not ended, do not make the call again: follow the run with get_run.';

/** Each tool checks its own arguments. The SDK would compile every schema for every request. */
const UNCHECKED: jsonSchemaValidator = {
  getValidator: () => (input) => ({ valid: true, data: input as never, errorMessage: undefined }),
};

/** Each request gets a new server. Nothing is kept between requests, so any process can answer the next. */
export async function serveMcp(exchange: Exchange): Promise<void> {
  const { reply } = exchange;
  requireKnownOrigin(exchange);
  const onerror = (error: Error) => reply.log.debug({ err: error }, 'an MCP request was not served');
  const handler = createMcpHandler(
    () =>
      serverFor(exchange).catch((error: unknown) => {
        throw new Error(problemOf(error, reply).detail);
      }),
    { onerror },
  );
  await toNodeHandler(handler, { onerror })(reply.request.raw, reply.hijack().raw, reply.request.body);
}

/** The specification requires this check, to prevent DNS rebinding. */
function requireKnownOrigin({ config, reply }: Exchange): void {
  const { origin } = reply.request.headers;
  const known = [...protocolSettings.of(config).mcp.origins, siteSettings.of(config).public_url];
  const isListed = known.some((url) => url && new URL(url).origin === origin);
  if (!isListed && !validateOriginHeader(origin, localhostAllowedOrigins()).ok)
    throw new Refusal('forbidden', `The origin ${origin} is not under protocols.mcp.origins in the config.`);
}

async function serverFor(exchange: Exchange): Promise<McpServer> {
  const server = new McpServer(
    { name: 'perdure', title: 'Perdure', version: VERSION },
    {
      capabilities: { tools: { listChanged: false } },
      instructions: INSTRUCTIONS,
      jsonSchemaValidator: UNCHECKED,
    },
  );
  const tools = [...(await agentTools(exchange)), ...listedTools(exchange), ...RUN_TOOLS];
  for (const tool of tools.filter(({ role }) => hasRole(exchange.caller, role))) {
    const { name, description, annotations, parameters } = tool;
    const inputSchema = fromJsonSchema<JsonObject>(parameters, UNCHECKED);
    server.registerTool(name, { description, annotations, inputSchema }, async (args, { mcpReq }) => {
      try {
        return await tool.call(repairArguments(parameters, args), { ...exchange, mcpReq });
      } catch (error) {
        const { code, detail } = problemOf(error, exchange.reply);
        return { isError: true, content: [textBlock(`${code}: ${detail}`)] };
      }
    });
  }
  return server;
}
