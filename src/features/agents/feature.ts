import { unpack } from '../../platform/store/tables.js';
import type { Feature } from '../shared/feature.js';
import { strategies } from '../strategies/feature.js';
import { subAgents } from '../sub-agents/feature.js';
import { Agents } from './agents.js';
import { AgentsController } from './agents.controller.js';
import { findMade, findMadeAgent } from './made.js';
import { requireSoundPolicy } from './policy-faults.js';

/** The list of agents, and those that tenants make through the API. */
export const agents: Feature = {
  uses: [subAgents, strategies],
  checkAgent: (config, name) => requireSoundPolicy(config.define(name, {}).definition, config.tools),
  findAgent: findMadeAgent,
  async denialsOf(db, tenant, { name, made }) {
    const latest = made && (await findMade(db, tenant, name));
    return unpack(latest?.draft ?? null)?.approval?.deny ?? [];
  },
  providers: [Agents],
  controllers: [AgentsController],
};
