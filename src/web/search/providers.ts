import { z } from 'zod';
import type { CallContext } from '../../tools/tool.js';
import type { SearchSettings } from '../settings.js';

export interface Findings {
  results: { title: string; url: string; snippet: string }[];
  /** Parts of the provider that gave no answer. */
  failures: string[];
}

export interface Provider {
  name: string;
  path: string;
  query: Record<string, string>;
  headers: Record<string, string>;
  reply: z.ZodType<Findings>;
  /** What the operator can do about a status. */
  cures: Record<number, string>;
}

const Text = z.string().catch('');

const SearxngReply = z
  .object({
    results: z.array(z.object({ title: Text, url: Text, content: Text })),
    unresponsive_engines: z.array(z.array(z.string())).catch([]),
  })
  .transform(({ results, unresponsive_engines: engines }) => ({
    results: results.map(({ title, url, content }) => ({ title, url, snippet: content })),
    failures: engines.map((engineAndCause) => engineAndCause.join(': ')),
  }));

const BraveReply = z
  .object({
    type: z.literal('search'),
    // Left out when nothing was found.
    web: z.object({ results: z.array(z.object({ title: Text, url: Text, description: Text })) }).nullish(),
  })
  .transform(({ web }) => ({
    results: (web?.results ?? []).map(({ title, url, description }) => ({
      title,
      url,
      snippet: description,
    })),
    failures: [],
  }));

export function providerFor(settings: SearchSettings, count: number, call: CallContext): Provider {
  switch (settings.provider) {
    case 'searxng':
      return {
        name: 'SearXNG',
        path: 'search',
        query: { format: 'json' },
        headers: {},
        reply: SearxngReply,
        cures: { 403: 'Add json to search.formats in its settings.yml.' },
      };
    case 'brave': {
      const checkKey = `Check the API key in the secret "${settings.secret}".`;
      return {
        name: 'Brave Search',
        path: 'res/v1/web/search',
        query: { count: String(count), text_decorations: 'false' },
        headers: { 'x-subscription-token': call.secret(settings.secret) },
        reply: BraveReply,
        cures: { 401: checkKey, 403: checkKey },
      };
    }
  }
}
