import { z } from 'zod';
import type { AgentSource, Delegate, ToolSpec } from '../../domain/definition.js';
import { JsonObject } from '../../domain/json.js';
import { WORK_CALLS } from '../../domain/strategy.js';
import { toJsonSchema } from '../../domain/tool-schema.js';

export const DELEGATE = WORK_CALLS.delegate;

export const Task = z
  .string()
  .regex(/\S/, 'must not be blank')
  .describe('All that it needs to know, as it sees none of this conversation');

export const Delegation = z.object({
  agent: z.string().optional(),
  task: Task,
  output_schema: JsonObject.optional().describe('A JSON Schema that its answer must fit'),
  max_usd: z.number().positive().max(1_000_000).optional().describe('The most that it may spend'),
});

export const RemoteDelegation = Delegation.extend({
  reply_to: z
    .string()
    .optional()
    .describe('Only to answer a remote agent that asked for input: the id that it gave'),
});

/** What a strategy can add when it sets its own agent to work. */
export const OwnWork = Delegation.omit({ agent: true }).extend({
  instructions: z.string().optional(),
  read_only: z.boolean().optional(),
  with_status: z.boolean().optional(),
  max_turns: z.int().min(1).optional(),
  evidence_of: z.array(z.int()).optional(),
});

export function agentTool(
  tool: Pick<ToolSpec, 'name' | 'description' | 'parameters'>,
  source: Omit<AgentSource, 'type'>,
): ToolSpec {
  // The sub-agent's own calls are what is gated. The time is for starting it and for merging its files, not for its work.
  return {
    ...tool,
    hasOwnSchema: true,
    effect: 'read',
    requires_approval: false,
    timeout_ms: 600_000,
    source: { type: 'agent', ...source },
  };
}

const REMOTE_NOTE = ' (remote: it gets no files, and takes no max_usd)';

export function delegateTool(delegates: Delegate[]): ToolSpec {
  const agent = z.enum(delegates.map(({ name }) => name));
  const description = [
    'Give a task to another agent, and get its answer. It works on a copy of the workspace, and its changes are merged back. Several calls in one turn run side by side. The agents:',
    ...delegates.map(
      ({ name, description, isRemote }) =>
        `- ${name}${isRemote ? REMOTE_NOTE : ''}${description && `: ${description}`}`,
    ),
  ].join('\n');
  const remotes = delegates.filter(({ isRemote }) => isRemote).map(({ name }) => name);
  const isSole = delegates.length === 1;
  const parameters = (remotes.length > 0 ? RemoteDelegation : Delegation).extend({
    agent: isSole ? agent.optional() : agent,
  });
  const source = remotes.length > 0 ? { remotes, sole_remote: isSole ? remotes[0] : undefined } : {};
  return agentTool({ name: DELEGATE, description, parameters: toJsonSchema(parameters) }, source);
}

/** The remote agent that this call gives its task to, if it does. */
export function remoteOf({ source }: ToolSpec, args: JsonObject): string | undefined {
  if (source.type !== 'agent') return undefined;
  return source.remotes?.find((name) => name === (args.agent ?? source.sole_remote));
}
