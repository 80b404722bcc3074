import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { type HttpRequest, escapeForHeader, escapeForUrl } from '../../tools/http-tool.js';
import type { Recipe } from './operations.js';

const DELIMITERS: Record<string, string> = { spaceDelimited: ' ', pipeDelimited: '|' };

const textOf = (value: unknown) => (typeof value === 'string' ? value : JSON.stringify(value));
const joined = (value: unknown, by = ',') =>
  (Array.isArray(value) ? value : isJsonObject(value) ? Object.entries(value).flat() : [value])
    .map(textOf)
    .join(by);

/** `fixed` is the config's, and no argument can take its place. */
export async function requestOf(
  { method, path, parameters, mediaType }: Recipe,
  args: JsonObject,
  fixed: { base: URL; headers: Record<string, string>; query: Record<string, string> },
): Promise<HttpRequest> {
  const given = parameters.flatMap((parameter) =>
    Object.hasOwn(args, parameter.argument) && args[parameter.argument] !== null
      ? [{ ...parameter, value: args[parameter.argument] }]
      : [],
  );
  const placed = (where: string) => given.filter((parameter) => parameter.in === where);

  const url = new URL(fixed.base);
  const segments = path.replace(/[?#].*/, '').replace(/\{([^}]*)\}/g, (_whole, name: string) => {
    const text = joined(placed('path').find((parameter) => parameter.name === name)?.value ?? '');
    // With nothing there, it would be the path of another operation.
    if (text === '') throw new Error(`${name} cannot be empty.`);
    return escapeForUrl(text);
  });
  url.pathname = url.pathname.replace(/\/$/, '') + segments;
  for (const {
    name,
    value,
    style,
    explode = (style ?? 'form') === 'form' || style === 'deepObject',
  } of placed('query')) {
    const pairs = explode
      ? pairsOf(name, value, style === 'deepObject')
      : [[name, joined(value, DELIMITERS[style ?? ''])] as const];
    for (const [key, text] of pairs) url.searchParams.append(key, text);
  }
  for (const [name, value] of Object.entries(fixed.query)) url.searchParams.set(name, value);

  const own = placed('header').map(
    ({ name, value }) => [name.toLowerCase(), escapeForHeader(joined(value))] as const,
  );
  const { type, body } =
    mediaType && args.body !== undefined
      ? await bodyOf(mediaType, args.body)
      : { type: undefined, body: undefined };
  const headers = {
    accept: 'application/json, */*;q=0.5',
    'user-agent': 'Perdure',
    ...Object.fromEntries(own),
    ...(type && { 'content-type': type }),
    ...fixed.headers,
  };
  return { method, url, headers, body };
}

function pairsOf(name: string, value: unknown, isDeep: boolean): [string, string][] {
  if (Array.isArray(value))
    return value.flatMap((item, index) =>
      isDeep && isJsonObject(item) ? pairsOf(`${name}[${index}]`, item, true) : [[name, textOf(item)]],
    );
  if (!isJsonObject(value)) return value === null ? [] : [[name, textOf(value)]];
  return Object.entries(value).flatMap(([key, item]) =>
    pairsOf(isDeep ? `${name}[${key}]` : key, item, isDeep),
  );
}

async function bodyOf(type: string, value: unknown): Promise<{ type: string; body: string | Buffer }> {
  if (/json/i.test(type)) return { type, body: JSON.stringify(value) };
  if (!/form/i.test(type)) return { type, body: textOf(value) };
  const fields = Object.entries(isJsonObject(value) ? value : {});
  if (/urlencoded/i.test(type))
    return {
      type,
      body: new URLSearchParams(fields.flatMap(([name, item]) => pairsOf(name, item, true))).toString(),
    };
  const form = new FormData();
  for (const [name, item] of fields) for (const each of [item].flat()) form.append(name, textOf(each));
  const encoded = new Response(form);
  return {
    type: encoded.headers.get('content-type') ?? type,
    body: Buffer.from(await encoded.arrayBuffer()),
  };
}
