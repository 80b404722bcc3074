// A run, as an A2A task.
import { extname } from 'node:path/posix';
import { Artifact, Message, type Task, TaskState, type TaskStatus } from '@a2a-js/sdk';
import { TaskNotFoundError } from '@a2a-js/sdk/errors';
import { lookup } from 'mime-types';
import { Refusal } from '../../domain/refusal.js';
import type { Run, RunStatus } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import { hashOf } from '../../runs/create.js';
import { messagesOf } from '../../runs/messages.js';
import { findRun } from '../../runs/read/runs.js';
import { unpack } from '../../store/stored.js';
import type { RunRow } from '../../store/tables.js';
import { hasRole } from '../../tenants/caller.js';
import type { Exchange } from '../exchange.js';
import { type Standing, describeWaits, failureOf } from '../standing.js';
import { baseUrlOf } from './card.js';

export const STATES: Record<RunStatus, TaskState> = {
  queued: TaskState.TASK_STATE_SUBMITTED,
  running: TaskState.TASK_STATE_WORKING,
  waiting: TaskState.TASK_STATE_INPUT_REQUIRED,
  completed: TaskState.TASK_STATE_COMPLETED,
  failed: TaskState.TASK_STATE_FAILED,
  cancelled: TaskState.TASK_STATE_CANCELED,
};

export function findTask({ services, caller }: Exchange, id: string): Promise<RunRow> {
  return findRun(services.store.db, caller.tenant, id).catch((error: unknown) => {
    throw error instanceof Refusal ? new TaskNotFoundError(`There is no task "${id}".`) : error;
  });
}

export async function taskOf(exchange: Exchange, standing: Standing, historyLength?: number): Promise<Task> {
  const { run } = standing;
  return {
    id: run.id,
    contextId: run.thread_id,
    status: await statusOf(exchange, standing),
    artifacts: artifactsOf(exchange, run),
    history: historyLength === 0 ? [] : (await historyOf(exchange, run)).slice(-(historyLength ?? 0)),
    metadata: { perdure: { agent: run.agent, usage: run.usage, metadata: run.metadata } },
  };
}

export async function statusOf(exchange: Exchange, standing: Standing): Promise<TaskStatus> {
  const { run, isBlocked } = standing;
  const parts = statusPartsOf(standing);
  // The same for as long as the run waits for the same things.
  const messageId = `${run.id}-${hashOf(parts).slice(0, 16)}`;
  return {
    // A decision that no worker has taken yet asks nothing more of the client.
    state: STATES[run.status === 'waiting' && !isBlocked ? 'running' : run.status],
    message: parts.length > 0 ? messageOf(run, { messageId, role: 'ROLE_AGENT', parts }) : undefined,
    timestamp: timestamp((await findTask(exchange, run.id)).updated_at),
  };
}

function statusPartsOf(standing: Standing): object[] {
  const { run, approvals, isBlocked } = standing;
  if (isBlocked)
    return [
      { text: describeWaits(standing).join('\n') },
      { data: { waiting_for: run.waiting_for, approvals } },
    ];
  if (run.status !== 'failed') return [];
  const { code, message } = failureOf(run);
  return [{ text: `${code}: ${message}` }];
}

export function answerOf(output: unknown): Artifact {
  const part =
    typeof output === 'string' ? { text: output } : output === null ? { text: 'null' } : { data: output };
  return Artifact.fromJSON({ artifactId: 'answer', name: 'answer', parts: [part] });
}

export function artifactsOf(exchange: Exchange, { id, status, output, artifacts }: Run): Artifact[] {
  const files = artifacts.map(({ path }) => {
    const escaped = path.toWellFormed().split('/').map(encodeURIComponent).join('/');
    const url = `${baseUrlOf(exchange)}/v1/runs/${id}/files/${escaped}`;
    const part = { url, filename: path, mediaType: lookup(extname(path)) || 'application/octet-stream' };
    return Artifact.fromJSON({ artifactId: `file:${path}`, name: path, parts: [part] });
  });
  return status === 'completed' ? [answerOf(output), ...files] : files;
}

/** What people have said to it, in the order in which its model reads that. Only for a key that may read. */
async function historyOf({ services, caller }: Exchange, run: Run): Promise<Message[]> {
  if (!hasRole(caller, 'read')) return [];
  const { db } = services.store;
  const inputs = (await messagesOf(db, run.id))
    .filter(({ kind }) => kind === 'input')
    .map(({ position, step, text }, index) => ({
      messageId: `${run.id}-${position}`,
      // The task comes first, and a message that no step has read yet comes last.
      step: index === 0 ? 0 : (step ?? Number.MAX_SAFE_INTEGER),
      text: unpack(text),
    }));
  const questions = await db
    .selectFrom('approvals')
    .select(['id', 'step', 'decision'])
    .where((eb) => eb.and({ run_id: run.id, kind: 'question' }))
    .execute();
  const answers = questions.flatMap(({ id, step, decision }) => {
    const given = unpack(decision)?.decision;
    return given?.decision === 'answer' ? [{ messageId: id, step, text: given.answer }] : [];
  });
  return [...inputs, ...answers]
    .sort((a, b) => a.step - b.step)
    .map(({ messageId, text }) => messageOf(run, { messageId, role: 'ROLE_USER', parts: [{ text }] }));
}

function messageOf({ id, thread_id }: Run, fields: object): Message {
  return Message.fromJSON({ taskId: id, contextId: thread_id, ...fields });
}
