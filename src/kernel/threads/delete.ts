import type { SelectQueryBuilder } from 'kysely';
import { Refusal } from '../../domain/refusal.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type Tables, pack, unpack } from '../../platform/store/tables.js';
import type { Workspaces } from '../../platform/workspace/workspaces.js';
import { handBackDoubt } from '../journal/copies.js';
import { findRun } from '../journal/runs.js';
import { runsBelow } from '../journal/tree.js';
import { audit } from '../tenants/audit.js';
import type { Caller } from '../tenants/caller.js';
import { lockThread, requireIdle } from './find.js';

// Usage and the audit trail stay. Blobs go when housekeeping finds them unused.

export async function deleteThread(
  store: Store,
  workspaces: Workspaces,
  by: Caller,
  id: string,
): Promise<void> {
  await store.transact(async (tx) => {
    requireIdle(await lockThread(tx, by.tenant, id), { forGood: true });
    await eraseThread(tx.db, { id, tenant: by.tenant }, by);
  });
  workspaces.forget(id);
}

/** Deletes a thread that the caller has locked and found idle. */
export async function eraseThread(
  db: Db,
  { id, tenant }: { id: string; tenant: string },
  by: Caller | undefined,
): Promise<void> {
  const replays = db
    .selectFrom('runs')
    .selectAll()
    .where('thread_id', '=', id)
    .where('replay_of', 'is not', null);
  for (const replay of await replays.execute()) await handBackDoubt(db, replay);
  await eraseRehearsalsOf(db, db.selectFrom('runs').select('id').where('thread_id', '=', id));
  await db.deleteFrom('threads').where('id', '=', id).execute();
  await audit(db, { tenant, type: 'thread.deleted', by, data: { thread_id: id } });
}

/**
 * Nobody has asked for a backtest's rehearsals one by one, and they hold copies of their originals, so they go with
 * those. One that is still live is left for its backtest to delete.
 */
async function eraseRehearsalsOf(
  db: Db,
  originals: SelectQueryBuilder<Tables, 'runs', { id: string }>,
): Promise<void> {
  const threads = db
    .selectFrom('runs')
    .select('thread_id')
    .where('original_id', 'in', originals)
    .where('purse_id', 'is not', null)
    .where('ended_at', 'is not', null);
  await db.deleteFrom('threads').where('id', 'in', threads).execute();
}

/** The thread goes on from the run before it, or goes too if nothing else is in it. */
export async function deleteRun(
  store: Store,
  workspaces: Workspaces,
  by: Caller,
  runId: string,
): Promise<void> {
  const { tenant } = by;
  const { thread_id: threadId, root_run_id: root } = await findRun(store.db, tenant, runId);
  if (root !== null) throw new Refusal('sub_agent', `${runId} is a sub-agent, and is deleted with ${root}.`);
  await store.transact(async (tx) => {
    const { db } = tx;
    const locked = await lockThread(tx, tenant, threadId);
    requireIdle(locked);
    const { run } = await tx.lockRun(runId);
    const others = db
      .selectFrom('runs')
      .select('id')
      .where('thread_id', '=', threadId)
      .where('id', '!=', runId)
      .limit(1);
    const later = await others.where('previous_run_id', '=', runId).executeTakeFirst();
    if (later)
      throw new Refusal(
        'run_continued',
        `${later.id} goes on from this run. Delete that first, or the whole thread.`,
      );

    await audit(db, { tenant, run_id: runId, type: 'run.deleted', by, data: {} });
    const { thread } = locked;
    if (!thread.hasInherited && thread.state_version === 0 && !(await others.executeTakeFirst()))
      return eraseThread(db, thread, by);
    await handBackDoubt(db, run);
    await eraseRehearsalsOf(db, db.selectFrom('runs').select('id').where('id', '=', runId));
    await db.deleteFrom('threads').where('id', 'in', runsBelow(db, run).select('thread_id')).execute();
    await db.deleteFrom('runs').where('id', '=', runId).execute();
    if (thread.latest_run_id !== runId) return;
    const previous = run.previous_run_id === threadId ? null : run.previous_run_id;
    // A fork's own first files are no longer to be had from anywhere else.
    const { addedTo, tree } = unpack(run.base_workspace);
    const starts_from = previous ? null : pack({ tree: addedTo ?? tree, volatile: [] });
    await db
      .updateTable('threads')
      .set({ latest_run_id: previous, starts_from })
      .where('id', '=', threadId)
      .execute();
  });
  workspaces.forget(threadId);
}
