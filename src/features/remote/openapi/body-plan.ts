import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { MAX_INLINED_CHARS, type Resolve, inlineSchema } from '../inline-schema.js';
import { type BodyFormat, type Encoding, FILE_KEY, type Kind, kindOf } from './recipe.js';

/** Of the types that an operation takes, the model writes the first of these. */
const PREFERRED: Kind[] = ['json', 'form', 'multipart', 'text'];
const NEVER_TEXT = /^(image|audio|video)\/|octet-stream|pdf|zip/i;

/** Documents have `"true"`, `null` and the like here, and none of those should drop an operation. */
export const Flag = z.boolean().or(z.stringbool()).optional().catch(undefined);
export const Style = z.object({
  style: z.string().optional().catch(undefined),
  explode: Flag,
  allowReserved: Flag,
});

const Media = z.object({
  schema: z.unknown().optional(),
  encoding: z.record(z.string(), Style.extend({ contentType: z.string().optional() })).nullish(),
});
const RequestBody = z.object({ required: Flag, content: z.record(z.string(), z.unknown()).default({}) });

type Offer = z.infer<typeof Media> & { mediaType: string; kind: Kind };

/** One way to send the body, and the schema that the model is shown for it. */
type Variant = { format: BodyFormat; schema: JsonObject };

/** Chooses how an operation's body is sent. Returns nothing if it has none. */
export function planBody(requestBody: unknown, resolve: Resolve) {
  const { required, content } = RequestBody.parse(resolve(requestBody));
  const offers = Object.entries(content).map(([type, media]) => offerOf(type, resolve(media), resolve));
  const best = PREFERRED.flatMap((kind) => offers.filter((offer) => offer.kind === kind))[0];
  if (best && isEmptyForm(best, resolve)) return undefined;

  const written = best && variantOf(best, resolve);
  const multipart = offers.find(({ kind }) => kind === 'multipart');
  const form = multipart === best ? written : multipart && variantOf(multipart, resolve);
  // Beside JSON, a type such as CBOR is another spelling of the same data, and no upload.
  const raw = offers.filter(({ kind, schema }) => kind === 'binary' && (!best || isRaw(resolve(schema))));
  const upload = form && takesFiles(form.schema) ? form : rawVariantOf(raw, resolve);

  const isOneSchema = upload === form && isDeepStrictEqual(best?.schema, multipart?.schema);
  const shown = [upload && isOneSchema ? undefined : written, upload];
  const schemas = shown.flatMap((variant) => (variant ? [variant.schema] : []));
  if (!schemas[0]) return undefined;
  return {
    schema: schemas.length === 1 ? schemas[0] : { anyOf: schemas },
    isRequired: required ?? false,
    recipe: { ...written?.format, ...(upload && { upload: upload.format }) },
  };
}

function offerOf(type: string, declared: JsonObject, resolve: Resolve): Offer {
  const media = Media.parse(declared);
  const schema = resolve(media.schema);
  if (isBinary(schema)) return { ...media, mediaType: type, kind: 'binary' };
  const mediaType = /^(\*\/\*|application\/\*(\+json)?)$/.test(type)
    ? 'application/json'
    : type.replace(/^text\/\*/, 'text/plain').replace(/^multipart\/\*/, 'multipart/form-data');
  const kind = kindOf(mediaType);
  // A type that is not known here, such as `application/sparql-query`, is text if its schema says so.
  const isText = kind === 'binary' && schema.type === 'string' && !NEVER_TEXT.test(type);
  return { ...media, mediaType, kind: isText ? 'text' : kind };
}

/** Stripe's document gives every GET a form with no fields. */
function isEmptyForm({ kind, schema }: Offer, resolve: Resolve): boolean {
  const { properties, additionalProperties } = resolve(schema);
  return kind === 'form' && additionalProperties === false && isDeepStrictEqual(properties, {});
}

/** Recognises binary data as OpenAPI 3.0, OpenAPI 3.1 and converted Swagger 2 documents each mark it. */
function isBinary({ format, type, contentMediaType, contentEncoding }: JsonObject): boolean {
  const hasBinaryContent = typeof contentMediaType === 'string' && kindOf(contentMediaType) === 'binary';
  return format === 'binary' || type === 'file' || (hasBinaryContent && !contentEncoding);
}

const isRaw = (schema: JsonObject) => isBinary(schema) || Object.keys(schema).length === 0;
const takesFiles = (schema: JsonObject) => JSON.stringify(schema).includes(`"${FILE_KEY}":`);

