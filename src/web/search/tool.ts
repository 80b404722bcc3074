import { z } from 'zod';
import { defineBuiltIn } from '../../tools/built-in.js';
import { NotCarriedOut } from '../../tools/http-tool.js';
import { ask } from './ask.js';
import { providerFor } from './providers.js';

const NO_PROVIDER =
  'No search provider is configured: set web.search to { provider: searxng, base_url: URL } or { provider: brave, secret: NAME }.';

export const webSearch = defineBuiltIn({
  name: 'web_search',
  description: 'Search the web. Gives the title, address and a snippet of each result.',
  parameters: z.strictObject({
    query: z.string().trim().min(1).max(400),
    count: z.int().min(1).max(20).default(10).describe('The most results to give'),
  }),
  effect: 'read',
  lacks: ({ web }) => (web.search ? undefined : NO_PROVIDER),
  async run({ query, count }, call) {
    const { search } = call.settings.web;
    if (!search) throw new Error(NO_PROVIDER);
    const provider = providerFor(search, count, call);
    const { results, failures } = await ask(provider, search.base_url, query, call);
    const shown = results.filter(({ url }) => url).slice(0, count);
    if (shown.length === 0 && failures.length > 0) {
      throw new NotCarriedOut(
        `${provider.name} found nothing, but some engines failed (${failures.join('; ')}).`,
      );
    }
    const entries = shown.map(({ title, url, snippet }, index) =>
      [`${index + 1}. ${title}`, url, snippet]
        .map((line) => line.replace(/\s+/g, ' ').trim())
        .filter(Boolean)
        .join('\n'),
    );
    return entries.join('\n\n') || 'No results.';
  },
});
