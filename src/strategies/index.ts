import { call } from './call.js';
import { cli } from './cli/strategy.js';
import { coordinator } from './coordinator.js';
import { pipeline } from './pipeline/pipeline.js';
import { planner } from './planner/planner.js';
import type { Strategy } from './strategy.js';

export const BUILT_IN_STRATEGIES: Record<string, Strategy<unknown>> = {
  planner,
  coordinator,
  pipeline,
  cli,
  call,
};
