// The record of what has failed in a tree of runs. It is kept under the root, which is what can be replayed.
import type { Failed } from '../../domain/failures.js';
import { failureRow } from '../../platform/store/failure-rows.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type Flag, type RunRow, unpack } from '../../platform/store/tables.js';

export async function recordFailure(change: RunChange, failed: Omit<Failed, 'agent'>): Promise<void> {
  const row = { ...failureRow(change.root.run, { ...failed, at: change.now }), ...markOf(change.run) };
  await change.db.insertInto('failures').values(row).execute();
}

function markOf({ rehearsal }: RunRow): { is_rehearsal: Flag } {
  return { is_rehearsal: rehearsal === null ? 0 : 1 };
}

export interface FailedCall {
  tool: string;
  at: number;
  /** Its step in the run. If a sub-agent made it, the step that started that, and so on down to the call's own. */
  path: number[];
}

/** The calls that have an error for their result, in a run and its sub-agents, in the order of the run's steps. */
export async function failedCallsOf(db: Db, runId: string): Promise<FailedCall[]> {
  const steps = await db
    .selectFrom('steps')
    .select(['step', 'name', 'status', 'reused', 'ended_at', 'child_run_id'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'tool')
    .where((eb) => eb.or([eb('status', '=', 'failed'), eb('child_run_id', 'is not', null)]))
    // A script's calls are numbered after it, but happen within it.
    .orderBy((eb) => eb.fn.coalesce('caller_step', 'step'))
    .orderBy('step')
    .execute();
  const calls: FailedCall[][] = [];
  for (const { step, name, status, reused, ended_at, child_run_id } of steps) {
    // Such a step only holds the place of a call that a later step takes up.
    if (reused && status === 'cancelled') continue;
    const below = child_run_id === null ? [] : await failedCallsOf(db, child_run_id);
    calls.push(below.map((call) => ({ ...call, path: [step, ...call.path] })));
    if (status === 'failed') calls.push([{ tool: unpack(name), at: ended_at ?? 0, path: [step] }]);
  }
  return calls.flat();
}

/** Call it once a replay has the steps that it reuses. Its model reads their errors, so `failed_tool` must find it. */
export async function inheritFailures({ db, run, root }: RunChange): Promise<void> {
  const latest = new Map((await failedCallsOf(db, run.id)).map(({ tool, at }) => [tool, at]));
  for (const [tool, at] of latest) {
    const row = failureRow(root.run, { kind: 'call', code: 'tool_error', tool, message: '', at });
    await db
      .insertInto('failures')
      .values({ ...row, ...markOf(run), is_inherited: 1 })
      .execute();
  }
}
