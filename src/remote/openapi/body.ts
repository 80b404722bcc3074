import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { lookup } from 'mime-types';
import { isJsonObject } from '../../domain/json.js';
import type { HttpRequest } from '../../tools/http-tool.js';
import type { Snapshot } from '../../workspace/snapshot.js';
import { type BodyFormat, type Encoding, FILE_KEY, type Recipe, kindOf } from './recipe.js';
import { type Field, contentOf, encodeField, fieldsOf, textOf } from './styles.js';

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
export async function bodyOf(recipe: Recipe, value: unknown, files?: Snapshot): Promise<Body | undefined> {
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

/** As browsers write a name in a part's header. */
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

/** With its length, since many upload endpoints refuse a chunked body. */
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