function fileSchema(description: unknown): JsonObject {
  return {
    type: 'object',
    ...(typeof description === 'string' && { description }),
    properties: { [FILE_KEY]: { type: 'string', description: 'The path of the file to send' } },
    required: [FILE_KEY],
  };
}

function rawVariantOf(offers: Offer[], resolve: Resolve): Variant | undefined {
  if (!offers[0]) return undefined;
  const mediaType = offers.map((offer) => offer.mediaType).join(', ');
  const { description } = inlineSchema(offers[0].schema, { resolve });
  return { format: { mediaType }, schema: fileSchema(description ?? `A file of the type ${mediaType}`) };
}

function variantOf(offer: Offer, resolve: Resolve): Variant {
  const { mediaType, kind } = offer;
  if (kind === 'json') return { format: { mediaType }, schema: inlineSchema(offer.schema, { resolve }) };
  if (kind === 'text') return { format: { mediaType }, schema: textSchema(offer, resolve) };

  const substitute = (schema: JsonObject) =>
    kind === 'multipart' && isBinary(schema) ? fileSchema(schema.description) : undefined;
  const schema = inlineSchema(offer.schema, { resolve, substitute });
  const declared = new Map(Object.entries(offer.encoding ?? {}));
  const fields = new Map<string, Encoding>();
  for (const { properties } of branchesOf(schema)) {
    for (const [name, field] of Object.entries(isJsonObject(properties) ? properties : {})) {
      const encoding = encodingOf(field as JsonObject, declared.get(name));
      if (encoding) fields.set(name, encoding);
      if (kind === 'multipart' && encoding?.contentType)
        markAsFile(field as JsonObject, encoding.contentType);
    }
  }
  // A schema that was cut short, or a free-form one, does not name every field.
  const all = Object.fromEntries([...declared, ...fields]);
  return { format: { mediaType, ...(Object.keys(all).length > 0 && { fields: all }) }, schema };
}

/** The model writes XML, CSV and the like itself. A schema of an object then only tells it the structure. */
function textSchema({ mediaType, schema }: Offer, resolve: Resolve): JsonObject {
  const inlined = inlineSchema(schema, { resolve, maxChars: MAX_INLINED_CHARS / 2 });
  if (!branchesOf(inlined).some(isStructured))
    return { description: `Text of the type ${mediaType}`, ...inlined };
  return {
    type: 'string',
    description: `Text of the type ${mediaType}, with this structure: ${JSON.stringify(inlined)}`,
  };
}

/** An inlined schema, and all that its `allOf` and `anyOf` hold. */
function branchesOf(schema: JsonObject): JsonObject[] {
  return [schema, ...[schema.allOf, schema.anyOf].flat().filter(isJsonObject).flatMap(branchesOf)];
}

const hasType = ({ type }: JsonObject, name: string) => [type].flat().includes(name);
const isObject = (schema: JsonObject) => hasType(schema, 'object') || 'properties' in schema;
const isStructured = (schema: JsonObject) => isObject(schema) || hasType(schema, 'array');

/** A style takes precedence over a `contentType`. With neither, OpenAPI sends an object as JSON. */
function encodingOf(field: JsonObject, { contentType, ...style }: Encoding = {}): Encoding | undefined {
  if (Object.values(style).some((value) => value !== undefined))
    return {
      ...style,
      ...(takesFiles(field) && style.style !== 'deepObject' && { contentType, explode: true }),
    };
  if (contentType) return { contentType, ...(kindOf(contentType) === 'json' && { explode: false }) };
  if (takesFiles(field)) return undefined;
  const items = branchesOf(field).flatMap((each) =>
    isJsonObject(each.items) ? branchesOf(each.items) : [each],
  );
  if (items.some(isObject)) return { contentType: 'application/json' };
  // A field with no type may be given an object too. Exploded, that would lose the field's name.
  return items.every(({ type }) => type === undefined) ? { contentType: 'text/plain' } : undefined;
}

/** In OpenAPI 3.1, a part's `contentType` may be all that says that it is a file. */
function markAsFile(field: JsonObject, contentType: string): void {
  const one = isJsonObject(field.items) ? field.items : field;
  const isPlain = branchesOf(one).every((each) => !isStructured(each) && !each.format);
  if (isPlain && !one.anyOf && typesAreBinary(contentType)) Object.assign(one, fileSchema(one.description));
}

const typesAreBinary = (list: string) => list.split(',').some((type) => kindOf(type.trim()) === 'binary');
