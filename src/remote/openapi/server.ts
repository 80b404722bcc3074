import { readFile } from 'node:fs/promises';
import { fetch } from 'undici';
import { z } from 'zod';
import { charsetOf, decodeText } from '../../domain/decode.js';
import { type Lookup, fillText } from '../../domain/template.js';
import { fillHeaders, fillUrl, readBody, sendRequest } from '../../tools/http-tool.js';
import { descriptionCache } from '../listings.js';
import type { ToolServer } from '../server.js';
import { type ApiSettings, isUrl } from '../settings.js';
import { parseDocument } from './document.js';
import { operationsOf } from './operations.js';
import type { Recipe } from './recipe.js';
import { requestOf } from './request.js';

const FETCH_TIMEOUT_MS = 60_000;
const MAX_DOCUMENT_BYTES = 64 * 2 ** 20;

const Servers = z.array(
  z.object({
    url: z.string(),
    variables: z.record(z.string(), z.object({ default: z.coerce.string() })).optional(),
  }),
);

const listingOf = descriptionCache(async (settings) => {
  const { spec } = settings;
  const text = isUrl(spec) ? await download(spec) : decodeText(await readFile(spec), 'its document');
  const document = parseDocument(text, spec);
  const bound = {
    header: Object.keys(settings.headers).map((name) => name.toLowerCase()),
    query: Object.keys(settings.query),
  };
  const serverOf = (...lists: unknown[]) => (settings.base_url ? undefined : serverIn(lists, spec));
  const listing = await operationsOf(document, {
    serverOf,
    isBound: (where, name) =>
      where === 'header'
        ? bound.header.includes(name.toLowerCase())
        : where === 'query' && bound.query.includes(name),
  });
  // With no server at all, that is one fault of the API, and not one of each operation.
  if (listing.tools.length === 0) serverOf(document.root.servers);
  return listing;
});

export function openApiServer(settings: ApiSettings, lookup: Lookup): ToolServer {
  return {
    list: () => listingOf(settings),
    async call({ source, effect }, args, call, files) {
      const recipe = source.recipe as Recipe;
      const base = settings.base_url ? fillUrl(settings.base_url, lookup) : new URL(recipe.server ?? '');
      const query = Object.fromEntries(
        Object.entries(settings.query).map(([name, template]) => [name, fillText(template, lookup)]),
      );
      return sendRequest(
        await requestOf(recipe, args, { base, query, headers: fillHeaders(settings.headers, lookup) }, files),
        effect,
        call,
      );
    },
  };
}

async function download(url: string): Promise<string> {
  const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  if (!response.ok) throw new Error(`its document could not be fetched (HTTP ${response.status})`);
  const bytes = await readBody((response.body ?? []) as AsyncIterable<Buffer>, MAX_DOCUMENT_BYTES);
  if (bytes.length > MAX_DOCUMENT_BYTES) throw new Error('its document is over the limit of 64 MiB');
  return decodeText(bytes, 'its document', charsetOf(response.headers.get('content-type')));
}

/** The first server of the first of `lists` that has one. */
function serverIn(lists: unknown[], spec: string): string {
  const [first] = lists.flatMap((list) => Servers.safeParse(list).data ?? []);
  const written =
    first?.url.replace(/\{([^}]*)\}/g, (whole, name: string) => first.variables?.[name]?.default ?? whole) ??
    '/';
  const url = URL.parse(written, isUrl(spec) ? spec : undefined);
  // Or whoever can change the document could have the calls, and their secrets, sent anywhere.
  if (!url || (isUrl(spec) && url.origin !== new URL(spec).origin))
    throw new Error('set `base_url` to where its calls should go');
  return url.href;
}
