// Carries an app's requests over HTTP, and refuses those that the service has not signed.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Webhook } from 'standardwebhooks';
import { type Answer, AppRequest, MAX_MESSAGE_BYTES } from '../../domain/app-protocol.js';
import { readBody } from '../../domain/body.js';
import { check, describeFields } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';

export type Secret = string | undefined | (string | undefined)[];

export interface Handlers {
  /**
   * For `node:http`, Express and whatever else has their request and response.
   * @example createServer(app.listener).listen(3000);
   */
  listener: (request: IncomingMessage, response: ServerResponse) => void;
  /**
   * For wherever a `Request` gives a `Response`.
   * @example export const POST = app.fetch;
   */
  fetch: (request: Request) => Promise<Response>;
}

interface Received {
  headers: Record<string, unknown>;
  body: AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  signal: AbortSignal;
}

const JSON_TYPE = { 'content-type': 'application/json' };

const refusal = (status: number, error: string) => ({ status, text: JSON.stringify({ error }) });

/** Throws if a secret is malformed. With none, every request is refused. */
export function handlersFor(answer: Answer, secret: Secret): Handlers {
  const verifiers = [secret].flat().flatMap((each) => (each ? verifierOf(each) : []));

  async function respond({ headers, body, signal }: Received): Promise<{ status: number; text: string }> {
    if (verifiers.length === 0) return refusal(401, 'The app was given no `secret`.');
    if (!headers['webhook-signature']) return refusal(401, 'The request is not signed.');
    const bytes = await readBody(body, MAX_MESSAGE_BYTES);
    if (bytes.length > MAX_MESSAGE_BYTES) return refusal(413, 'The request is over 32 MiB.');
    if (bytes.length === 0) return refusal(400, 'The body is empty. A body parser may have read it first.');
    let signed: unknown;
    try {
      signed = verify(verifiers, bytes, headers as Record<string, string>);
    } catch (error) {
      return refusal(
        401,
        `The signature is not valid (${messageOf(error)}). Check the secret and the clock.`,
      );
    }
    const request = check(AppRequest, signed);
    if (!request.ok) return refusal(400, describeFields(request.errors).join('; '));
    return { status: 200, text: JSON.stringify(await answer(request.value, signal)) };
  }

  return {
    listener(request, response) {
      const gone = new AbortController();
      response.on('close', () => response.writableFinished || gone.abort());
      respond({ headers: request.headers, body: request, signal: gone.signal })
        .then(({ status, text }) => response.writeHead(status, JSON_TYPE).end(text))
        .catch(() => response.destroy());
    },
    async fetch({ headers, body, signal }) {
      const { status, text } = await respond({
        headers: Object.fromEntries(headers),
        body: body ?? [],
        signal,
      });
      return new Response(text, { status, headers: JSON_TYPE });
    },
  };
}

function verifierOf(secret: string): Webhook {
  try {
    return new Webhook(secret);
  } catch (cause) {
    throw new Error(
      'secret: expected "whsec_" and then base64, as from: echo whsec_$(openssl rand -base64 32)',
      {
        cause,
      },
    );
  }
}

/** Returns the body's JSON if any of the secrets has signed it. */
function verify([first, ...others]: Webhook[], body: Buffer, headers: Record<string, string>): unknown {
  try {
    return first?.verify(body, headers);
  } catch (error) {
    if (others.length === 0) throw error;
    return verify(others, body, headers);
  }
}
