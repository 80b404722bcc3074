import type { Feature } from '../shared/feature.js';
import { browser } from './browser/tool.js';
import { webFetch } from './fetch/tool.js';
import { webSearch } from './search.js';
import { webSettings } from './settings.js';

/** Fetching pages, searching, and a browser. */
export const web: Feature = {
  settings: webSettings,
  tools: [webFetch, webSearch, browser],
  secretsOf(config, { definition }) {
    const { search } = webSettings.of(config);
    return search?.provider === 'brave' && definition.tools.some(({ name }) => name === webSearch.name)
      ? [search.secret]
      : [];
  },
};
