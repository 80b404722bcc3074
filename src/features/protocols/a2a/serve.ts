// A2A's operations over JSON-RPC, each with the role of its HTTP route. A task is a run, and a context is a thread.
import { AgentCard, type SendMessageRequest, formatSSEEvent } from '@a2a-js/sdk';
import {
  A2AError,
  A2A_ERROR_CODE,
  JsonRpcTransportError,
  PushNotificationNotSupportedError,
  RequestMalformedError,
  TaskNotCancelableError,
  UnsupportedOperationError,
  VersionNotSupportedError,
  toJsonRpcError,
} from '@a2a-js/sdk/errors';
import { type A2ARequestHandler, JsonRpcTransportHandler, ServerCallContext } from '@a2a-js/sdk/server';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { isJsonObject } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { hasEnded } from '../../../domain/run.js';
import type { Role } from '../../../domain/tenancy.js';
import { parseOrRefuse } from '../../../http/shared/dto.js';
import { problemOf } from '../../../http/shared/problems.js';
import { streamFrames } from '../../../http/shared/streams.js';
import { requireRole } from '../../../kernel/index.js';
import { type Exchange, usableAgents } from '../exchange.js';
import { awaitRun, standingOf } from '../standing.js';
import { A2A_VERSION, agentCard, serviceCard } from './card.js';
import { continueTask, startTask } from './messages.js';
import { findTask, listTasks, streamTask, taskOf } from './task.js';

const Id = z.string().min(1).max(200);
const historyLength = z.int().min(0).nullish();

const PartParams = z
  .looseObject({
    text: z.string().optional(),
    raw: z
      .string()
      .regex(/^[\w+/=\s-]*$/, 'expected base64')
      .optional(),
    url: z.string().optional(),
  })
  .refine(
    (part) => ['text', 'raw', 'url', 'data'].filter((kind) => (part[kind] ?? null) !== null).length === 1,
    'expected exactly one of "text", "raw", "url" and "data"',
  );

const SendParams = z.object({
  message: z.object({
    messageId: Id,
    role: z.literal(['ROLE_USER', 1], 'expected "ROLE_USER"'),
    parts: z.array(PartParams).min(1).max(1000),
  }),
  configuration: z.object({ historyLength, returnImmediately: z.boolean().nullish() }).nullish(),
});

const TaskParams = z.object({ id: Id, historyLength });

const ListParams = z.object({
  pageSize: z.int().min(1).max(100).nullish(),
  statusTimestampAfter: z.iso.datetime({ offset: true }).nullish(),
  historyLength,
});

/** The SDK reads what it can of any parameters and drops the rest, so they are checked first. */
const PARAMS = new Map<string, z.ZodType>([
  ['SendMessage', SendParams],
  ['SendStreamingMessage', SendParams],
  ['GetTask', TaskParams],
  ['CancelTask', TaskParams],
  ['SubscribeToTask', TaskParams],
  ['ListTasks', ListParams],
]);

/** Answers one JSON-RPC request. `agent` is the one in the path, if there is one. */
export async function serveA2a(exchange: Exchange, agent: string | undefined): Promise<void> {
  const { reply, signal } = exchange;
  const { body } = reply.request;
  const id = (isJsonObject(body) ? body.id : null) ?? null;
  const failure = (error: unknown) => ({
    jsonrpc: '2.0',
    id,
    error: toJsonRpcError(asA2aError(error, reply)),
  });
  if (!isJsonObject(body) || body.jsonrpc !== '2.0' || typeof body.method !== 'string') {
    const message = 'Expected one JSON-RPC request: an object with "jsonrpc": "2.0" and a "method".';
    return reply.send({ jsonrpc: '2.0', id, error: { code: A2A_ERROR_CODE.INVALID_REQUEST, message } });
  }

  try {
    requireVersion(exchange);
    parseOrRefuse(PARAMS.get(body.method) ?? z.unknown(), body.params ?? {});
    const transport = new JsonRpcTransportHandler(handlerFor(exchange, agent));
    const answer = await transport.handle(body, new ServerCallContext({ requestedVersion: A2A_VERSION }));
    if (!(Symbol.asyncIterator in answer)) return await reply.send(answer);
    // A request that is refused outright gets a plain answer, and no stream.
    const first = await answer.next();
    const frames = async function* () {
      try {
        if (!first.done) yield formatSSEEvent(first.value);
        for await (const event of answer) yield formatSSEEvent(event);
      } catch (error) {
        yield formatSSEEvent(failure(error));
      }
    };
    await streamFrames(reply, frames(), signal);
  } catch (error) {
    await reply.send(failure(error));
  }
}

