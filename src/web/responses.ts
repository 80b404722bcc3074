import type { Response } from 'undici';
import { describeNetworkError } from '../net/dispatcher.js';
import { NotCarriedOut, readBody as readUpTo } from '../tools/http-tool.js';

const MAX_BODY_MIB = 10;
export const MAX_BODY_BYTES = MAX_BODY_MIB * 2 ** 20;

export class BodyTooLarge extends Error {
  constructor() {
    super(`The response is larger than the limit of ${MAX_BODY_MIB} MiB.`);
  }
}

/** Counts what `fetch` has decompressed, so a small download cannot swell past the limit. */
export async function readBody(
  response: Response,
  receive: (body: AsyncIterable<Buffer>, maxBytes: number) => Promise<Buffer> = readUpTo,
): Promise<Buffer> {
  const bytes = await receive((response.body ?? []) as AsyncIterable<Buffer>, MAX_BODY_BYTES);
  if (bytes.length > MAX_BODY_BYTES) throw new BodyTooLarge();
  return bytes;
}

/** The error for an answer other than 2xx. A busy or failing server is worth another try. */
export function statusError(status: number, message: string): Error {
  return status === 429 || status >= 500 ? new NotCarriedOut(message) : new Error(message);
}

export function unreachable(what: string, error: unknown): Error {
  return new NotCarriedOut(`No answer from ${what}: ${describeNetworkError(error)}`);
}
