import type { IncomingMessage } from 'node:http';
import { unescape } from 'node:querystring';
import { Busboy, type BusboyHeaders } from '@fastify/busboy';
import { type ExecutionContext, createParamDecorator } from '@nestjs/common';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { sizeBytes } from '../../domain/environment.js';
import { type JsonObject, isJsonObject, parseJson } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import type { Upload } from '../../domain/workspace.js';
import { type LiveConfig, refuseFiles } from '../../kernel/index.js';
import type { BlobBatch } from '../../platform/store/blobs.js';
import type { Store } from '../../platform/store/store.js';
import { uploadPath } from '../../platform/workspace/uploads.js';
import { MAX_BODY_BYTES } from '../shared/dto.js';

const MAX_FILES = 10_000;
const MAX_FIELDS = 16;

declare module 'fastify' {
  interface FastifyRequest {
    uploads?: Upload[];
  }
}

export const Uploads = createParamDecorator(
  (_data: unknown, context: ExecutionContext) => context.switchToHttp().getRequest<FastifyRequest>().uploads,
);

/** A submission as a form: text fields, a field `run` with any others as JSON, and files, which go straight to disk. */
export function readSubmissionForms(fastify: FastifyInstance, store: Store, live: LiveConfig): void {
  fastify.addContentTypeParser(
    'multipart/form-data',
    async (request: FastifyRequest, payload: IncomingMessage) => {
      if (request.routeOptions.url !== '/v1/runs')
        throw new Refusal('unreadable_request', 'Only POST /v1/runs takes a form. Send JSON.');
      // The agent may be named after the files, so its own limit is checked later.
      const maxBytes = Math.max(
        ...[...live.current.agents.values()].map(({ limits }) => sizeBytes(limits.workspace)),
      );
      if (Number(request.headers['content-length']) > maxBytes + MAX_BODY_BYTES)
        throw tooLarge('its files are over limits.workspace');
      const { fields, uploads } = await store.blobs
        .write((batch) => readForm(payload, batch, maxBytes))
        .catch(refuseFiles);
      request.uploads = uploads;
      return fields;
    },
  );
}

function tooLarge(why: string): Refusal {
  return new Refusal('request_too_large', `The form is too large: ${why}.`);
}

function unreadable(error: unknown): Refusal {
  return new Refusal('unreadable_request', `The form cannot be read: ${messageOf(error)}`);
}

function readForm(
  payload: IncomingMessage,
  batch: BlobBatch,
  maxBytes: number,
): Promise<{ fields: JsonObject; uploads: Upload[] }> {
  return new Promise((resolve, reject) => {
    const form = openForm(payload);
    const fields: JsonObject = {};
    const storing: Promise<Upload>[] = [];
    const streams = new Set<{ destroy(error: Error): unknown }>();
    let bytes = 0;
    let areNamesEncoded = false;
    const fail = (error: Error) => {
      reject(error);
      payload.unpipe(form).resume();
      for (const stream of streams) stream.destroy(error);
    };

    form.on('field', (name, value, _isNameCut, isCut) => {
      try {
        if (isCut) throw tooLarge(`the field "${name}" is over 8 MiB`);
        requireDecoded(value, `the field "${name}"`);
        if (name === 'filenames' && value === 'percent-encoded') areNamesEncoded = true;
        else Object.assign(fields, name === 'run' ? readRunField(value) : { [name]: value });
      } catch (error) {
        fail(error as Error);
      }
    });
    form.on('file', (name, stream, filename) => {
      streams.add(stream.on('error', () => undefined).once('end', () => streams.delete(stream)));
      async function* counted() {
        for await (const chunk of stream as AsyncIterable<Buffer>) {
          if ((bytes += chunk.length) > maxBytes) throw tooLarge('its files are over limits.workspace');
          yield chunk;
        }
      }
      const store = async () => ({
        path: uploadPath(nameOf(filename ?? '', areNamesEncoded)),
        isImage: name === 'images',
        ...(name === 'executables' && { isExecutable: true }),
        ...(await batch.addStream(counted())),
      });
      const stored = store();
      storing.push(stored);
      stored.catch(fail);
    });
    form.on('filesLimit', () => fail(tooLarge(`it has over ${MAX_FILES} files; send an archive`)));
    form.on('fieldsLimit', () => fail(tooLarge(`it has over ${MAX_FIELDS} fields`)));
    form.on('error', (error) => fail(unreadable(error)));
    form.on('finish', () => resolve(Promise.all(storing).then((uploads) => ({ fields, uploads }))));
    payload.on('error', (error) => fail(unreadable(error))).pipe(form);
  });
}

/** The parser decodes text itself, and leaves this mark where it could not. */
function requireDecoded(text: string, what: string): void {
  if (text.includes('\uFFFD')) throw unreadable(`${what} is not valid UTF-8 text, or holds U+FFFD`);
}

/**
 * Browsers, curl and `fetch` escape a name's quotes and line breaks, and nothing else. A name that really holds
 * `%22` looks the same, so its sender must encode every name and say so.
 */
function nameOf(filename: string, isEncoded: boolean): string {
  requireDecoded(filename, `the name "${filename}"`);
  return isEncoded ? unescape(filename) : filename.replace(/%(22|0A|0D)/g, decodeURIComponent);
}

function openForm({ headers }: IncomingMessage) {
  try {
    const limits = { fieldSize: MAX_BODY_BYTES, fields: MAX_FIELDS, files: MAX_FILES };
    const isPartAFile = (name: string | undefined, _type: string | undefined, filename: string | undefined) =>
      name !== 'run' && filename !== undefined;
    return new Busboy({ headers: headers as BusboyHeaders, preservePath: true, limits, isPartAFile });
  } catch (error) {
    throw unreadable(error);
  }
}

function readRunField(text: string): JsonObject {
  try {
    const value = parseJson(text.replace(/^\uFEFF/, ''));
    if (!isJsonObject(value)) throw new Error('it is not an object');
    return value;
  } catch (error) {
    throw unreadable(`the field "run" must be a JSON object (${messageOf(error)})`);
  }
}
