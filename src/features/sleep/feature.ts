import type { Feature } from '../shared/feature.js';
import { SLEEP, Sleeps } from './sleep.js';

/** The built-in tool `sleep`. */
export const sleep: Feature = {
  load({ config, offerByDefault }) {
    // A tool of the operator's own may have this name.
    if (config.tools.specs.has(SLEEP.name)) return;
    config.tools.specs.set(SLEEP.name, SLEEP);
    config.tools.addSource('sleep', { traits: () => ({ onlySleeps: true }), isContained: () => true });
    offerByDefault(SLEEP.name);
  },
  plugin: Sleeps,
};
