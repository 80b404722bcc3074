import { readFile } from 'node:fs/promises';
import { bundle } from '@apidevtools/json-schema-ref-parser';
import { fetch } from 'undici';
import { parse } from 'yaml';
import { z } from 'zod';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { type Lookup, fillText } from '../../domain/template.js';
import { fillHeaders, fillUrl, sendRequest } from '../../tools/http-tool.js';
import { descriptionCache } from '../listings.js';
import type { ToolServer } from '../server.js';
import { type ApiSettings, isUrl } from '../settings.js';
import { type Recipe, operationsOf } from './operations.js';
import { requestOf } from './request.js';

const FETCH_TIMEOUT_MS = 60_000;

const Servers = z.array(
  z.object({
    url: z.string(),
    variables: z.record(z.string(), z.object({ default: z.coerce.string() })).optional(),
  }),
);

const listingOf = descriptionCache(async (settings) => {
  const document = await readDocument(settings.spec);
  const bound = {
    header: Object.keys(settings.headers).map((name) => name.toLowerCase()),
    query: Object.keys(settings.query),
  };
  return operationsOf(document, {
    server: settings.base_url ? undefined : serverIn(document, settings),
    isBound: (where, name) =>
      where === 'header'
        ? bound.header.includes(name.toLowerCase())
        : where === 'query' && bound.query.includes(name),
  });
});

export function openApiServer(settings: ApiSettings, lookup: Lookup): ToolServer {
  return {
    list: () => listingOf(settings),
    async call({ source, effect }, args, call) {
      const recipe = source.recipe as Recipe;
      const base = settings.base_url ? fillUrl(settings.base_url, lookup) : new URL(recipe.server ?? '');
      const query = Object.fromEntries(
        Object.entries(settings.query).map(([name, template]) => [name, fillText(template, lookup)]),
      );
      return sendRequest(
        await requestOf(recipe, args, { base, query, headers: fillHeaders(settings.headers, lookup) }),
        effect,
        call,
      );
    },
  };
}

async function readDocument(spec: string): Promise<JsonObject> {
  const text = isUrl(spec) ? await download(spec) : new TextDecoder().decode(await readFile(spec));
  // YAML would read JSON too, but far more slowly.
  const document: unknown = /^\s*\{/.test(text)
    ? JSON.parse(text)
    : parse(text, { maxAliasCount: 10_000, merge: true, uniqueKeys: false });
  if (!isJsonObject(document) || !String(document.openapi).startsWith('3'))
    throw new Error(
      isJsonObject(document) && 'swagger' in document
        ? 'it is Swagger 2; convert it to OpenAPI 3'
        : 'it is not an OpenAPI 3 document',
    );
  // A document from the web must not make us read this machine's files.
  const refersToFiles = !isUrl(spec) && /\$ref["']?\s*:\s*["']?[^#"'\s]/.test(text);
  return refersToFiles ? bundle(spec, document, { resolve: { http: false } }) : document;
}

async function download(url: string): Promise<string> {
  const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  if (!response.ok) throw new Error(`its document could not be fetched (HTTP ${response.status})`);
  return response.text();
}

function serverIn(document: JsonObject, { spec }: ApiSettings): string {
  const [first] = Servers.safeParse(document.servers).data ?? [];
  const written =
    first?.url.replace(/\{([^}]*)\}/g, (whole, name: string) => first.variables?.[name]?.default ?? whole) ??
    '/';
  const url = URL.parse(written, isUrl(spec) ? spec : undefined);
  // Or whoever can change the document could have the calls, and their secrets, sent anywhere.
  if (!url || (isUrl(spec) && url.origin !== new URL(spec).origin))
    throw new Error('set `base_url` to where its calls should go');
  return url.href;
}
