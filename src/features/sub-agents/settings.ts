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
  type: z.literal('agent'),
  agent: Name,
  /** Default: the agent's. */
  description: z.string().min(1).optional(),
  /** Default: a `task`. */
  parameters: JsonObject.optional(),
  requires_approval: z.boolean().optional(),
});

const RemoteAgentSettings = z.strictObject({
  url: WebAddress,
  description: z.string().default(''),
  headers: HeaderTemplates,
  /** Other origins that the agent's card may point to. They are sent the headers too. */
  origins: z.array(WebAddress).default([]),
  timeout: Duration.default('24h'),
  /** How long the agent may be unreachable after it has taken a task. */
  max_outage: Duration.default('10m'),
  ...OutageSettings.shape,
  on_input_required: z.enum(['tell_model', 'wait']).default('tell_model'),
  /** Default: every tenant. */
  tenants: z.array(Name).optional(),
});
export type RemoteAgentSettings = z.infer<typeof RemoteAgentSettings>;

export const remoteAgents = defineSettings(
  { remote_agents: namedEntries(Name, RemoteAgentSettings) },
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
