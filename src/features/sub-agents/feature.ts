import type { Delegate } from '../../domain/definition.js';
import { isJsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { placeholdersIn, secretsIn } from '../../domain/template.js';
import { badPlaceholder } from '../shared/faults.js';
import type { Defining, Feature } from '../shared/feature.js';
import { tools } from '../tools/feature.js';
import { Assigner } from './assign.js';
import { RemoteAgents } from './remote/remote-agents.js';
import { agentTools, remoteAgents, remotesOfAgent, requireDelegates } from './settings.js';
import { SubAgents } from './sub-agents.js';
import { DELEGATE, delegateTool, remoteOf } from './tools.js';

/** Tasks that an agent gives to another, here or over A2A. */
export const subAgents: Feature = {
  uses: [tools],
  settings: remoteAgents,
  toolTypes: [agentTools],
  load({ config, fault }) {
    config.tools.addSource('agent', {
      traits: (tool) => ({
        isFork: true,
        isOwnWork: tool.source.role !== undefined,
        // Unlike a sub-agent's, a remote agent's own calls never come before our policy.
        effectOfCall: (args) => (remoteOf(tool, args) ? 'external' : undefined),
      }),
      endpointOf(tool, args) {
        const remote = remoteOf(tool, args);
        const settings = remote && remoteAgents.of(config).get(remote);
        if (!settings) return undefined;
        return {
          address: { agent: settings.url },
          retry_for: settings.retry_for,
          on_unavailable: settings.on_unavailable,
        };
      },
      // A sub-agent's own calls are judged one by one, and a call to a remote agent is `external`.
      isContained: () => true,
      isListed: ({ source }) => source.agent !== undefined,
      // A sub-agent is given only what Perdure's own schema names.
      takes: ({ hasOwnSchema, parameters: { properties } }, argument) =>
        !hasOwnSchema || (isJsonObject(properties) && Object.hasOwn(properties, argument)),
    });
    for (const [name, { headers }] of remoteAgents.of(config)) {
      if (config.agents.has(name)) fault(`remote_agents.${name}`, 'an agent has this name; choose another');
      else
        for (const found of placeholdersIn(headers))
          fault(`remote_agents.${name}.headers`, badPlaceholder(config, found));
    }
  },
  checkAgent(config, name) {
    const agent = config.agents.get(name);
    if (agent) requireDelegates(agent, [...config.agents.keys(), ...remoteAgents.of(config).keys()]);
  },
  secretsOf: (config, { settings }) =>
    secretsIn([...remotesOfAgent(config, settings, undefined).values()].map(({ headers }) => headers)),
  offerTools(listed, defining) {
    const { settings, agents } = defining;
    if (settings.tools.includes(DELEGATE) && settings.delegates.length === 0)
      throw Refusal.ofField('tools', '"delegate" needs `delegates`, a list of the agents that it may start');
    const delegates = delegatesOf(defining);
    const usable = listed.filter(({ source }) => source.type !== 'agent' || agents.has(source.agent ?? ''));
    return delegates.length > 0 ? [...usable, delegateTool(delegates)] : usable;
  },
  define: (definition, defining) =>
    definition.tools.some(({ name }) => name === DELEGATE)
      ? { ...definition, delegates: delegatesOf(defining) }
      : definition,
  providers: [Assigner, RemoteAgents],
  plugin: SubAgents,
};

/** Those that the tenant may not use are left out. */
function delegatesOf({ config, settings, tenant, agents }: Defining): Delegate[] {
  const remotes = remotesOfAgent(config, settings, tenant);
  return [...new Set(settings.delegates)].flatMap((name) => {
    const found = remotes.get(name) ?? agents.get(name);
    return found
      ? [{ name, description: found.description, ...(remotes.has(name) && { isRemote: true }) }]
      : [];
  });
}
