// Agent cards, as they go on the wire.
import type { AgentInfo } from '../../../domain/agent.js';
import { VERSION } from '../../../platform/service/process.js';
import { siteSettings } from '../../shared/settings.js';
import type { Exchange } from '../exchange.js';

export const A2A_VERSION = '1.0';

type Site = Pick<Exchange, 'config' | 'reply'>;
type Described = Pick<AgentInfo, 'name' | 'description'>;

export function baseUrlOf({ config, reply: { request } }: Site): string {
  return siteSettings.of(config).public_url?.replace(/\/+$/, '') ?? `${request.protocol}://${request.host}`;
}

/** Without `agents`, this is the public card, which names no agent. */
export function serviceCard(site: Site, agents?: Described[]) {
  const description = 'Runs AI agents durably, within budgets and under approvals.';
  const generic = {
    name: 'run',
    description: 'Give a task to an agent. The extended card lists those that a key can use.',
  };
  return cardOf(site, '/a2a', { name: 'Perdure', description }, agents ?? [generic]);
}

export function agentCard(site: Site, agent: Described) {
  return cardOf(site, `/a2a/${agent.name}`, agent, [agent]);
}

function cardOf(site: Site, path: string, self: Described, skills: Described[]) {
  const describe = ({ name, description }: Described) => description || `The agent "${name}".`;
  return {
    name: self.name,
    description: describe(self),
    version: VERSION,
    supportedInterfaces: [
      { url: baseUrlOf(site) + path, protocolBinding: 'JSONRPC', protocolVersion: A2A_VERSION },
    ],
    capabilities: { streaming: true, pushNotifications: false, extendedAgentCard: true },
    securitySchemes: { key: { httpAuthSecurityScheme: { scheme: 'Bearer', description: 'An API key' } } },
    securityRequirements: [{ schemes: { key: { list: [] } } }],
    defaultInputModes: ['text/plain', 'application/json', '*/*'],
    defaultOutputModes: ['text/plain', 'application/json'],
    skills: skills.map((skill) => ({
      id: skill.name,
      name: skill.name,
      description: describe(skill),
      tags: ['agent'],
    })),
  };
}
