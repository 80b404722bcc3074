import type { Parked } from '../../domain/control.js';
import { type Mode, isLooser } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { cutMiddle } from '../../domain/text.js';
import type { Entry } from '../../domain/thread.js';
import type { RunChange, Store, Transaction } from '../../platform/store/store.js';
import { pack, unpack } from '../../platform/store/tables.js';
import { definitionOf } from '../journal/definitions.js';
import { addMessage } from '../journal/messages.js';
import { failRun } from '../journal/progress.js';
import { parkRun } from '../journal/waits.js';
import { type Placement, placeOnThread } from './attachments.js';
import { type LockedThread, liveRunsOf, lockThread, runsInLine, workspaceOfThread } from './find.js';

const MAX_LISTED_CHARS = 2000;
const UNDONE = '[Perdure] The files of the workspace have been put back to how they were at an earlier step.';

/**
 * Gives a run that is in line its thread's transcript and files, if no live run is ahead of it and `placed`
 * was made on the files as they are. Returns whether it did.
 */
export async function enterThread(
  locked: LockedThread,
  change: RunChange,
  entry: Entry,
  placed: Placement | undefined,
): Promise<boolean> {
  const { db, run } = change;
  const { thread, latest } = locked;
  if ((liveRunsOf(locked)[0] ?? run.id) !== run.id) return false;
  const found = await workspaceOfThread(db, thread);
  if (placed && placed.addedTo !== found.tree) return false;

  const { tools, environment } = await definitionOf(db, run);
  const mode = entry.mode ?? thread.mode;
  const workspace = pack(
    placed ? { ...found, tree: placed.tree, addedTo: found.addedTo ?? found.tree } : found,
  );
  change.update({
    in_line: 0,
    previous_run_id: latest?.run.id ?? (thread.hasInherited ? thread.id : null),
    mode: modeWithin(mode, environment.mode),
    base_workspace: workspace,
    workspace,
  });
  await db
    .updateTable('threads')
    .set({ latest_run_id: run.id, mode, starts_from: null })
    .where('id', '=', thread.id)
    .execute();

  const paths = new Set(entry.uploads.map(({ path }) => path.replace(/^\.git\/.*/s, '.git/')));
  const added = [...paths].map((path) => JSON.stringify(path)).join(', ');
  const notices = [
    latest && thread.starts_from && UNDONE,
    added && `[Perdure] Added to the workspace: ${cutMiddle(added, MAX_LISTED_CHARS)}`,
  ].filter(Boolean);
  if (notices.length > 0 && tools.some((tool) => tool.workspace))
    await addMessage(change, 'notice', notices.join('\n'));
  return true;
}

export function modeWithin(asked: Mode | null | undefined, loosest: Mode): Mode {
  return !asked || isLooser(asked, loosest) ? loosest : asked;
}

/** Gives a run that is in line its turn. If it must wait, it is parked until `wakeNext` wakes it. */
export async function takeTurn(store: Store, runId: string): Promise<Parked | undefined> {
  const { db } = store;
  const run = await db
    .selectFrom('runs')
    .innerJoin('run_requests', 'run_requests.run_id', 'runs.id')
    .select(['runs.tenant', 'thread_id', 'definition_hash', 'entry'])
    .where('runs.id', '=', runId)
    .executeTakeFirstOrThrow();
  const entry = unpack(run.entry) ?? { uploads: [] };
  const lock = (tx: Transaction) => lockThread(tx, run.tenant, run.thread_id);
  const parked = await store.transact(async (tx) => {
    const [ahead = runId] = liveRunsOf(await lock(tx));
    if (ahead === runId) return undefined;
    const change = await tx.lockRun(runId);
    return hasEnded(change.run)
      ? undefined
      : parkRun(change, { kind: 'thread', detail: 'its turn in the thread' });
  });
  if (parked) return parked;
  try {
    const placed =
      entry.uploads.length > 0
        ? await placeOnThread(store, await definitionOf(db, run), {
            tenant: run.tenant,
            threadId: run.thread_id,
            uploads: entry.uploads,
          })
        : undefined;
    await store.transact(async (tx) => {
      const [locked, change] = [await lock(tx), await tx.lockRun(runId)];
      if (locked.line.includes(runId)) await enterThread(locked, change, entry, placed);
    });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    await store.changeRun(runId, (change) =>
      Promise.resolve(failRun(change, { code: 'files_refused', message: error.message })),
    );
  }
  return undefined;
}

/** Wakes the next run in line. Call it in the transaction that ends a run, which holds the thread's lock. */
export async function wakeNext(tx: Transaction, ended: RunChange): Promise<void> {
  const next = await runsInLine(tx.db, [ended.run.thread_id])
    .where('id', '!=', ended.run.id)
    .where((eb) => eb(eb.fn.coalesce('not_before', eb.lit(0)), '<=', Date.now()))
    .limit(1)
    .executeTakeFirst();
  if (next) await (await tx.lockRun(next.id)).wakeWorkflow();
}
