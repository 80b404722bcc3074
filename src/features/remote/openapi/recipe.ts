// A recipe says how a tool's arguments become a request. Runs store it, so a key that is added must be optional.
import { isJsonObject } from '../../../domain/json.js';

/** How a value is written, in OpenAPI's own terms. With `contentType`, it is written whole in that type. */
export interface Encoding {
  style?: string;
  explode?: boolean;
  allowReserved?: boolean;
  contentType?: string;
}

export interface ParameterRecipe extends Encoding {
  name: string;
  in: 'path' | 'query' | 'header' | 'cookie';
  /** Its name among the tool's arguments. */
  argument: string;
}

export interface BodyFormat {
  /** For a file, this may be a list of types and ranges, such as `image/*, application/pdf`. */
  mediaType: string;
  /** The encoding of each field of a form. Plain text fields have none. */
  fields?: Record<string, Encoding>;
}

/** Its own `mediaType` and `fields` are for a body that holds no file. */
export interface Recipe extends Partial<BodyFormat> {
  method: string;
  /** The server that the document names. `base_url` overrides it. */
  server: string | undefined;
  path: string;
  parameters: ParameterRecipe[];
  /** For a body that is a workspace file, or holds some. */
  upload?: BodyFormat;
}

/** The key of the object by which a model names a file: `{ "workspace_file": "out/report.pdf" }`. */
export const FILE_KEY = 'workspace_file';

const KINDS = [
  ['json', /^(application|text)\/([\w.*-]+\+)?json\s*(;|$)/i],
  ['form', /^application\/x-www-form-urlencoded\s*(;|$)/i],
  ['multipart', /^multipart\//i],
  ['text', /^text\/|[/+.-](xml|yaml|ndjson|jsonl|jsonlines|json-seq|graphql|sql|jwt)\s*(;|$)/i],
] as const;

export type Kind = (typeof KINDS)[number][0] | 'binary';

export function kindOf(mediaType: string): Kind {
  return KINDS.find(([, pattern]) => pattern.test(mediaType))?.[0] ?? 'binary';
}

// OpenAPI's styles say how a list or an object is spelt in a path, a header, a query or a form.

const DELIMITERS: Record<string, string> = { spaceDelimited: ' ', pipeDelimited: '|' };
/** Of the characters that `allowReserved` lets through, those that cannot end or change a value in a query. */
const HARMLESS_RESERVED = /%(2F|3A|3F|40|24|2C)/g;

export const textOf = (value: unknown) => (typeof value === 'string' ? value : JSON.stringify(value));
export const percentEncode = (text: string) => encodeURIComponent(text.toWellFormed());

const isPresent = (value: unknown) => value !== null && value !== undefined;
const entriesOf = (value: object) => Object.entries(value).filter(([, item]) => isPresent(item));
const itemsOf = (value: unknown): unknown[] =>
  Array.isArray(value) ? value.filter(isPresent) : isJsonObject(value) ? entriesOf(value).flat() : [value];

/** A value as a text of this media type. */
export function contentOf(value: unknown, contentType: string): string {
  return kindOf(contentType) === 'json' ? JSON.stringify(value) : textOf(value);
}

/** A parameter in a path or a header, in the style `simple`, `label` or `matrix`. */
export function expand(parameter: ParameterRecipe, value: unknown, escape: (text: string) => string): string {
  const { style, explode, contentType } = parameter;
  if (contentType) return escape(contentOf(value, contentType));
  const spell = (item: unknown) => escape(textOf(item));
  const named = (text: string) =>
    style === 'matrix' ? `${escape(parameter.name)}${text && `=${text}`}` : text;
  const parts = !explode
    ? [named(itemsOf(value).map(spell).join(','))]
    : isJsonObject(value)
      ? entriesOf(value).map(([key, item]) => `${spell(key)}=${spell(item)}`)
      : itemsOf(value).map((item) => named(spell(item)));
  const mark = style === 'matrix' ? ';' : style === 'label' ? '.' : '';
  return mark + parts.join(mark || ',');
}

/** One `name=value` of a query or a form, or one part of a multipart body. Nothing in it is escaped yet. */
export interface Field {
  name: string;
  /** More than one are joined by `delimiter`. */
  values: unknown[];
  delimiter?: string;
}

/** The fields that a value becomes. An object for which `isAtom` holds is not taken apart. */
export function fieldsOf(
  name: string,
  value: unknown,
  { style = 'form', explode = style === 'form' }: Encoding,
  isAtom: (value: unknown) => boolean = () => false,
): Field[] {
  if (!isPresent(value)) return [];
  if (typeof value !== 'object' || isAtom(value)) return [{ name, values: [value] }];
  // OpenAPI defines only flat objects. Lists and nesting are written as the servers that use it read them.
  if (style === 'deepObject')
    return entriesOf(value).flatMap(([key, item]) => fieldsOf(`${name}[${key}]`, item, { style }, isAtom));
  if (!explode) return [{ name, values: itemsOf(value), delimiter: DELIMITERS[style] ?? ',' }];
  return entriesOf(value).map(([key, item]) => ({ name: Array.isArray(value) ? name : key, values: [item] }));
}

/** A field as it stands in a query or a form. A comma between values stays bare, unlike one within a value. */
export function encodeField(
  { name, values, delimiter = ',' }: Field,
  { allowReserved }: Encoding = {},
): string {
  const text = values
    .map((value) => percentEncode(textOf(value)))
    .join(delimiter === ',' ? delimiter : percentEncode(delimiter));
  return `${percentEncode(name)}=${allowReserved ? text.replace(HARMLESS_RESERVED, decodeURIComponent) : text}`;
}
