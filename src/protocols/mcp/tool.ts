import type { CallToolResult, ServerContext, ToolAnnotations } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { parseOrRefuse } from '../../api/validation.js';
import type { JsonObject } from '../../domain/json.js';
import type { Role } from '../../domain/tenancy.js';
import { toJsonSchema } from '../../tools/arguments.js';
import { portableSchema } from '../../tools/portable-schema.js';
import type { Exchange } from '../exchange.js';

export type McpCall = Exchange & Pick<ServerContext, 'mcpReq'>;

export interface McpTool<Args = JsonObject> {
  name: string;
  description: string;
  /** A key that lacks it is not offered the tool. */
  role: Role;
  annotations?: ToolAnnotations;
  parameters: JsonObject;
  call(args: Args, call: McpCall): Promise<CallToolResult>;
}

export function checkedTool<Args>(schema: z.ZodType<Args>, tool: Omit<McpTool<Args>, 'parameters'>): McpTool {
  return {
    ...tool,
    parameters: portableSchema(toJsonSchema(schema)),
    call: (args, call) => tool.call(parseOrRefuse(schema, args), call),
  };
}

/** Most clients give up on a call after a minute. */
export const WaitSeconds = z
  .number()
  .min(0)
  .max(3600)
  .default(50)
  .describe('How long to wait for the run to end');

export function dataResult(data: object): CallToolResult {
  return { content: [{ type: 'text', text: JSON.stringify(data) }], structuredContent: { ...data } };
}
