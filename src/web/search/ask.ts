import { fetch } from 'undici';
import { charsetOf, decodeOrExplain, decodeText } from '../../domain/decode.js';
import { cutMiddle } from '../../domain/text.js';
import { createDispatcher } from '../../net/dispatcher.js';
import { BodyTooLarge, readBody, statusError, unreachable } from '../responses.js';
import type { Findings, Provider } from './providers.js';
import type { CallContext } from '../../tools/tool.js';

const MAX_ERROR_CHARS = 500;

// The operator chose this address, and it is often a private one, so there is no guard.
const dispatcher = createDispatcher({ keepAlive: false });

export async function ask(
  provider: Provider,
  baseUrl: string,
  query: string,
  { signal, redact }: Pick<CallContext, 'signal' | 'redact'>,
): Promise<Findings> {
  const url = new URL(baseUrl);
  url.pathname = `${url.pathname.replace(/\/$/, '')}/${provider.path}`;
  for (const [name, value] of Object.entries({ ...provider.query, q: query }))
    url.searchParams.set(name, value);
  const failed = (error: unknown): never => {
    signal.throwIfAborted();
    throw error instanceof BodyTooLarge
      ? error
      : unreachable(`${provider.name} at web.search.base_url`, error);
  };

  // Following a redirect would take the API key to an address that nobody chose.
  const headers = { accept: 'application/json', ...provider.headers };
  const response = await fetch(url, { headers, redirect: 'manual', dispatcher, signal }).catch(failed);
  const body = await readBody(response).catch(failed);
  const charset = charsetOf(response.headers.get('content-type'));

  const { ok, status } = response;
  if (!ok) {
    const cure = status < 400 ? 'Set web.search.base_url to where it redirects.' : provider.cures[status];
    throw statusError(
      status,
      `${provider.name} answered HTTP ${status}. ${cure ?? cutMiddle(redact(decodeOrExplain(body, 'Its answer', charset)), MAX_ERROR_CHARS)}`,
    );
  }
  const text = decodeText(body, `The answer of ${provider.name}`, charset);
  try {
    return provider.reply.parse(JSON.parse(text));
  } catch {
    throw new Error(`The answer is not search results from ${provider.name}. Check web.search.base_url.`);
  }
}
