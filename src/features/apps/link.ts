// The two ways to an app: signed requests to its URL, or the service's own child.
import { randomUUID } from 'node:crypto';
import type { Webhook } from 'standardwebhooks';
import { request as sendHttp } from 'undici';
import { type AppRequest, MAX_MESSAGE_BYTES, REQUEST_TYPE } from '../../domain/app-protocol.js';
import { readBody } from '../../domain/body.js';
import { parseKeepingDigits } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { OutcomeUnknown, type OwnCall, ToolUnavailable } from '../../domain/tool.js';
import { describeNetworkError, wasNeverSent } from '../../platform/net/dispatcher.js';
import { keepAliveDispatcher, singleUseDispatcher } from '../../platform/net/shared-dispatchers.js';
import { oneLine } from '../../sdk/client/format.js';
import { saysUnavailable, unavailableByStatus } from '../tools/http-tool.js';
import type { Limit } from './child/child.js';
import type { Source } from './child/messages.js';
import type { Supervisor } from './child/supervisor.js';

const MAX_QUOTED_CHARS = 300;

export type Sending = Limit & Partial<Pick<OwnCall, 'receive'>>;

export interface AppLink {
  /** Returns the app's reply. Throws `ToolUnavailable`, or `OutcomeUnknown` if the request may have been carried out. */
  send(request: AppRequest, sending: Sending): Promise<unknown>;
  /** Work that can come before a call is in doubt. */
  warmUp?(): Promise<void>;
}

export function linkToChild(
  supervisor: Supervisor,
  source: Source,
  onFiles: (files: string[]) => void,
): AppLink {
  return {
    warmUp: () => supervisor.warmUp(),
    async send(request, limit) {
      const { reply, fault, files } = await supervisor.request(source, request, limit);
      if (files) onFiles(files);
      if (fault !== undefined) throw new ToolUnavailable(fault);
      return reply;
    },
  };
}

export function linkToUrl(url: string, signer: Webhook): AppLink {
  return {
    async send(request, { signal, receive = readBody }) {
      const [id, now, body] = [`msg_${randomUUID()}`, new Date(), JSON.stringify(request)];
      const hasEffect = request.type === 'call' && request.effect !== 'read';
      const {
        statusCode,
        headers,
        body: reply,
      } = await sendHttp(url, {
        method: 'POST',
        headers: {
          'content-type': REQUEST_TYPE,
          'webhook-id': id,
          'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
          'webhook-signature': signer.sign(id, now, body),
        },
        body,
        dispatcher: hasEffect ? singleUseDispatcher : keepAliveDispatcher,
        signal,
      }).catch(cutOff);
      const bytes = await receive(reply, MAX_MESSAGE_BYTES).catch(cutOff);
      if (bytes.length > MAX_MESSAGE_BYTES) throw new OutcomeUnknown('The app’s reply is over 32 MiB.');
      if (statusCode !== 200) throw errorOfStatus(statusCode, bytes.toString(), headers['retry-after']);
      try {
        return parseKeepingDigits(bytes.toString());
      } catch (error) {
        throw new OutcomeUnknown(
          `The reply is not JSON, so the URL may not be an app’s: ${messageOf(error)}`,
        );
      }
    },
  };
}

function cutOff(error: unknown): never {
  const cause = describeNetworkError(error);
  throw wasNeverSent(error)
    ? new ToolUnavailable(`The app could not be reached, and nothing was sent: ${cause}`)
    : new OutcomeUnknown(`The connection to the app broke: ${cause}`);
}

/** An app that has taken a request answers 200, whatever came of it. */
function errorOfStatus(status: number, text: string, retryAfter?: string | string[]): Error {
  const message = `The app answered HTTP ${status}: ${oneLine(text, MAX_QUOTED_CHARS)}`;
  if (saysUnavailable(status)) return unavailableByStatus(status, message, retryAfter);
  // A wrong secret or route is the operator's to fix, so the call waits for that.
  return status >= 400 && status < 500 ? new ToolUnavailable(message) : new OutcomeUnknown(message);
}
