import type { Mode } from '../domain/environment.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import { hasEnded } from '../domain/run.js';
import { newId } from '../domain/scalars.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import type { WorkspaceState } from '../domain/workspace.js';
import { findRun } from '../runs/read/runs.js';
import type { Services } from '../runs/services.js';
import { transcriptAfter } from '../runs/transcript.js';
import { pack, unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';
import type { Caller } from '../tenants/caller.js';
import { type ThreadHead, lockThread, workspaceOfThread } from './find.js';
import { packState, stateAt } from './state.js';
import { AFTER_EVERY_STEP } from '../domain/step.js';

interface Beginning {
  state?: JsonObject;
  mode?: Mode | null;
  /** As a run's `previous_run_id`: what its transcript goes on from. */
  after?: string | null;
  /** A conversation that was had elsewhere. */
  earlier?: TranscriptEntry[];
  workspace?: WorkspaceState;
  forkedFrom?: string | null;
  /** For a sub-agent. */
  parentThreadId?: string;
}

export async function createThread(
  db: Db,
  tenant: string,
  { state = {}, mode = null, after, earlier = [], workspace, forkedFrom = null, parentThreadId }: Beginning,
): Promise<ThreadHead> {
  const packed = packState(state);
  const thread = {
    ...{
      id: newId('thr'),
      tenant,
      mode,
      latest_run_id: null,
      forked_from: forkedFrom,
      created_at: Date.now(),
    },
    starts_from: workspace ? pack(workspace) : null,
    state: packed,
    state_version: packed === '{}' ? 0 : 1,
  };
  const inherited = after
    ? pack(await transcriptAfter(db, after))
    : earlier.length > 0
      ? pack(earlier)
      : null;
  await db
    .insertInto('threads')
    .values({ ...thread, inherited, parent_thread_id: parentThreadId })
    .execute();
  return { ...thread, hasInherited: inherited !== null };
}

/** A new thread with the transcript, files and state that this one had after a run. Returns its id. */
export function forkThread(
  { store }: Services,
  { tenant }: Caller,
  threadId: string,
  runId: string | undefined,
): Promise<string> {
  return store.transact(async (tx) => {
    const { db } = tx;
    const { thread, latest } = await lockThread(tx, tenant, threadId);
    const run = runId === undefined ? latest?.run : await findRunOf(db, thread, runId);
    if (run && !hasEnded(run))
      throw new Refusal(
        'run_live',
        `${run.id} is still ${run.status}. Give the run_id of an earlier run, or replay this one from a step.`,
      );
    const isEarlier = run && run.id !== latest?.run.id;
    const { tree } = isEarlier ? unpack(run.workspace) : await workspaceOfThread(db, thread);
    const fork = await createThread(db, tenant, {
      state: isEarlier ? await stateAt(db, run.id, AFTER_EVERY_STEP) : unpack(thread.state),
      mode: thread.mode,
      after: run?.id ?? (thread.hasInherited ? thread.id : null),
      workspace: { tree, volatile: [] },
      forkedFrom: run?.id ?? thread.forked_from,
    });
    return fork.id;
  });
}

export async function findRunOf(db: Db, thread: ThreadHead, runId: string): Promise<RunRow> {
  const run = await findRun(db, thread.tenant, runId);
  if (run.thread_id !== thread.id) throw Refusal.ofField('run_id', `${run.id} is of another thread`);
  if (run.in_line) throw Refusal.ofField('run_id', `${run.id} has not had a turn in the thread`);
  return run;
}
