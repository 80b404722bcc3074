// The tools that start a run.
import type { ToolAnnotations } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { Task } from '../../agents/tools.js';
import { parseOrRefuse } from '../../api/validation.js';
import type { Config } from '../../config/config.js';
import type { ToolSpec } from '../../domain/definition.js';
import { MCP_AGENT_PREFIX } from '../../domain/protocols.js';
import { Refusal } from '../../domain/refusal.js';
import { Submission } from '../../domain/run.js';
import { type Submitted, submitRun } from '../../runs/submit.js';
import { toJsonSchema } from '../../tools/arguments.js';
import { asOffered, portableSchema } from '../../tools/portable-schema.js';
import { usableAgents } from '../agents.js';
import type { Exchange } from '../exchange.js';
import { followRun } from './run-result.js';
import { type McpCall, type McpTool, WaitSeconds } from './tool.js';

const { thread_id, files, context, budget, metadata } = Submission.shape;

/** In `_meta` and not among the arguments, since it is for the client's program to set and not its model. */
const Meta = z.object({
  perdure: z
    .strictObject({
      ...{ thread_id, context, budget, metadata },
      idempotency_key: z.string().min(1).max(255).optional(),
      wait_seconds: WaitSeconds,
    })
    .prefault({}),
});

const Assignment = z.strictObject({
  task: Task,
  thread_id: thread_id.describe('From an earlier result, to go on with its conversation and files'),
  files,
  wait_seconds: WaitSeconds.unwrap().optional().describe('How long to wait for the answer. Default: 50'),
});

async function start(call: McpCall, submission: Submitted, waitSeconds?: number) {
  const { idempotency_key, wait_seconds, ...fields } = parseOrRefuse(Meta, call.mcpReq._meta ?? {}).perdure;
  const runId = await submitRun(call.services, call.caller, { ...submission, ...fields }, idempotency_key);
  return followRun(call, runId, waitSeconds ?? wait_seconds);
}

export async function agentTools(exchange: Exchange): Promise<McpTool[]> {
  const parameters = portableSchema(toJsonSchema(Assignment));
  return (await usableAgents(exchange)).map(({ name: agent, description }) => ({
    name: MCP_AGENT_PREFIX + agent,
    description: `Give a task to the agent "${agent}", and get its answer. ${description}`.trim(),
    role: 'submit',
    parameters,
    call(args, call) {
      const { task, wait_seconds, ...rest } = parseOrRefuse(Assignment, args);
      return start(call, { agent, input: task, ...rest }, wait_seconds);
    },
  }));
}

/** Those of the service's own tools that the config lists. A call is a run of their agent with that one step. */
export function listedTools({ services: { config }, caller }: Exchange): McpTool[] {
  const listed = Object.entries(config.file.protocols.mcp.tools);
  return [...new Set(listed.map(([, agent]) => agent))].flatMap((agent) =>
    toolsOf(config, agent, caller.tenant)
      .filter((spec) => listed.some(([tool, owner]) => tool === spec.name && owner === agent))
      .map((spec): McpTool => ({
        name: spec.name,
        description: spec.description,
        role: 'submit',
        annotations: hintsOf(spec),
        parameters: asOffered(spec).parameters,
        async call(args, call) {
          const checked = await config.tools.accept(spec, args, caller.tenant);
          if (!checked.ok) throw Refusal.ofFields(checked.errors);
          return start(call, {
            agent,
            call: spec.name,
            input: JSON.stringify(checked.value.given ?? checked.value.arguments),
          });
        },
      })),
  );
}

/** None, of an agent that this tenant cannot run. */
function toolsOf(config: Config, agent: string, tenant: string): ToolSpec[] {
  try {
    return config.freeze(agent, {}, tenant).definition.tools;
  } catch (error) {
    if (error instanceof Refusal) return [];
    throw error;
  }
}

/** Clients run a read-only tool unasked. What starts an agent or runs code may do anything, whatever its own effect. */
function hintsOf({ effect, effect_by_action, source, workspace }: ToolSpec): ToolAnnotations {
  const isPlain = source.type !== 'agent' && workspace !== 'runs_code' && !effect_by_action;
  return { readOnlyHint: isPlain && effect === 'read' };
}
