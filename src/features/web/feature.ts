import { describeUninstalled } from '../../platform/service/optional-packages.js';
import type { Feature } from '../shared/feature.js';
import { chromiumOf } from './browser/find-chromium.js';
import { browser } from './browser/tool.js';
import { webFetch } from './fetch/tool.js';
import { webSearch } from './search.js';
import { webSettings } from './settings.js';

/** Fetching pages, searching, and a browser. */
export const web: Feature = {
  settings: webSettings,
  tools: [webFetch, webSearch, browser],
  packagesOf: ({ definition }) =>
    definition.tools.some(({ name }) => name === browser.name) ? 'The browser tool' : undefined,
  check({ config, hasOwnAgents, isWorker, log }) {
    // Whoever has Chromium expects the default agent to use it.
    const advice = describeUninstalled('The browser tool');
    if (advice && isWorker && !hasOwnAgents && config.agents.has('default') && chromiumOf(config))
      log.warn(`The agent "default" has no browser. ${advice}`);
  },
  secretsOf(config, { definition }) {
    const { search } = webSettings.of(config);
    return search?.provider === 'brave' && definition.tools.some(({ name }) => name === webSearch.name)
      ? [search.secret]
      : [];
  },
};
