// Runs as A2A tasks: one task, a list of them, or a stream of changes to one.
import { extname } from 'node:path/posix';
import {
  Artifact,
  type ListTasksRequest,
  type ListTasksResponse,
  Message,
  type StreamResponse,
  type Task,
  TaskState,
  type TaskStatus,
} from '@a2a-js/sdk';
import { TaskNotFoundError } from '@a2a-js/sdk/errors';
import { lookup } from 'mime-types';
import { pageOf } from '../../../domain/page.js';
import { Refusal } from '../../../domain/refusal.js';
import { type Run, hasEnded } from '../../../domain/run.js';
import { RunStatus } from '../../../domain/status.js';
import { timestamp } from '../../../domain/scalars.js';
import { findRun, hasRole, hashOf, messagesOf } from '../../../kernel/index.js';
import { type RunRow, unpack } from '../../../platform/store/tables.js';
import type { Exchange } from '../exchange.js';
import { Draft, type Standing, describeWaits, failureOf, standingOf, watchRun } from '../standing.js';
import { baseUrlOf } from './card.js';

const STATES: Record<RunStatus, TaskState> = {
  queued: TaskState.TASK_STATE_SUBMITTED,
  running: TaskState.TASK_STATE_WORKING,
  waiting: TaskState.TASK_STATE_INPUT_REQUIRED,
  completed: TaskState.TASK_STATE_COMPLETED,
  failed: TaskState.TASK_STATE_FAILED,
  cancelled: TaskState.TASK_STATE_CANCELED,
};

