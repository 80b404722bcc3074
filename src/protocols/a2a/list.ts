import { type ListTasksRequest, type ListTasksResponse, TaskState } from '@a2a-js/sdk';
import { pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { RunStatus } from '../../domain/run.js';
import type { Exchange } from '../exchange.js';
import { standingOf } from '../standing.js';
import { STATES, taskOf } from './task.js';

const DEFAULT_PAGE_SIZE = 50;

/** The tenant's runs without their sub-agents, the last to have changed first. */
export async function listTasks(
  exchange: Exchange,
  asked: ListTasksRequest,
  agent: string | undefined,
): Promise<ListTasksResponse> {
  const { contextId, status, statusTimestampAfter, pageToken, pageSize = DEFAULT_PAGE_SIZE } = asked;
  if (status === TaskState.UNRECOGNIZED)
    throw Refusal.ofField('status', 'expected a state such as "TASK_STATE_WORKING"');
  const wanted = RunStatus.options.find((each) => STATES[each] === status);
  // No run is in the other states, and no name holds what PostgreSQL would refuse.
  if ((status !== TaskState.TASK_STATE_UNSPECIFIED && !wanted) || `${contextId}${agent}`.includes('\0'))
    return { tasks: [], nextPageToken: '', pageSize, totalSize: 0 };

  let query = exchange.services.store.db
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
