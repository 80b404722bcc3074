// Downloads from the web, within a limit on size and under the address guard.
import { type Response, errors, fetch } from 'undici';
import { readBody } from '../../domain/body.js';
import { type MediaType, formatOf, parseMediaType } from '../../domain/decode.js';
import { cutMiddle } from '../../domain/text.js';
import { NotCarriedOut, type OwnCall } from '../../domain/tool.js';
import { createDispatcher, describeNetworkError } from '../../platform/net/dispatcher.js';
import { type Egress, EgressRefused } from '../../platform/net/egress.js';

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const HEADERS = {
  'user-agent': 'Mozilla/5.0 (compatible; Perdure)',
  accept: 'text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1',
};

export interface Download {
  /** The final URL, after any redirects. */
  url: URL;
  status: number;
  type: MediaType;
  /** Empty if the type is not wanted, which by default is one that cannot be read. */
  body: Buffer;
}

type Downloader = Pick<OwnCall, 'signal'> & Partial<Pick<OwnCall, 'receive'>>;
type Wanted = (type: MediaType) => unknown;

/** GETs `start`, asking `egress` anew at each redirect. */
export async function download(start: URL, egress: Egress, caller: Downloader, isWanted: Wanted = formatOf) {
  let url = start;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const answer = await get(url, egress, caller, isWanted).catch((error: unknown) => {
      caller.signal.throwIfAborted();
      throw explain(error, url, start);
    });
    if (typeof answer !== 'string') return answer;
    url = webUrl(answer, url);
  }
  throw new Error(`${start.href} redirects more than ${MAX_REDIRECTS} times.`);
}

/** Returns the response, or as a string the location that it redirects to. */
async function get(url: URL, egress: Egress, { signal, receive }: Downloader, isWanted: Wanted) {
  const route = await egress.route(url);
  const dispatcher = createDispatcher({ keepAlive: true, route, maxResponseSize: MAX_BODY_BYTES });
  try {
    const response = await fetch(url, { headers: HEADERS, redirect: 'manual', dispatcher, signal });
    const { status, headers } = response;
    const location = headers.get('location');
    // Headers are read as Latin-1, but servers write addresses in UTF-8.
    if (location && REDIRECTS.includes(status)) return Buffer.from(location, 'latin1').toString();
    const type = parseMediaType(headers.get('content-type'));
    const body = isWanted(type) ? await readDecompressed(response, receive) : Buffer.alloc(0);
    return { url, status, type, body } satisfies Download;
  } finally {
    await dispatcher.destroy();
  }
}

function explain(error: unknown, url: URL, start: URL): Error {
  if (error instanceof BodyTooLarge) return error;
  if ((error as Error).cause instanceof errors.ResponseExceededMaxSizeError) return new BodyTooLarge();
  if (!(error instanceof EgressRefused)) return unreachable(url.host, error);
  return url === start
    ? error
    : new EgressRefused(`${start.href} redirects to ${url.href}, and ${error.message}`);
}

const MAX_BODY_MIB = 10;
const MAX_BODY_BYTES = MAX_BODY_MIB * 2 ** 20;

export class BodyTooLarge extends Error {
  constructor() {
    super(`The response is larger than the limit of ${MAX_BODY_MIB} MiB.`);
  }
}

/** Counts what `fetch` has decompressed, so a small download cannot swell past the limit. */
export async function readDecompressed(
  response: Response,
  receive: (body: AsyncIterable<Buffer>, maxBytes: number) => Promise<Buffer> = readBody,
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

/** Parses an address that a model or a redirect gave. Any other scheme could reach this machine's files. */
export function webUrl(text: string, base?: URL): URL {
  const url = URL.parse(text, base?.href);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new Error(
      `"${cutMiddle(text, 200)}" is not a web address: it must start with http:// or https://.`,
    );
  if (url.username || url.password) throw new Error('An address may not hold a user name or a password.');
  return url;
}
