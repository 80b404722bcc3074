import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { lookup } from 'mime-types';
import { fetch } from 'undici';
import { z } from 'zod';
import { readBody } from '../../../domain/body.js';
import { charsetOf, decodeText } from '../../../domain/decode.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { type Lookup, escapeForHeader, fillHeaders, fillText, fillUrl } from '../../../domain/template.js';
import type { Snapshot } from '../../../platform/workspace/snapshot.js';
import { type HttpRequest, sendRequest } from '../../tools/http-tool.js';
import { type ToolServer, descriptionCache } from '../server.js';
import { type ApiSettings, isUrl } from '../settings.js';
import { operationsOf, parseDocument } from './operations.js';
import {
  type BodyFormat,
  type Encoding,
  FILE_KEY,
  type Field,
  type ParameterRecipe,
  type Recipe,
  contentOf,
  encodeField,
  expand,
  fieldsOf,
  kindOf,
  percentEncode,
  textOf,
} from './recipe.js';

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
  const headers = Object.keys(settings.headers).map((name) => name.toLowerCase());
  const isBound = (where: string, name: string) =>
    where === 'header'
      ? headers.includes(name.toLowerCase())
      : where === 'query' && Object.hasOwn(settings.query, name);
  const serverOf = (...lists: unknown[]) => (settings.base_url ? undefined : serverIn(lists, spec));
  const listing = await operationsOf(document, { serverOf, isBound });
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
      const headers = fillHeaders(settings.headers, lookup);
      return sendRequest(await requestOf(recipe, args, { base, query, headers }, files), effect, call);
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
  // Otherwise whoever can change a fetched document could have the calls and their secrets sent anywhere.
  if (!url || (isUrl(spec) && url.origin !== new URL(spec).origin))
    throw new Error('set `base_url` to where its calls should go');
  return url.href;
}

/** What the config sets. No argument can take its place. */
interface Fixed {
  base: URL;
  headers: Record<string, string>;
  query: Record<string, string>;
}

type Given = ParameterRecipe & { value: unknown };

/** `files` are the workspace's, for a recipe that can upload them. */
async function requestOf(
  recipe: Recipe,
  args: JsonObject,
  fixed: Fixed,
  files?: Snapshot,
): Promise<HttpRequest> {
  const given = (where: string): Given[] =>
    recipe.parameters
      .filter(({ argument, in: place }) => place === where && Object.hasOwn(args, argument))
      .map((parameter) => ({ ...parameter, value: args[parameter.argument] }))
      .filter(({ value }) => value !== null);

  // Some documents tell operations on one path apart by a fragment, or by a query that must be sent.
  const [path = '', ownQuery = ''] = recipe.path.replace(/#.*/, '').split('?');
  const url = new URL(fixed.base);
  url.pathname = url.pathname.replace(/\/$/, '') + fillPath(path, given('path'));
  url.search = queryOf(ownQuery, given('query'), fixed);

  const { body, headers: ofBody } = (await bodyOf(recipe, args.body, files)) ?? {};
  const headers = {
    accept: 'application/json, */*;q=0.5',
    'user-agent': 'Perdure',
    ...Object.fromEntries(given('header').map((each) => [each.name.toLowerCase(), headerOf(each)])),
    ...ofBody,
    ...fixed.headers,
  };
  return { method: recipe.method, url, headers, body };
}

/** Refuses an empty value or a segment of dots, which would give the path of another operation. */
function fillPath(template: string, given: Given[]): string {
  const path = template.replace(/\{([^}]*)\}/g, (_whole, name: string) => {
    const parameter = given.find((each) => each.name === name);
    const text = parameter ? expand(parameter, parameter.value, percentEncode) : '';
    if (text === '') throw new Error(`${name} cannot be empty.`);
    return text;
  });
  const dots = path.split('/').find((segment) => segment === '.' || segment === '..');
  if (dots) throw new Error(`"${dots}" cannot stand in a URL.`);
  return path;
}

function queryOf(ownQuery: string, given: Given[], { base, query }: Fixed): string {
  const asked = given.flatMap(({ name, value, contentType, ...encoding }) =>
    fieldsOf(name, contentType ? contentOf(value, contentType) : value, encoding)
      // The keys of an exploded object are the model's own.
      .filter((field) => !Object.hasOwn(query, field.name) && !base.searchParams.has(field.name))
      .map((field) => encodeField(field, encoding)),
  );
  const nameOf = (pair: string) => [...new URLSearchParams(pair).keys()][0] ?? '';
  const written = [
    ...base.search.slice(1).split('&'),
    ...ownQuery
      .split('&')
      .filter((pair) => !pair.includes('{') && !given.some(({ name }) => name === nameOf(pair))),
  ].filter((pair) => pair && !Object.hasOwn(query, nameOf(pair)));
  const bound = Object.entries(query).map(([name, value]) => encodeField({ name, values: [value] }));
  return [...written, ...asked, ...bound].join('&');
}

function headerOf(parameter: Given): string {
  const isJson = parameter.contentType && kindOf(parameter.contentType) === 'json';
  return expand(parameter, parameter.value, isJson ? escapeJson : escapeForHeader);
}

