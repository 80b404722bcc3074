// A2A's operations, each with the role of its HTTP route. A task is a run, and a context is a thread.
import { AgentCard, type SendMessageRequest } from '@a2a-js/sdk';
import {
  PushNotificationNotSupportedError,
  TaskNotCancelableError,
  UnsupportedOperationError,
} from '@a2a-js/sdk/errors';
import type { A2ARequestHandler } from '@a2a-js/sdk/server';
import { getAgent } from '../../agents/manage.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import type { Role } from '../../domain/tenancy.js';
import { cancelRun } from '../../runs/steer.js';
import { requireRole } from '../../tenants/caller.js';
import { usableAgents } from '../agents.js';
import type { Exchange } from '../exchange.js';
import { awaitRun, standingOf } from '../standing.js';
import { agentCard, serviceCard } from './card.js';
import { asA2aError } from './errors.js';
import { continueTask } from './follow-up.js';
import { listTasks } from './list.js';
import { startTask } from './start.js';
import { streamTask } from './stream.js';
import { findTask, taskOf } from './task.js';

const WAIT_FOR_CANCEL_MS = 5000;

const noPushes = () =>
  Promise.reject(
    new PushNotificationNotSupportedError(
      'Push notifications are not offered. Use SubscribeToTask, or a webhook.',
    ),
  );

export function handlerFor(exchange: Exchange, agent: string | undefined): A2ARequestHandler {
  const { services, caller } = exchange;
  // The SDK would send the message of any error, the service's own faults included.
  const as =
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
    if (configuration?.taskPushNotificationConfig) await noPushes();
    return message.taskId
      ? continueTask(exchange, message)
      : startTask(exchange, message, { agent, metadata });
  }

  async function card(): Promise<AgentCard> {
    return AgentCard.fromJSON(
      agent === undefined
        ? serviceCard(exchange, await usableAgents(exchange))
        : agentCard(exchange, await getAgent(services, caller.tenant, agent)),
    );
  }

  return {
    getAgentCard: card,
    getAuthenticatedExtendedAgentCard: as(undefined, card),
    sendMessage: as(undefined, async (params) => {
      const runId = await receive(params);
      const { returnImmediately, historyLength } = params.configuration ?? {};
      return taskOf(
        exchange,
        await (returnImmediately ? standingOf : awaitRun)(exchange, runId),
        historyLength,
      );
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
    getTask: as('read', async ({ id, historyLength }) => {
      await findTask(exchange, id);
      return taskOf(exchange, await standingOf(exchange, id), historyLength);
    }),
    listTasks: as('read', (params) => listTasks(exchange, params, agent)),
    cancelTask: as('submit', async ({ id }) => {
      await findTask(exchange, id);
      await cancelRun(services, caller, id).catch((error: unknown) => {
        throw error instanceof Refusal && error.code === 'run_ended'
          ? new TaskNotCancelableError(error.message)
          : error;
      });
      return taskOf(
        exchange,
        await awaitRun(exchange, id, { blockedMs: WAIT_FOR_CANCEL_MS, totalMs: WAIT_FOR_CANCEL_MS }),
      );
    }),
    createTaskPushNotificationConfig: noPushes,
    getTaskPushNotificationConfig: noPushes,
    listTaskPushNotificationConfigs: noPushes,
    deleteTaskPushNotificationConfig: noPushes,
  };
}
