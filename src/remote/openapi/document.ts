import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { parse as parseYaml } from 'yaml';
import { decodeText } from '../../domain/decode.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { type Resolve, resolverOf } from '../references.js';
import { isUrl } from '../settings.js';

const YAML_OPTIONS = { maxAliasCount: 10_000, merge: true, uniqueKeys: false, logLevel: 'error' } as const;

export interface ApiDocument {
  root: JsonObject;
  resolve: Resolve;
}

/** `text` came from `spec`, a path or a URL. Throws if it is not an OpenAPI 3 document. */
export function parseDocument(text: string, spec: string): ApiDocument {
  const root = parse(text);
  if (!isJsonObject(root) || !String(root.openapi).startsWith('3'))
    throw new Error(
      isJsonObject(root) && 'swagger' in root
        ? 'it is Swagger 2; convert it to OpenAPI 3'
        : 'it is not an OpenAPI 3 document',
    );
  if (!isUrl(spec)) return { root, resolve: resolverAcrossFiles(root, pathToFileURL(spec)) };
  // A document from the web must not make us read this machine's files.
  const resolve = resolverOf((address) => {
    if (address) throw new Error(`it refers to ${address}, and a fetched document must be whole`);
    return root;
  });
  return { root, resolve };
}

function parse(text: string): unknown {
  // YAML would read JSON too, but far more slowly.
  return /^\s*\{/.test(text) ? JSON.parse(text) : parseYaml(text, YAML_OPTIONS);
}

/** Each other file is read once, when an operation first needs it. */
function resolverAcrossFiles(root: JsonObject, home: URL): Resolve {
  const contents = new Map<string, unknown>([[home.href, root]]);
  /** For each object of another file, where that file is, since its references start from there. */
  const places = new WeakMap<object, URL>();
  const place = (node: unknown, url: URL) => {
    if (typeof node !== 'object' || node === null || places.has(node)) return;
    places.set(node, url);
    for (const child of Object.values(node)) place(child, url);
  };

  return resolverOf((address, from) => {
    const base = places.get(from) ?? home;
    const url = address ? new URL(address, base) : base;
    if (url.protocol !== 'file:') throw new Error(`it refers to ${address}, and only local files are read`);
    if (!contents.has(url.href)) {
      const content = readPart(url, address);
      place(content, url);
      contents.set(url.href, content);
    }
    const content = contents.get(url.href);
    if (content instanceof Error) throw content;
    return content;
  });
}

/** A failure is returned, so that it is kept too. Its message has no path of the host, as tenants see it. */
function readPart(url: URL, address: string): unknown {
  try {
    return parse(decodeText(readFileSync(url), 'it'));
  } catch (error) {
    const cause = (error as NodeJS.ErrnoException).code ?? messageOf(error).split('\n')[0];
    return new Error(`${address} cannot be read (${cause})`);
  }
}
