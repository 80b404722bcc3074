// A remote agent through the A2A SDK, which is loaded on first use.
import { Message, SendMessageRequest, type Task } from '@a2a-js/sdk';
import {
  type Client,
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from '@a2a-js/sdk/client';
import { TaskNotCancelableError, TaskNotFoundError } from '@a2a-js/sdk/errors';
import { request } from 'undici';
import type { RemoteAgentSettings } from '../../config/schema.js';
import { charsetOf, decodeOrExplain, decodeText } from '../../domain/decode.js';
import { messageOf } from '../../domain/text.js';
import { createDispatcher, describeNetworkError, wasNeverSent } from '../../net/dispatcher.js';
import { MAX_BODY_BYTES, asksForResend, readBody } from '../../tools/http-tool.js';
import { OutcomeUnknown } from '../../tools/tool.js';
import { type Reading, readingOf } from './reading.js';

const ASK_TIMEOUT_MS = 30_000;
/** Some servers answer a message only when its work is done, though asked not to wait. */
const SEND_TIMEOUT_MS = 540_000;

const dispatcher = createDispatcher({ keepAlive: false });

interface Outgoing {
  messageId: string;
  text: string;
  task?: { id: string; contextId: string };
}

export class RemoteAgent {
  private constructor(private readonly client: Client) {}

  static async connect(settings: RemoteAgentSettings, headers: Record<string, string>): Promise<RemoteAgent> {
    const options = { fetchImpl: fetchFor(settings, headers), legacyCompat: { enabled: true } };
    const factory = new ClientFactory({
      transports: [new JsonRpcTransportFactory(options), new RestTransportFactory(options)],
      cardResolver: new DefaultAgentCardResolver(options),
    });
    const { url } = settings;
    const isCard = new URL(url).pathname.endsWith('.json');
    return new RemoteAgent(
      await (isCard ? factory.createFromUrl(url, '') : factory.createFromUrl(url.replace(/\/*$/, '/'))),
    );
  }

  /** Throws `OutcomeUnknown` if the message may have arrived with no answer to say so. */
  async send({ messageId, text, task }: Outgoing): Promise<Reading> {
    const message = Message.fromJSON({
      messageId,
      role: 'ROLE_USER',
      parts: [{ text }],
      taskId: task?.id,
      contextId: task?.contextId,
    });
    const asked = { ...SendMessageRequest.fromJSON({ configuration: { returnImmediately: true } }), message };
    return readingOf(await this.client.sendMessage(asked, { signal: AbortSignal.timeout(SEND_TIMEOUT_MS) }));
  }

  async look(id: string): Promise<Reading> {
    try {
      const task: Task = await this.client.getTask({ tenant: '', id, historyLength: 1 });
      return readingOf(task);
    } catch (error) {
      if (error instanceof TaskNotFoundError)
        return { state: 'failed', text: 'no longer knows of the task.' };
      throw error;
    }
  }

  async cancel(id: string): Promise<void> {
    await this.client.cancelTask({ tenant: '', id, metadata: undefined }).catch((error: unknown) => {
      if (!(error instanceof TaskNotFoundError || error instanceof TaskNotCancelableError)) throw error;
    });
  }
}

/** The card is the remote side's to write, so it must not be able to send our headers wherever it likes. Nor must a redirect. */
function fetchFor(
  { url: home, origins }: RemoteAgentSettings,
  headers: Record<string, string>,
): typeof fetch {
  const known = [home, ...origins].map((each) => new URL(each).origin);
  return async (input, init = {}) => {
    const url = new URL(input instanceof Request ? input.url : input);
    if (!known.includes(url.origin))
      throw new Error(`its card points to ${url.origin}, which is not among its \`origins\` in the config`);
    const cutOff = (error: unknown): never => {
      const cause = describeNetworkError(error);
      throw wasNeverSent(error) ? new Error(cause) : new OutcomeUnknown(`the connection broke: ${cause}`);
    };
    const {
      statusCode: status,
      headers: { 'content-type': type },
      body,
    } = await request(url, {
      method: init.method ?? 'GET',
      headers: { ...Object.fromEntries(new Headers(init.headers)), ...headers },
      body: init.body as string | undefined,
      dispatcher,
      signal: init.signal ?? AbortSignal.timeout(ASK_TIMEOUT_MS),
    }).catch(cutOff);
    const bytes = await readBody(body).catch(cutOff);
    if (status >= 500)
      throw new OutcomeUnknown(`HTTP ${status}: ${decodeOrExplain(bytes, 'its answer', charsetOf(type))}`);
    if (status >= 300 && status < 400)
      throw new (asksForResend(status) ? Error : OutcomeUnknown)(
        `HTTP ${status}, a redirect, which is not followed`,
      );
    if (bytes.length > MAX_BODY_BYTES)
      throw new OutcomeUnknown('its answer went on past the limit of 16 MiB');
    return new Response(textOf(bytes, charsetOf(type)) || null, { status });
  };
}

/** A request whose answer cannot be read may well have been carried out. */
function textOf(bytes: Buffer, charset: string | undefined): string {
  try {
    return decodeText(bytes, 'its answer', charset);
  } catch (error) {
    throw new OutcomeUnknown(messageOf(error));
  }
}
