import { listAgents } from '../agents/manage.js';
import type { AgentInfo } from '../domain/agent.js';
import type { Exchange } from './exchange.js';

/** These protocols' lists have no pages, or none that clients follow. */
const MAX_LISTED = 1000;

/** Those that the caller's tenant can run. */
export async function usableAgents({
  services,
  caller,
}: Pick<Exchange, 'services' | 'caller'>): Promise<AgentInfo[]> {
  const { data } = await listAgents(services, caller.tenant, { limit: MAX_LISTED });
  return data.filter(({ problem }) => problem === null);
}
