import { type Mode, isLooser } from '../domain/environment.js';
import { Refusal } from '../domain/refusal.js';
import { hasEnded } from '../domain/run.js';
import { idOf, timestamp } from '../domain/scalars.js';
import type { Thread, UndoRequest, WorkspaceState } from '../domain/workspace.js';
import type { RunChange } from '../store/run-change.js';
import type { Transaction } from '../store/store.js';
import { pack, unpack } from '../store/stored.js';
import type { Db, RunRow, ThreadRow } from '../store/tables.js';
import { definitionOf } from './definitions.js';
import { MODE_NOTICES, addMessage } from './messages.js';
import { workspaceAt } from './read/files.js';
import { findRun } from './read/runs.js';
import type { Caller } from '../tenants/caller.js';
import type { Services } from './services.js';
import { audit } from '../tenants/audit.js';

const ThreadId = idOf('thr');

export async function findThread(db: Db, tenant: string, id: string): Promise<ThreadRow> {
  const query = db.selectFrom('threads').selectAll().where('id', '=', id).where('tenant', '=', tenant);
  const thread = ThreadId.safeParse(id).success ? await query.executeTakeFirst() : undefined;
  if (!thread)
    throw new Refusal('not_found', `There is no thread "${id}". Leave thread_id out to start one.`);
  return thread;
}

/** Whatever adds a run to a thread or changes it starts here, before it locks any run. */
export async function lockThread(
  tx: Transaction,
  tenant: string,
  id: string,
): Promise<{ thread: ThreadRow; latest: RunChange }> {
  await tx.lockName(`thread ${JSON.stringify(id)}`);
  const thread = await findThread(tx.db, tenant, id);
  return { thread, latest: await tx.lockRun(thread.latest_run_id) };
}

/** Where the thread's next run starts. */
export function workspaceOfThread(thread: ThreadRow, latest: RunRow): WorkspaceState {
  return unpack(thread.undone_to ?? latest.workspace);
}

export function requireIdle(latest: RunRow): void {
  if (hasEnded(latest)) return;
  throw new Refusal(
    'thread_busy',
    `${latest.id} of this thread is still ${latest.status}. Wait for it, or cancel it.`,
  );
}

export function requireAllowed(mode: Mode, loosest: Mode, agent: string): void {
  if (isLooser(mode, loosest))
    throw Refusal.ofField('mode', `the agent "${agent}" allows nothing looser than "${loosest}"`);
}

export async function getThread(db: Db, tenant: string, id: string): Promise<Thread> {
  const { latest_run_id, mode, created_at } = await findThread(db, tenant, id);
  return {
    id,
    latest_run_id,
    mode: mode ?? (await findRun(db, tenant, latest_run_id)).mode,
    created_at: timestamp(created_at),
  };
}

/** The thread's next run starts from those files. Nothing recorded is changed, so an undo can itself be undone. */
export function undoFiles(
  { store }: Services,
  { tenant }: Caller,
  threadId: string,
  request: UndoRequest,
): Promise<void> {
  return store.transact(async (tx) => {
    const { latest } = await lockThread(tx, tenant, threadId);
    requireIdle(latest.run);
    const run = await findRun(tx.db, tenant, request.run_id ?? latest.run.id);
    if (run.thread_id !== threadId) throw Refusal.ofField('run_id', `${run.id} is of another thread`);
    const { tree } = await workspaceAt(tx.db, run, request.step);
    await tx.db
      .updateTable('threads')
      .set({ undone_to: pack({ tree, volatile: unpack(latest.run.workspace).volatile }) })
      .where('id', '=', threadId)
      .execute();
  });
}

/** Applies to the live run from its next call, and to the runs that follow. */
export function changeMode(
  { store }: Services,
  { tenant, key }: Caller,
  threadId: string,
  mode: Mode,
): Promise<void> {
  return store.transact(async (tx) => {
    const { latest } = await lockThread(tx, tenant, threadId);
    const { environment, name } = await definitionOf(tx.db, latest.run);
    requireAllowed(mode, environment.mode, name);
    await tx.db.updateTable('threads').set({ mode }).where('id', '=', threadId).execute();
    await audit(tx.db, { ...latest.owner, type: 'mode.changed', key, data: { thread_id: threadId, mode } });
    if (hasEnded(latest.run) || latest.run.mode === mode) return;
    latest.update({ mode });
    latest.emit('mode.changed', { mode });
    await addMessage(latest, 'notice', MODE_NOTICES[mode]);
  });
}
