// A user's own workflow, which Temporal's bundler takes with the built package.
import { proxyAgents } from '../../../dist/src/sdk/temporal/index.js';

const agents = proxyAgents();

export async function ask(agent, task) {
  return agents[agent](task);
}
