// A remote agent through the A2A SDK, which is loaded on first use.
import { Message, type Part, Role, SendMessageRequest, type Task, TaskState } from '@a2a-js/sdk';
import {
  type Client,
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from '@a2a-js/sdk/client';
import { TaskNotCancelableError, TaskNotFoundError } from '@a2a-js/sdk/errors';
import { request } from 'undici';
import { readBody } from '../../../domain/body.js';
import { charsetOf, decodeOrExplain, decodeText } from '../../../domain/decode.js';
import { markRounded } from '../../../domain/numbers.js';
import { messageOf } from '../../../domain/text.js';
import { OutcomeUnknown, ToolUnavailable } from '../../../domain/tool.js';
import { describeNetworkError, wasNeverSent } from '../../../platform/net/dispatcher.js';
import { singleUseDispatcher } from '../../../platform/net/shared-dispatchers.js';
import { MAX_BODY_BYTES, asksForResend, saysUnavailable } from '../../tools/http-tool.js';
import { textOfInlineFile } from '../../tools/inline-file.js';
import type { RemoteAgentSettings } from '../settings.js';

const ASK_TIMEOUT_MS = 30_000;
/** Some servers answer a message only when its work is done, though asked not to wait. */
const SEND_TIMEOUT_MS = 540_000;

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
      throw wasNeverSent(error)
        ? new ToolUnavailable(cause)
        : new OutcomeUnknown(`the connection broke: ${cause}`);
    };
    const response = await request(url, {
      method: init.method ?? 'GET',
      headers: { ...Object.fromEntries(new Headers(init.headers)), ...headers },
      body: init.body as string | undefined,
      dispatcher: singleUseDispatcher,
      signal: init.signal ?? AbortSignal.timeout(ASK_TIMEOUT_MS),
    }).catch(cutOff);
    const status = response.statusCode;
    const charset = charsetOf(response.headers['content-type']);
    const bytes = await readBody(response.body, MAX_BODY_BYTES).catch(cutOff);
    if ((init.method ?? 'GET') === 'GET' && saysUnavailable(status))
      throw new ToolUnavailable(`HTTP ${status}: ${decodeOrExplain(bytes, 'its answer', charset)}`);
    if (status >= 500)
      throw new OutcomeUnknown(`HTTP ${status}: ${decodeOrExplain(bytes, 'its answer', charset)}`);
    if (status >= 300 && status < 400)
      throw new (asksForResend(status) ? Error : OutcomeUnknown)(
        `HTTP ${status}, a redirect, which is not followed`,
      );
    if (bytes.length > MAX_BODY_BYTES)
      throw new OutcomeUnknown('its answer went on past the limit of 16 MiB');
    return new Response(decodeAnswer(bytes, charset) || null, { status });
  };
}

/** A request whose answer cannot be read may well have been carried out. */
function decodeAnswer(bytes: Buffer, charset: string | undefined): string {
  try {
    return decodeText(bytes, 'its answer', charset);
  } catch (error) {
    throw new OutcomeUnknown(messageOf(error));
  }
}

interface Open {
  task: { id: string; contextId: string };
  text: string;
  /** Tells one request for input from the next. */
  mark: string;
}

export type Reading =
  { state: 'completed' | 'failed'; text: string } | ({ state: 'working' | 'asking' } & Open);

const FAILURES: Partial<Record<TaskState, string>> = {
  [TaskState.TASK_STATE_FAILED]: 'failed.',
  [TaskState.TASK_STATE_CANCELED]: 'had its task cancelled.',
  [TaskState.TASK_STATE_REJECTED]: 'rejected the task.',
};

export function readingOf(answer: Message | Task): Reading {
  if ('messageId' in answer) return { state: 'completed', text: textOfParts(answer.parts) };
  const { id, contextId, status, artifacts, history } = answer;
  if (!id || !status) throw new Error('its answer is a task with no id or no status');
  const said = textOfParts(status.message?.parts ?? []);
  const failure = FAILURES[status.state];
  if (failure) return { state: 'failed', text: `${failure} ${said}`.trim() };
  const open = {
    task: { id, contextId },
    text: said,
    mark: status.message?.messageId || (status.timestamp ?? ''),
  };
  switch (status.state) {
    case TaskState.TASK_STATE_COMPLETED: {
      const made = artifacts
        .map(({ parts }) => textOfParts(parts))
        .filter(Boolean)
        .join('\n\n');
      const last = history.findLast(({ role }) => role === Role.ROLE_AGENT);
      return { state: 'completed', text: made || said || textOfParts(last?.parts ?? []) };
    }
    case TaskState.TASK_STATE_SUBMITTED:
    case TaskState.TASK_STATE_WORKING:
      return { state: 'working', ...open };
    case TaskState.TASK_STATE_INPUT_REQUIRED:
    case TaskState.TASK_STATE_AUTH_REQUIRED:
      return { state: 'asking', ...open };
    default:
      throw new Error('its answer is a task in no state that A2A has');
  }
}

/** Streamed text comes in many parts, which join with nothing between them. A file's address is never fetched. */
function textOfParts(parts: Part[]): string {
  return parts
    .map(({ content, filename, mediaType }) => {
      if (content?.$case === 'text') return content.value;
      if (content?.$case === 'data')
        return `\n${JSON.stringify(content.value, (_key, value: unknown) => markRounded(value))}\n`;
      const name = filename || mediaType || 'unnamed';
      const text = content?.$case === 'raw' ? textOfInlineFile(content.value, name, mediaType) : undefined;
      if (text !== undefined) return `\n[The file ${name}:]\n${text}\n`;
      const where = content?.$case === 'url' ? `, at ${content.value}` : '';
      return `\n[A file that is not kept here: ${name}${where}]\n`;
    })
    .join('')
    .trim();
}
