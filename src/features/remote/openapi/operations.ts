// Reads an OpenAPI document, and makes a tool of each operation.
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { parse as parseYaml } from 'yaml';
import { z } from 'zod';
import { decodeText } from '../../../domain/decode.js';
import type { Effect } from '../../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { messageOf } from '../../../domain/text.js';
import { Slices } from '../../../platform/workspace/disk.js';
import { type Resolve, inlineSchema, resolverOf } from '../inline-schema.js';
import type { Listing, RemoteTool } from '../server.js';
import { isUrl } from '../settings.js';
import { Flag, Style, planBody } from './body-plan.js';
import type { ParameterRecipe, Recipe } from './recipe.js';

const YAML_OPTIONS = { maxAliasCount: 10_000, merge: true, uniqueKeys: false, logLevel: 'error' } as const;

interface ApiDocument {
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

const EFFECT_BY_METHOD = new Map<string, Effect>([
  ['get', 'read'],
  ['head', 'read'],
  ['options', 'read'],
  ['query', 'read'],
  ['put', 'idempotent'],
  ['delete', 'idempotent'],
  ['post', 'external'],
  ['patch', 'external'],
]);
/** Headers that belong to the request itself, and that no model may set. */
const RESERVED_HEADERS =
  /^(accept|authorization|connection|content-(length|type)|cookie|host|idempotency-key|transfer-encoding)$/i;
const MAX_DESCRIPTION_CHARS = 500;

const Prose = z.string().optional().catch(undefined);
const Parameter = Style.extend({
  name: z.string().or(z.number().transform(String)),
  in: z.enum(['path', 'query', 'header', 'cookie']),
  description: Prose,
  required: Flag,
  schema: z.unknown().optional(),
  content: z.record(z.string(), z.unknown()).nullish(),
});
type Parameter = z.infer<typeof Parameter>;

const Shared = z.object({ parameters: z.array(z.unknown()).nullish(), servers: z.unknown().optional() });
const Operation = Shared.extend({ summary: Prose, description: Prose, requestBody: z.unknown().optional() });

interface ApiOverrides {
  /** Where an operation's calls go, given its own `servers`, its path's and the document's. */
  serverOf: (...servers: unknown[]) => string | undefined;
  /** Whether the config sets this parameter, so that the model neither sees nor sets it. */
  isBound: (where: string, name: string) => boolean;
}

/** A tool for each operation, or the reason why it has none. */
export async function operationsOf(document: ApiDocument, overrides: ApiOverrides): Promise<Listing> {
  const { root, resolve } = document;
  const listing: Listing = { tools: [], faults: [] };
  const report = (name: string, error: unknown) => {
    const why = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
    listing.faults.push({ name, why });
  };
  const slices = new Slices(undefined);

  for (const [path, reference] of Object.entries(resolve(root.paths))) {
    if (path.startsWith('x-')) continue;
    let item: JsonObject;
    try {
      item = { ...resolve(reference), ...(isJsonObject(reference) && reference) };
    } catch (error) {
      report(path, error);
      continue;
    }
    for (const [method, declared] of operationsIn(item)) {
      if (slices.isDue) await slices.pause();
      let name = `${method.toLowerCase()}${path.replace(/[^A-Za-z0-9]+/g, '_').replace(/_$/, '')}`;
      try {
        const operation = resolve(declared);
        name = z.string().or(z.number()).catch('').parse(operation.operationId).toString() || name;
        listing.tools.push({ name, ...toolOf({ method, path, item, operation }, document, overrides) });
      } catch (error) {
        report(name, error);
      }
    }
  }
  return listing;
}

function operationsIn(item: JsonObject): [method: string, operation: unknown][] {
  return [
    ...Object.entries(item).filter(([key]) => EFFECT_BY_METHOD.has(key.toLowerCase()) || key === 'trace'),
    ...Object.entries(isJsonObject(item.additionalOperations) ? item.additionalOperations : {}),
  ];
}

function toolOf(
  { method, path, ...declared }: { method: string; path: string; item: JsonObject; operation: JsonObject },
  { root, resolve }: ApiDocument,
  { serverOf, isBound }: ApiOverrides,
): Omit<RemoteTool, 'name'> {
  if (!path.startsWith('/')) throw new Error('its path does not start with "/"');
  if (method.toLowerCase() === 'trace') throw new Error('TRACE would show the model the secret headers');
  const item = Shared.parse(declared.item);
  const operation = Operation.parse(declared.operation);
  const body = operation.requestBody === undefined ? undefined : planBody(operation.requestBody, resolve);
  const recipe: Recipe = {
    method: method.toUpperCase(),
    server: serverOf(operation.servers, item.servers, root.servers),
    path,
    parameters: [],
    ...body?.recipe,
  };

  const properties = new Map<string, JsonObject>();
  const required: string[] = [];
  const listed = [...(item.parameters ?? []), ...(operation.parameters ?? [])];
  for (const parameter of parametersOf(path, listed, resolve)) {
    const { name, in: where } = parameter;
    if (where === 'cookie' || isBound(where, name) || (where === 'header' && RESERVED_HEADERS.test(name)))
      continue;
    const argument = argumentFor(parameter, properties);
    const planned = planParameter(parameter, argument, resolve);
    properties.set(argument, planned.schema);
    recipe.parameters.push(planned.recipe);
    if (parameter.required || where === 'path') required.push(argument);
  }
  if (body) properties.set('body', body.schema);
  if (body?.isRequired) required.push('body');

  return {
    description: [`${recipe.method} ${path}`, operation.summary, operation.description]
      .filter(Boolean)
      .join('\n'),
    parameters: {
      type: 'object',
      properties: Object.fromEntries(properties),
      required,
      additionalProperties: false,
    },
    effect: EFFECT_BY_METHOD.get(method.toLowerCase()) ?? 'external',
    ...(recipe.upload && { readsFiles: true }),
    recipe,
  };
}

/** A later parameter replaces an earlier one of the same name. An undeclared path placeholder is a string. */
function parametersOf(path: string, listed: unknown[], resolve: Resolve): Parameter[] {
  const declared = listed.map((each) => Parameter.parse(resolve(each)));
  const byName = new Map(declared.map((each) => [`${each.in} ${each.name}`, each]));
  for (const [, name = ''] of path.replace(/[?#].*/, '').matchAll(/\{([^}]*)\}/g))
    if (!byName.has(`path ${name}`))
      byName.set(`path ${name}`, { name, in: 'path', schema: { type: 'string' } });
  return [...byName.values()];
}

function argumentFor({ name, in: where }: Parameter, taken: Map<string, unknown>): string {
  // Some providers take no other characters in the name of a property.
  const plain = name.replace(/[^\w.-]+/g, '_').slice(0, 56);
  let argument = plain;
  for (let count = 1; taken.has(argument) || argument === 'body'; count++)
    argument = count === 1 ? `${where}_${plain}` : `${plain}_${count}`;
  return argument;
}

function planParameter(
  { schema, content, description: prose, required: _required, ...parameter }: Parameter,
  argument: string,
  resolve: Resolve,
): { schema: JsonObject; recipe: ParameterRecipe } {
  const [contentType, media] = Object.entries(content ?? {})[0] ?? [];
  const inlined = inlineSchema(contentType ? resolve(media).schema : schema, { resolve });
  // `DateSent<` and `DateSent>` differ only in what their arguments' names have lost.
  const description = [
    argument !== parameter.name && `Sent as "${parameter.name}".`,
    prose?.slice(0, MAX_DESCRIPTION_CHARS).toWellFormed() || (inlined.description as string | undefined),
  ]
    .filter(Boolean)
    .join(' ');
  return {
    schema: { ...inlined, ...(description && { description }) },
    recipe: { ...parameter, ...(contentType && { contentType }), argument },
  };
}
