import { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { Duration, Name, WebAddress } from '../../domain/scalars.js';
import { HeaderTemplates } from '../../domain/template.js';
import { knownNames } from '../../domain/text.js';
import { OutageSettings } from '../../domain/wait.js';
import type { Config } from '../../kernel/index.js';
import { unknownAgent } from '../shared/faults.js';
import type { ToolType } from '../shared/feature.js';
import { defineSettings, namedEntries } from '../shared/settings.js';
import { DELEGATE, Task } from './tools.js';

const AgentToolSettings = z.strictObject({
  type: z.literal('agent').describe('A tool that runs another agent, and returns its answer'),
  agent: Name.describe('The name of that agent'),
  description: z
    .string()
    .min(1)
    .optional()
    .describe('What the tool does, for the model to read. Default: the agent’s'),
  parameters: JsonObject.optional().describe('A JSON Schema of the arguments. Default: one argument, `task`'),
  requires_approval: z
    .boolean()
    .optional()
    .describe('Whether every call needs approval, under every policy. Default: `false`'),
});

const RemoteAgentSettings = z.strictObject({
  url: WebAddress.describe(
    'The address that `/.well-known/agent-card.json` is under, or the card’s own address if that ends in `.json`',
  ),
  description: z
    .string()
    .default('')
    .describe('What the agent is for, for the model to read. The card’s description is not shown'),
  headers: HeaderTemplates.describe(
    'Headers to send with each request. A value may hold `${secret:NAME}` and `${context.KEY}`',
  ),
  origins: z
    .array(WebAddress)
    .default([])
    .describe('Other origins that the agent’s card may point to. They are sent the headers too'),
  timeout: Duration.default('24h').describe('How long a whole task may take'),
  max_outage: Duration.default('10m').describe(
    'How long the agent may be unreachable after it has taken a task',
  ),
  ...OutageSettings.shape,
  on_input_required: z
    .enum(['tell_model', 'wait'])
    .default('tell_model')
    .describe(
      'What happens when the agent asks a question: `tell_model` passes it to the model, and `wait` waits for an answer at the remote end',
    ),
  tenants: z.array(Name).optional().describe('The tenants that may use it. Default: all'),
});
export type RemoteAgentSettings = z.infer<typeof RemoteAgentSettings>;

export const remoteAgents = defineSettings(
  {
    remote_agents: namedEntries(Name, RemoteAgentSettings).describe(
      'Agents of other services that yours can delegate to over A2A, by name',
    ),
  },
  ({ remote_agents }, { config }) => {
    config.tools.reserved.add(DELEGATE);
    return remote_agents;
  },
);

/** The entries `type: agent` under `tools`. */
export const agentTools: ToolType<z.infer<typeof AgentToolSettings>> = {
  schema: AgentToolSettings,
  blames: 'parameters',
  add(name, entry, { config, fault }) {
    const { agent, parameters = z.object({ task: Task }) } = entry;
    const statedDescription = entry.description ?? config.agents.get(agent)?.description ?? '';
    const description = statedDescription || `Give a task to the agent "${agent}".`;
    const tool = { ...entry, description, statedDescription, parameters, hasOwnSchema: !entry.parameters };
    config.tools.add(name, { ...tool, effect: 'read', timeout: '10m' }, { type: 'agent', agent });
    fault(`tools.${name}.agent`, unknownAgent(config, agent));
  },
};

/** The remote agents that an agent may use. A tenant's own agent has only those of its base, whose policy it must not escape. */
export function remotesOfAgent(
  config: Config,
  { delegates, made }: AgentSettings,
  tenant: string | undefined,
): Map<string, RemoteAgentSettings> {
  const listed = made ? (config.agents.get(made.base ?? '')?.delegates ?? []) : delegates;
  return new Map(
    [...remoteAgents.of(config)].filter(
      ([name, { tenants }]) =>
        listed.includes(name) && (tenant === undefined || !tenants || tenants.includes(tenant)),
    ),
  );
}

/** Throws a `Refusal` if one of the agent's delegates does not exist. */
export function requireDelegates({ delegates }: AgentSettings, known: string[]): void {
  const missing = delegates.find((name) => !known.includes(name));
  if (missing) throw Refusal.ofField('delegates', `no agent named "${missing}" ${knownNames(known)}`);
}
