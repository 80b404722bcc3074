import { type Mode, isLooser } from '../domain/environment.js';
import { Refusal } from '../domain/refusal.js';
import { hasEnded } from '../domain/run.js';
import type { UndoRequest } from '../domain/workspace.js';
import { definitionOf } from '../runs/definitions.js';
import { workspaceAt } from '../runs/read/files.js';
import type { Services } from '../runs/services.js';
import { pack, unpack } from '../store/stored.js';
import { audit } from '../tenants/audit.js';
import type { Caller } from '../tenants/caller.js';
import { lockThread, requireIdle } from './find.js';
import { findRunOf } from './lifecycle.js';

export function requireAllowed(mode: Mode, loosest: Mode, agent: string): void {
  if (isLooser(mode, loosest))
    throw Refusal.ofField('mode', `the agent "${agent}" allows nothing looser than "${loosest}"`);
}

/** The thread's next run starts from those files. Nothing recorded is changed, so an undo can itself be undone. */
export function undoFiles(
  { store }: Services,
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
export function changeMode({ store }: Services, by: Caller, threadId: string, mode: Mode): Promise<void> {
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
