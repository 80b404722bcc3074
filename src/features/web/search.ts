import { fetch } from 'undici';
import { z } from 'zod';
import { charsetOf, decodeOrExplain, decodeText } from '../../domain/decode.js';
import { cutMiddle } from '../../domain/text.js';
import { type CallContext, NotCarriedOut } from '../../domain/tool.js';
import { singleUseDispatcher } from '../../platform/net/shared-dispatchers.js';
import { defineBuiltIn } from '../shared/built-in.js';
import { BodyTooLarge, readDecompressed, statusError, unreachable } from './download.js';
import { type SearchSettings, webSettings } from './settings.js';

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
  lacks: (config) => (webSettings.of(config).search ? undefined : NO_PROVIDER),
  async run({ query, count }, call) {
    const { search } = webSettings.of(call.config);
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

const MAX_ERROR_CHARS = 500;

async function ask(provider: Provider, baseUrl: string, query: string, { signal, redact }: CallContext) {
  const url = new URL(baseUrl);
  url.pathname = `${url.pathname.replace(/\/$/, '')}/${provider.path}`;
  for (const [name, value] of Object.entries({ ...provider.query, q: query }))
    url.searchParams.set(name, value);
  const failed = (error: unknown): never => {
    signal.throwIfAborted();
    throw error instanceof BodyTooLarge
      ? error
      : unreachable(`${provider.name} at web.search.base_url`, error);
  };

  const response = await fetch(url, {
    headers: { accept: 'application/json', ...provider.headers },
    // Following a redirect would take the API key to an address that nobody chose.
    redirect: 'manual',
    // The operator chose this address, and it is often a private one, so there is no guard.
    dispatcher: singleUseDispatcher,
    signal,
  }).catch(failed);
  const body = await readDecompressed(response).catch(failed);
  const charset = charsetOf(response.headers.get('content-type'));

  const { ok, status } = response;
  if (!ok) {
    const fix = status < 400 ? 'Set web.search.base_url to where it redirects.' : provider.fixes[status];
    const why = fix ?? cutMiddle(redact(decodeOrExplain(body, 'Its answer', charset)), MAX_ERROR_CHARS);
    throw statusError(status, `${provider.name} answered HTTP ${status}. ${why}`);
  }
  const text = decodeText(body, `The answer of ${provider.name}`, charset);
  try {
    return provider.reply.parse(JSON.parse(text));
  } catch {
    throw new Error(`The answer is not search results from ${provider.name}. Check web.search.base_url.`);
  }
}

interface Provider {
  name: string;
  path: string;
  query: Record<string, string>;
  headers: Record<string, string>;
  reply: typeof SearxngReply | typeof BraveReply;
  /** What the operator can do about a status. */
  fixes: Record<number, string>;
}

const Text = z.string().catch('');

const SearxngReply = z
  .object({
    results: z.array(z.object({ title: Text, url: Text, content: Text })),
    unresponsive_engines: z.array(z.array(z.string())).catch([]),
  })
  .transform(({ results, unresponsive_engines: engines }) => ({
    results: results.map(({ title, url, content }) => ({ title, url, snippet: content })),
    /** The engines that gave no answer. */
    failures: engines.map((engineAndCause) => engineAndCause.join(': ')),
  }));

const BraveReply = z
  .object({
    type: z.literal('search'),
    // Left out when nothing was found.
    web: z.object({ results: z.array(z.object({ title: Text, url: Text, description: Text })) }).nullish(),
  })
  .transform(({ web }) => ({
    results: (web?.results ?? []).map(({ description, ...link }) => ({ ...link, snippet: description })),
    failures: [],
  }));

function providerFor(settings: SearchSettings, count: number, call: CallContext): Provider {
  if (settings.provider === 'searxng')
    return {
      name: 'SearXNG',
      path: 'search',
      query: { format: 'json' },
      headers: {},
      reply: SearxngReply,
      fixes: { 403: 'Add json to search.formats in its settings.yml.' },
    };
  const checkKey = `Check the API key in the secret "${settings.secret}".`;
  return {
    name: 'Brave Search',
    path: 'res/v1/web/search',
    query: { count: String(count), text_decorations: 'false' },
    headers: { 'x-subscription-token': call.secret(settings.secret) },
    reply: BraveReply,
    fixes: { 401: checkKey, 403: checkKey },
  };
}
