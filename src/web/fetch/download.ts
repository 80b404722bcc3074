import { errors, fetch } from 'undici';
import { createDispatcher } from '../../net/dispatcher.js';
import { type Egress, EgressRefused } from '../../net/egress.js';
import { BodyTooLarge, MAX_BODY_BYTES, readBody, unreachable } from '../responses.js';
import { webUrl } from '../web-url.js';
import { type MediaType, formatOf, parseMediaType } from './media-type.js';
import type { OwnCall } from '../../tools/tool.js';

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const HEADERS = {
  'user-agent': 'Mozilla/5.0 (compatible; Perdure)',
  accept: 'text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1',
};

export interface Download {
  /** After redirects. */
  url: URL;
  status: number;
  type: MediaType;
  /** Empty if the type is not wanted, which by default is one that cannot be read. */
  body: Buffer;
}

type Downloader = Pick<OwnCall, 'signal'> & Partial<Pick<OwnCall, 'receive'>>;
type Wanted = (type: MediaType) => unknown;

/** GETs `start`, asking `egress` anew at each redirect. */
export async function download(
  start: URL,
  egress: Egress,
  caller: Downloader,
  isWanted: Wanted = formatOf,
): Promise<Download> {
  const { signal } = caller;
  let url = start;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const answer = await get(url, egress, caller, isWanted).catch((error: unknown) => {
      signal.throwIfAborted();
      throw explain(error, url, start);
    });
    if (typeof answer !== 'string') return answer;
    url = webUrl(answer, url);
  }
  throw new Error(`${start.href} redirects more than ${MAX_REDIRECTS} times.`);
}

/** A string is where the server redirects to. */
async function get(
  url: URL,
  egress: Egress,
  { signal, receive }: Downloader,
  isWanted: Wanted,
): Promise<Download | string> {
  const route = await egress.route(url);
  const dispatcher = createDispatcher({ keepAlive: true, route, maxResponseSize: MAX_BODY_BYTES });
  try {
    const response = await fetch(url, { headers: HEADERS, redirect: 'manual', dispatcher, signal });
    const { status, headers } = response;
    const location = headers.get('location');
    // Headers are read as Latin-1, but servers write addresses in UTF-8.
    if (location && REDIRECTS.includes(status)) return Buffer.from(location, 'latin1').toString();
    const type = parseMediaType(headers.get('content-type'));
    return { url, status, type, body: isWanted(type) ? await readBody(response, receive) : Buffer.alloc(0) };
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
