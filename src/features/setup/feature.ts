import type { Feature } from '../shared/feature.js';
import { tools } from '../tools/feature.js';
import { SETUP_TOOL, setupOf, setupSettings, withSetup } from './settings.js';
import { Setups } from './setups.js';

/** A command that installs a project's dependencies before a run's first turn. */
export const setup: Feature = {
  uses: [tools],
  settings: setupSettings,
  load: ({ config }) => config.tools.addSource('setup', {}),
  define: withSetup,
  impliedTools: (_config, definition) => (setupOf(definition) ? [SETUP_TOOL] : []),
  plugin: Setups,
};