export function findTask({ store, caller }: Exchange, id: string): Promise<RunRow> {
  return findRun(store.db, caller.tenant, id).catch((error: unknown) => {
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

async function statusOf(exchange: Exchange, standing: Standing): Promise<TaskStatus> {
  const { run, isBlocked } = standing;
  const parts = statusPartsOf(standing);
  // The id stays the same for as long as the run waits for the same things.
  const messageId = `${run.id}-${hashOf(parts).slice(0, 16)}`;
  return {
    // A sleep, or a decision that no worker has taken yet, asks nothing more of the client.
    state: STATES[run.status === 'waiting' && !isBlocked ? 'running' : run.status],
    message: parts.length > 0 ? messageOf(run, { messageId, role: 'ROLE_AGENT', parts }) : undefined,
    timestamp: timestamp((await findTask(exchange, run.id)).updated_at),
  };
}

function statusPartsOf(standing: Standing): object[] {
  const { run, approvals, isBlocked, longWaits } = standing;
  if (isBlocked || longWaits.length > 0)
    return [
      { text: describeWaits(standing).join('\n') },
      { data: { waiting_for: run.waiting_for, waits: run.waits, approvals } },
    ];
  if (run.status !== 'failed') return [];
  const { code, message } = failureOf(run);
  return [{ text: `${code}: ${message}` }];
}

function answerOf(output: unknown): Artifact {
  const part =
    typeof output === 'string' ? { text: output } : output === null ? { text: 'null' } : { data: output };
  return Artifact.fromJSON({ artifactId: 'answer', name: 'answer', parts: [part] });
}

function artifactsOf(exchange: Exchange, { id, status, output, artifacts }: Run): Artifact[] {
  const files = artifacts.map(({ path }) => {
    const escaped = path.toWellFormed().split('/').map(encodeURIComponent).join('/');
    const url = `${baseUrlOf(exchange)}/v1/runs/${id}/files/${escaped}`;
    const part = { url, filename: path, mediaType: lookup(extname(path)) || 'application/octet-stream' };
    return Artifact.fromJSON({ artifactId: `file:${path}`, name: path, parts: [part] });
  });
  return status === 'completed' ? [answerOf(output), ...files] : files;
}

/** The messages sent to the run, in the order in which its model reads them. Needs the `read` role. */
async function historyOf({ store, caller }: Exchange, run: Run): Promise<Message[]> {
  if (!hasRole(caller, 'read')) return [];
  const { db } = store;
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

const DEFAULT_PAGE_SIZE = 50;

/** Lists the tenant's top-level runs, most recently changed first. */
export async function listTasks(
  exchange: Exchange,
  asked: ListTasksRequest,
  agent: string | undefined,
): Promise<ListTasksResponse> {
  const { contextId, status, statusTimestampAfter, pageToken, pageSize = DEFAULT_PAGE_SIZE } = asked;
  if (status === TaskState.UNRECOGNIZED)
    throw Refusal.ofField('status', 'expected a state such as "TASK_STATE_WORKING"');
  const wanted = RunStatus.options.find((each) => STATES[each] === status);
  // No run is ever in A2A's other states, and no name has a NUL, which PostgreSQL would refuse.
  if ((status !== TaskState.TASK_STATE_UNSPECIFIED && !wanted) || `${contextId}${agent}`.includes('\0'))
    return { tasks: [], nextPageToken: '', pageSize, totalSize: 0 };

  let query = exchange.store.db
    .selectFrom('runs')
    .where('tenant', '=', exchange.caller.tenant)
    .where('parent_run_id', 'is', null);
  if (agent !== undefined) query = query.where('agent', '=', agent);
  if (contextId) query = query.where('thread_id', '=', contextId);
  if (wanted) query = query.where('status', '=', wanted);
  if (statusTimestampAfter) query = query.where('updated_at', '>=', Date.parse(statusTimestampAfter));
  const { total } = await query
    .select((eb) => eb.fn.countAll<number>().as('total'))
    .executeTakeFirstOrThrow();

  if (pageToken) {
    const [, at, id] = /^(\d{1,15})\.(\w+)$/.exec(pageToken) ?? [];
    if (!id) throw Refusal.ofField('pageToken', 'expected the nextPageToken of an earlier page');
    query = query.where((eb) => eb(eb.refTuple('updated_at', 'id'), '<', eb.tuple(Number(at), id)));
  }
  const rows = await query
    .select(['id', 'updated_at'])
    .orderBy('updated_at', 'desc')
    .orderBy('id', 'desc')
    .limit(pageSize + 1)
    .execute();
  const page = pageOf(rows, pageSize, (last) => `${last.updated_at}.${last.id}`);
  const tasks = [];
  for (const { id } of page.data) {
    const task = await taskOf(exchange, await standingOf(exchange, id), asked.historyLength ?? 0);
    tasks.push(asked.includeArtifacts ? task : { ...task, artifacts: [] });
  }
  return { tasks, nextPageToken: page.next_cursor ?? '', pageSize, totalSize: total };
}

const signatureOf = (status: TaskStatus | undefined) => `${status?.state} ${status?.message?.messageId}`;

/** Streams the task and then each change to it. The answer comes in pieces, and again whole at the end. */
export async function* streamTask(
  exchange: Exchange,
  runId: string,
  { endsWhenBlocked, historyLength }: { endsWhenBlocked: boolean; historyLength?: number },
): AsyncGenerator<StreamResponse, void> {
  const isOver = ({ run, isBlocked }: Standing) => hasEnded(run) || (endsWhenBlocked && isBlocked);
  const start = await standingOf(exchange, runId);
  const task = await taskOf(exchange, start, historyLength);
  yield { payload: { $case: 'task', value: task } };
  if (isOver(start)) return;

  const about = { taskId: task.id, contextId: task.contextId, metadata: undefined };
  const update = (artifact: Artifact, { append = false, lastChunk = false }): StreamResponse => ({
    payload: { $case: 'artifactUpdate', value: { ...about, artifact, append, lastChunk } },
  });
  const draft = await Draft.of(exchange, runId);
  let shown = '';
  let sentStatus = signatureOf(task.status);
  let previous = start;
  for await (const { events, standing } of watchRun(exchange, runId)) {
    for (const event of events) draft.take(event);
    if (hasEnded(standing.run)) {
      for (const artifact of artifactsOf(exchange, standing.run)) yield update(artifact, { lastChunk: true });
    } else if (draft.text !== '' && draft.text !== shown) {
      const append = shown !== '' && draft.text.startsWith(shown);
      yield update(answerOf(draft.text.slice(append ? shown.length : 0)), { append });
      shown = draft.text;
    }
    if (standing === previous) continue;
    const status = await statusOf(exchange, standing);
    if (signatureOf(status) !== sentStatus)
      yield { payload: { $case: 'statusUpdate', value: { ...about, status } } };
    if (isOver(standing)) return;
    sentStatus = signatureOf(status);
    previous = standing;
  }
  throw new Refusal('not_ready', `This process is stopping. ${runId} goes on: subscribe to it again.`);
}