/** JSON has its own escapes for what a header cannot hold, and its reader would not undo any others. */
function escapeJson(json: string): string {
  return json.replace(/[^ -~]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

type Body = Pick<HttpRequest, 'headers' | 'body'>;

/** A file is read only as it is sent, so that its size costs no memory. */
interface StoredFile {
  name: string;
  size: number;
  open(): Readable;
}

const isFile = (value: unknown): value is { [FILE_KEY]: string } =>
  isJsonObject(value) && typeof value[FILE_KEY] === 'string';
const holdsFile = (value: unknown): boolean =>
  isFile(value) || (typeof value === 'object' && value !== null && Object.values(value).some(holdsFile));

/** The `body` argument, encoded as the operation takes it. A missing file fails here, before anything is sent. */
async function bodyOf(recipe: Recipe, value: unknown, files?: Snapshot): Promise<Body | undefined> {
  if (value === undefined) return undefined;
  const { upload, mediaType, fields } = recipe;
  if (upload && holdsFile(value)) {
    if (kindOf(upload.mediaType) === 'multipart') return multipartOf(upload, value, files);
    const file = await findFile(value, files);
    return streamOf([file], typeOf(file, upload.mediaType));
  }
  if (!mediaType) return undefined;
  const kind = kindOf(mediaType);
  if (kind === 'multipart') return multipartOf({ mediaType, fields }, value, files);
  const body = kind === 'form' ? formOf({ mediaType, fields }, value) : contentOf(value, mediaType);
  return { headers: { 'content-type': mediaType }, body };
}

function formOf(format: BodyFormat, value: unknown): string {
  return formFields(format, value)
    .map((field) => encodeField(field, field.encoding).replaceAll('%20', '+'))
    .join('&');
}

function formFields({ fields = {} }: BodyFormat, body: unknown): (Field & { encoding: Encoding })[] {
  if (!isJsonObject(body)) throw new Error('body must be an object, with a key for each field of the form.');
  return Object.entries(body).flatMap(([name, value]) => {
    const encoding = (Object.hasOwn(fields, name) && fields[name]) || usualEncoding(value);
    const { contentType } = encoding;
    // A list is a field for each item, unless the document asks for it whole.
    const isList = Array.isArray(value) && encoding.explode !== false;
    const found = contentType
      ? (isList ? (value as unknown[]) : [value])
          .filter((item) => item !== null)
          .map((item) => ({ name, values: [item] }))
      : fieldsOf(name, value, encoding, isFile);
    return found.map((field) => ({ ...field, encoding }));
  });
}

/** Where the document says nothing of a field, nested values get brackets, which most servers read. */
function usualEncoding(value: unknown): Encoding {
  return [value].flat().some((item) => isJsonObject(item) && !isFile(item)) ? { style: 'deepObject' } : {};
}

async function multipartOf(format: BodyFormat, value: unknown, files?: Snapshot): Promise<Body> {
  const boundary = `perdure-${randomUUID()}`;
  const pieces: (Buffer | StoredFile)[] = [];
  for (const { name, values, delimiter, encoding } of formFields(format, value)) {
    const file = isFile(values[0]) ? await findFile(values[0], files) : undefined;
    const type = file ? typeOf(file, encoding.contentType) : typesIn(encoding.contentType).find(isConcrete);
    const head = [
      `--${boundary}`,
      `Content-Disposition: form-data; name=${quoted(name)}${file ? `; filename=${quoted(file.name)}` : ''}`,
      ...(type ? [`Content-Type: ${type}`] : []),
    ];
    pieces.push(
      Buffer.from(`${head.join('\r\n')}\r\n\r\n`),
      file ?? Buffer.from(values.map(textOf).join(delimiter)),
      Buffer.from('\r\n'),
    );
  }
  pieces.push(Buffer.from(`--${boundary}--\r\n`));
  return streamOf(pieces, `${format.mediaType}; boundary=${boundary}`);
}

/** Quotes a name for a part's header as browsers do. */
const quoted = (name: string) => `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;

async function findFile(value: unknown, files: Snapshot | undefined): Promise<StoredFile> {
  if (!files || !isFile(value)) throw new Error('This operation takes no file there.');
  const path = value[FILE_KEY];
  const { entry } = await files.file(path);
  return { name: posix.basename(path), size: entry.size, open: () => files.blobs.stream(entry.hash) };
}

const typesIn = (list = '') => list.split(',').flatMap((type) => type.trim() || []);
const isConcrete = (type: string) => !type.includes('*');

/** The type that the file's name implies, if the API takes that, and else the first that the API names. */
function typeOf({ name }: StoredFile, accepted = '*/*'): string {
  const own = lookup(name) || 'application/octet-stream';
  const types = typesIn(accepted);
  const isTaken = [own, own.replace(/\/.*/, '/*'), '*/*'].some((type) => types.includes(type));
  return isTaken ? own : (types.find(isConcrete) ?? own);
}

/** The length is always sent, since many upload endpoints refuse a chunked body. */
function streamOf(pieces: (Buffer | StoredFile)[], type: string): Body {
  async function* chunks() {
    for (const piece of pieces) yield* Buffer.isBuffer(piece) ? [piece] : piece.open();
  }
  const length = pieces.reduce((sum, piece) => sum + (Buffer.isBuffer(piece) ? piece.length : piece.size), 0);
  return {
    headers: { 'content-type': type, 'content-length': String(length) },
    body: Readable.from(chunks(), { objectMode: false }),
  };
}
