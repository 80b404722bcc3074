import type { Feature } from '../shared/feature.js';
import { subAgents } from '../sub-agents/feature.js';
import { tools } from '../tools/feature.js';
import { DirectedRuns } from './direct.js';
import {
  loadStrategies,
  requireNoCycle,
  requireWorkable,
  strategySettings,
  strategyToolsOf,
} from './settings.js';

/** Runs whose steps a program chooses: the planner, the coordinator, pipelines, and the operator's own. */
export const strategies: Feature = {
  uses: [tools, subAgents],
  settings: strategySettings,
  load(loading) {
    loading.config.tools.addSource('confirm', {
      traits: () => ({ asks: 'confirmation' }),
      isContained: () => true,
    });
    loading.config.tools.addSource('restore', { isContained: () => true });
    return loadStrategies(loading);
  },
  checkAgent: (config, name) => requireNoCycle(config, config.agents, name),
  define(definition, { config, settings }) {
    requireWorkable(config, settings, definition);
    return definition;
  },
  impliedTools: strategyToolsOf,
  plugin: DirectedRuns,
};