/** The specification reads a request that names no version as one of 0.3. */
function requireVersion({ reply: { request } }: Exchange): void {
  const inQuery = isJsonObject(request.query) ? request.query['A2A-Version'] : undefined;
  const version = request.headers['a2a-version'] ?? inQuery;
  if (typeof version !== 'string' || !`${version}.`.startsWith(`${A2A_VERSION}.`))
    throw new VersionNotSupportedError(
      `This server speaks only A2A ${A2A_VERSION}. Send the header "A2A-Version: ${A2A_VERSION}".`,
    );
}

const SERVER_ERROR = -32000;
const INTERNAL_ERROR = -32603;

/** An error with no A2A equivalent keeps its HTTP status, where clients and proxies look for it. */
function asA2aError(error: unknown, reply: FastifyReply): Error {
  if (error instanceof A2AError) return error;
  const { status, code, detail } = problemOf(error, reply);
  const message = `${code}: ${detail}`;
  if (code === 'idempotency_conflict')
    return new RequestMalformedError(
      `${code}: This messageId was used for a different message. Use a new one.`,
    );
  if (status === 409) return new UnsupportedOperationError(message);
  if ([400, 404, 413, 422].includes(status)) return new RequestMalformedError(message);
  reply.status(status);
  if (error instanceof Refusal && error.retryAfterS) reply.header('retry-after', error.retryAfterS);
  return new JsonRpcTransportError({
    jsonrpc: '2.0',
    id: null,
    error: { code: status === 500 ? INTERNAL_ERROR : SERVER_ERROR, message },
  });
}

const WAIT_FOR_CANCEL_MS = 5000;

const NO_PUSHES = 'Push notifications are not offered. Use SubscribeToTask, or a webhook.';
const refusePushes = () => Promise.reject(new PushNotificationNotSupportedError(NO_PUSHES));

function handlerFor(exchange: Exchange, agent: string | undefined): A2ARequestHandler {
  const { steering, caller } = exchange;
  // The SDK would send the message of any error, the service's own faults included.
  const guarded =
    <Params, Result>(role: Role | undefined, work: (params: Params) => Promise<Result>) =>
    async (params: Params): Promise<Result> => {
      try {
        if (role) requireRole(caller, role);
        return await work(params);
      } catch (error) {
        throw asA2aError(error, exchange.reply);
      }
    };

  async function receive({ message, metadata, configuration }: SendMessageRequest): Promise<string> {
    requireRole(caller, 'submit');
    if (!message) throw Refusal.ofField('message', 'required');
    if (configuration?.taskPushNotificationConfig) await refusePushes();
    return message.taskId
      ? continueTask(exchange, message)
      : startTask(exchange, message, { agent, metadata });
  }

  async function card(): Promise<AgentCard> {
    return AgentCard.fromJSON(
      agent === undefined
        ? serviceCard(exchange, await usableAgents(exchange))
        : agentCard(exchange, await exchange.agents.get(caller.tenant, agent)),
    );
  }

  return {
    getAgentCard: card,
    getAuthenticatedExtendedAgentCard: guarded(undefined, card),
    sendMessage: guarded(undefined, async (params) => {
      const runId = await receive(params);
      const { returnImmediately, historyLength } = params.configuration ?? {};
      const standing = await (returnImmediately ? standingOf : awaitRun)(exchange, runId);
      return taskOf(exchange, standing, historyLength);
    }),
    async *sendMessageStream(params) {
      const { historyLength } = params.configuration ?? {};
      yield* streamTask(exchange, await receive(params), { endsWhenBlocked: true, historyLength });
    },
    async *resubscribe({ id }) {
      requireRole(caller, 'read');
      const run = await findTask(exchange, id);
      if (hasEnded(run))
        throw new UnsupportedOperationError(`${id} has ended as "${run.status}". GetTask has its result.`);
      yield* streamTask(exchange, id, { endsWhenBlocked: false });
    },
    getTask: guarded('read', async ({ id, historyLength }) => {
      await findTask(exchange, id);
      return taskOf(exchange, await standingOf(exchange, id), historyLength);
    }),
    listTasks: guarded('read', (params) => listTasks(exchange, params, agent)),
    cancelTask: guarded('submit', async ({ id }) => {
      await findTask(exchange, id);
      await steering.cancel(caller, id).catch((error: unknown) => {
        throw error instanceof Refusal && error.code === 'run_ended'
          ? new TaskNotCancelableError(error.message)
          : error;
      });
      const limits = { blockedMs: WAIT_FOR_CANCEL_MS, totalMs: WAIT_FOR_CANCEL_MS };
      return taskOf(exchange, await awaitRun(exchange, id, limits));
    }),
    createTaskPushNotificationConfig: refusePushes,
    getTaskPushNotificationConfig: refusePushes,
    listTaskPushNotificationConfigs: refusePushes,
    deleteTaskPushNotificationConfig: refusePushes,
  };
}
