import { type Mode, isLooser } from '../../domain/environment.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { newId } from '../../domain/scalars.js';
import { AFTER_EVERY_STEP } from '../../domain/step.js';
import type { Belonging } from '../../domain/token.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { UndoRequest, WorkspaceState } from '../../domain/workspace.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { definitionOf } from '../journal/definitions.js';
import { findRun, workspaceAt } from '../journal/runs.js';
import { transcriptAfter } from '../journal/transcript.js';
import { audit } from '../tenants/audit.js';
import type { Caller } from '../tenants/caller.js';
import { type LockedThread, type ThreadHead, lockThread, requireIdle, workspaceOfThread } from './find.js';
import { packState, stateAt } from './state.js';

interface Beginning {
  /** Whose it is. A thread that comes of another is the same subject's. */
  belongs?: Belonging;
  state?: JsonObject;
  mode?: Mode | null;
  /** The run or thread whose transcript it starts with. */
  after?: string | null;
  /** A conversation that was had elsewhere. */
  earlier?: TranscriptEntry[];
  workspace?: WorkspaceState;
  forkedFrom?: string | null;
  /** For a sub-agent. */
  parentThreadId?: string;
  isRehearsal?: boolean;
}

export async function createThread(
  db: Db,
  tenant: string,
  { belongs, ...beginning }: Beginning,
): Promise<ThreadHead> {
  const {
    state = {},
    mode = null,
    after,
    earlier = [],
    workspace,
    forkedFrom = null,
    parentThreadId,
  } = beginning;
  const packed = packState(state);
  const thread = {
    id: newId('thr'),
    tenant,
    subject: belongs?.subject ?? null,
    subject_agent: belongs?.subject_agent ?? null,
    mode,
    latest_run_id: null,
    forked_from: forkedFrom,
    created_at: Date.now(),
    starts_from: workspace ? pack(workspace) : null,
    state: packed,
    state_version: packed === '{}' ? 0 : 1,
    is_rehearsal: beginning.isRehearsal ? (1 as const) : (0 as const),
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
  store: Store,
  { tenant }: Caller,
  threadId: string,
  runId: string | undefined,
): Promise<string> {
  return store.transact(async (tx) => {
    const { db } = tx;
    const locked = await lockThread(tx, tenant, threadId);
    const { thread, latest } = locked;
    const run = runId === undefined ? latest?.run : await findRunOf(db, thread, runId);
    if (run && !hasEnded(run))
      throw new Refusal(
        'run_live',
        `${run.id} is still ${run.status}. Give the run_id of an earlier run, or replay this one from a step.`,
      );
    const beginning = await beginningAfter(db, locked);
    if (run && run.id !== latest?.run.id) {
      const { tree } = unpack(run.workspace);
      const state = await stateAt(db, run.id, AFTER_EVERY_STEP);
      Object.assign(beginning, {
        state,
        after: run.id,
        forkedFrom: run.id,
        workspace: { tree, volatile: [] },
      });
    }
    return (await createThread(db, tenant, beginning)).id;
  });
}

/** For a copy of the thread as it stands. A run of it that is still live is left out. */
export async function beginningAfter(db: Db, { thread, latest }: LockedThread): Promise<Beginning> {
  const own = { mode: thread.mode, isRehearsal: thread.is_rehearsal === 1 };
  if (latest && !hasEnded(latest.run)) return { ...(await beginningOf(db, latest.run)), ...own };
  return {
    ...own,
    belongs: thread,
    state: unpack(thread.state),
    after: latest?.run.id ?? (thread.hasInherited ? thread.id : null),
    workspace: { tree: (await workspaceOfThread(db, thread)).tree, volatile: [] },
    forkedFrom: latest?.run.id ?? thread.forked_from,
  };
}

/** For a copy of the run's thread as it stood before the run. */
export async function beginningOf(db: Db, run: RunRow): Promise<Beginning> {
  const { previous_run_id: after } = run;
  const { addedTo, tree } = unpack(run.base_workspace);
  return {
    belongs: run,
    state: await stateAt(db, run.id, 1),
    after,
    workspace: { tree: addedTo ?? tree, volatile: [] },
    forkedFrom: after?.startsWith('run_') ? after : null,
  };
}

export async function findRunOf(db: Db, thread: ThreadHead, runId: string): Promise<RunRow> {
  const run = await findRun(db, thread.tenant, runId);
  if (run.thread_id !== thread.id) throw Refusal.ofField('run_id', `${run.id} is of another thread`);
  if (run.in_line) throw Refusal.ofField('run_id', `${run.id} has not had a turn in the thread`);
  return run;
}

export function requireAllowed(mode: Mode, loosest: Mode, agent: string): void {
  if (isLooser(mode, loosest))
    throw Refusal.ofField('mode', `the agent "${agent}" allows nothing looser than "${loosest}"`);
}

/** The thread's next run starts from those files. Nothing recorded is changed, so an undo can itself be undone. */
export function undoFiles(
  store: Store,
  { tenant }: Caller,
  threadId: string,
  request: UndoRequest,
): Promise<void> {
  return store.transact(async (tx) => {
    const locked = await lockThread(tx, tenant, threadId);
    requireIdle(locked);
    const { thread, latest } = locked;
    if (!latest) throw Refusal.ofField('step', 'the thread has had no run yet');
    const run = await findRunOf(tx.db, thread, request.run_id ?? latest.run.id);
    const { tree } = await workspaceAt(tx.db, run, request.step);
    await tx.db
      .updateTable('threads')
      .set({ starts_from: pack({ tree, volatile: unpack(latest.run.workspace).volatile }) })
      .where('id', '=', threadId)
      .execute();
  });
}

/** Applies to the live run from its next call, and to the runs that follow and ask for no mode of their own. */
export function changeMode(store: Store, by: Caller, threadId: string, mode: Mode): Promise<void> {
  const { tenant } = by;
  return store.transact(async (tx) => {
    const { latest } = await lockThread(tx, tenant, threadId);
    const agent = latest && (await definitionOf(tx.db, latest.run));
    if (agent) requireAllowed(mode, agent.environment.mode, agent.name);
    await tx.db.updateTable('threads').set({ mode }).where('id', '=', threadId).execute();
    await audit(tx.db, {
      tenant,
      ...latest?.owner,
      type: 'mode.changed',
      by,
      data: { thread_id: threadId, mode },
    });
    if (!latest || hasEnded(latest.run) || latest.run.mode === mode) return;
    latest.update({ mode });
    latest.emit('mode.changed', { mode });
  });
}
