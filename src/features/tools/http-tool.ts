import type { Readable } from 'node:stream';
import { request } from 'undici';
import { parseRetryAfter } from '../../domain/backoff.js';
import { charsetOf, decodeText } from '../../domain/decode.js';
import type { Effect, HttpSource } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { MAX_SECRET_REACH, type Redact } from '../../domain/redaction.js';
import {
  type Lookup,
  contextValue,
  fillHeaders,
  fillUrl,
  fillValue,
  placeholdersIn,
} from '../../domain/template.js';
import { messageOf } from '../../domain/text.js';
import { NotCarriedOut, OutcomeUnknown, type OwnCall, ToolUnavailable } from '../../domain/tool.js';
import { imageTypeOf } from '../../platform/models/images.js';
import { describeNetworkError, wasNeverSent } from '../../platform/net/dispatcher.js';
import { keepAliveDispatcher, singleUseDispatcher } from '../../platform/net/shared-dispatchers.js';
import type { Deferral } from '../callbacks/deferrals.js';

export const MAX_BODY_BYTES = 16 * 1024 * 1024;

type HttpTool = { source: HttpSource; effect: Effect };

export interface HttpRequest {
  method: string;
  url: URL;
  headers: Record<string, string>;
  body?: string | Buffer | Readable;
  /** Called if the reply is a 202, whose body is then left unread. */
  onAccepted?: () => unknown;
}

/** Whether a status says that the server is down or overloaded, and not that the request is at fault. */
export function saysUnavailable(status: number): boolean {
  return [429, 502, 503, 504].includes(status);
}

/** For a call that is safe to repeat. Only a 429 says that the request was not carried out. */
export function unavailableByStatus(
  status: number,
  message: string,
  retryAfter?: string | string[],
): ToolUnavailable {
  return Object.assign(new ToolUnavailable(message), {
    retryAfterMs: parseRetryAfter(retryAfter),
    mayHaveArrived: status !== 429,
  });
}

/** Calls that differ only in what is filled into their path or query go to one endpoint. */
export function addressOf(url: string, context: JsonObject): unknown[] {
  const origin = url.split('/', 3).join('/');
  return [
    url,
    ...placeholdersIn(origin).map((found) => found.kind === 'context' && contextValue(context, found.path)),
  ];
}

/** Only these redirects say that the request was not carried out. The others may lead to a receipt, or to a login. */
export function asksForResend(status: number): boolean {
  return status === 307 || status === 308;
}

/** Throws what tells the step whether the call may have had its effect. */
export async function sendRequest(
  { method, url, headers, body, onAccepted }: HttpRequest,
  effect: Effect,
  call: OwnCall,
): Promise<string> {
  const cutOff = (error: unknown): never => {
    const cause = describeNetworkError(error);
    throw wasNeverSent(error)
      ? new ToolUnavailable(`It could not be reached, and nothing was sent: ${cause}`)
      : new OutcomeUnknown(`The connection broke: ${cause}`);
  };
  const response = await request(url, {
    method,
    headers: { ...headers, 'idempotency-key': call.idempotencyKey },
    body,
    // A read that is cut off is simply made again, so only reads share connections.
    dispatcher: effect === 'read' ? keepAliveDispatcher : singleUseDispatcher,
    signal: call.signal,
  }).catch(cutOff);
  const status = response.statusCode;
  if (status === 202 && onAccepted) {
    onAccepted();
    return response.body.dump().then(
      () => '',
      () => '',
    );
  }
  const bytes = await call.receive(response.body, MAX_BODY_BYTES + MAX_SECRET_REACH).catch(cutOff);
  if (status < 300 && imageTypeOf(bytes)) {
    call.showImage(bytes);
    return `An image of ${bytes.length} bytes.`;
  }

  const charset = charsetOf(response.headers['content-type']);
  const mayRefuse = status < 300 && effect === 'read';
  const text = textOfReply(bytes, charset, { mayRefuse, redact: call.redact });
  if (status < 300) return text;
  const answer = `HTTP ${status}: ${text}`;
  if (effect !== 'external' && saysUnavailable(status))
    throw unavailableByStatus(status, answer, response.headers['retry-after']);
  if (status >= 500) throw new OutcomeUnknown(answer);
  if (status === 429) throw new NotCarriedOut(answer);
  if (status >= 400) throw new Error(answer);
  // Following a redirect would take the headers, secrets and all, to an address that nobody chose.
  const redirect = `HTTP ${status}: the tool answered with a redirect to ${String(response.headers.location ?? 'nowhere')}, which is not followed.`;
  throw effect === 'read' || asksForResend(status) ? new Error(redirect) : new OutcomeUnknown(redirect);
}

/**
 * Only a read may fail for the encoding of its reply. Any other call would then look undone, and its reply, which
 * may hold a receipt, could not be had again.
 */
function textOfReply(
  bytes: Buffer,
  charset: string | undefined,
  { mayRefuse, redact }: { mayRefuse: boolean; redact: Redact },
): string {
  const excess = bytes.length - MAX_BODY_BYTES;
  // What was read past the limit only serves to recognise a secret that lies across it.
  const withinLimit = (text: string) => {
    if (excess <= 0) return text;
    const to = Math.max(0, text.length - excess);
    const from = Math.max(0, to - MAX_SECRET_REACH);
    const end = redact(text.slice(from), { to: to - from });
    return `${text.slice(0, from)}${end}\n[The response went on past the limit of 16 MiB.]`;
  };
  try {
    return withinLimit(decodeText(bytes, 'The reply', charset, { isCut: excess > 0 }));
  } catch (error) {
    if (mayRefuse) throw error;
    return `${withinLimit(bytes.toString())}\n[${messageOf(error)} Each \uFFFD stands for bytes that could not be read.]`;
  }
}

export async function callHttpTool(
  { source, effect }: HttpTool,
  args: JsonObject,
  call: OwnCall,
  deferral?: Deferral,
): Promise<string> {
  const lookup: Lookup = (found) =>
    found.kind === 'secret'
      ? call.secret(found.name)
      : found.kind === 'context' && contextValue(call.context, found.path);
  const url = fillUrl(source.url, lookup);
  const headers = {
    'content-type': 'application/json',
    ...fillHeaders(source.headers, lookup),
    ...(deferral && { 'perdure-callback': deferral.callbackUrl }),
  };
  const body = JSON.stringify({ ...args, ...(fillValue(source.bind, lookup) as JsonObject) });
  return sendRequest({ method: 'POST', url, headers, body, onAccepted: deferral?.defer }, effect, call);
}
