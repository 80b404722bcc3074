// The results of earlier setups. Each is only the files before and after a step, so it lasts as long as its run.
import { isGeneratedFolder } from '../../domain/ignore.js';
import type { FullSetup } from '../../domain/setup.js';
import { EMPTY_TREE } from '../../domain/workspace.js';
import { hashOf, workspaceAt } from '../../kernel/index.js';
import { BlobMissing } from '../../platform/store/blobs.js';
import type { Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import { mergeTrees } from '../../platform/workspace/merge.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { type Difference, Snapshot } from '../../platform/workspace/snapshot.js';
import { isSameEntry } from '../../platform/workspace/tree.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';
import { isLockFile } from './fingerprint.js';

/**
 * The results that one caller may reuse. An install script can run any file of the project, and not only the lock
 * files, so a result is never shared with another key, subject or tenant.
 */
export class OwnResults {
  private constructor(
    private readonly store: Store,
    private readonly run: RunRow,
    private readonly fingerprint: string,
  ) {}

  static async of(store: Store, run: RunRow, fingerprint: string): Promise<OwnResults> {
    const { submitters } = await store.db
      .selectFrom('run_requests')
      .select('submitters')
      .where('run_id', '=', run.root_run_id ?? run.id)
      .executeTakeFirstOrThrow();
    const owner = [run.tenant, run.subject, unpack(submitters).toSorted()];
    return new OwnResults(store, run, hashOf({ owner, fingerprint }));
  }

  /** Makes the changes of the latest result to the workspace. Returns the run that it is from, if there is one that fits. */
  async reuse(setup: FullSetup, workspace: Workspace): Promise<string | undefined> {
    const { db, blobs } = this.store;
    const found = await db
      .selectFrom('setups')
      .innerJoin('runs', 'runs.id', 'setups.run_id')
      .innerJoin('steps', (join) =>
        join.onRef('steps.run_id', '=', 'setups.run_id').onRef('steps.step', '=', 'setups.step'),
      )
      .selectAll('runs')
      .select('setups.step')
      .where('fingerprint', '=', this.fingerprint)
      .where('steps.status', '=', 'completed')
      .orderBy('setups.run_id', 'desc')
      .limit(1)
      .executeTakeFirst();
    if (!found) return undefined;
    const base = (await workspaceAt(db, found, found.step - 1)).tree;
    const theirs = (await workspaceAt(db, found, found.step)).tree;
    const files = await workspace.files();
    try {
      const [before, after] = [new Snapshot(blobs, base), new Snapshot(blobs, theirs)];
      if (await overlaps(before, after, files)) return undefined;
      // With `lock_files`, the setup has said what it builds from.
      if (setup.lock_files.length === 0 && (await mayBeStale(before, after, files))) return undefined;
      const { tree, conflicts } = await blobs.write((batch) =>
        mergeTrees({ blobs, batch, ignored: [] }, { base, ours: files.tree, theirs }),
      );
      if (conflicts.length > 0) return undefined;
      await workspace.replace(() => Promise.resolve(tree));
      // This reads every blob, so one that is gone shows now, while the command can still be run.
      await workspace.sandbox();
      return found.id;
    } catch (error) {
      if (!(error instanceof BlobMissing || error instanceof WorkspaceError)) throw error;
      await workspace.replace(() => Promise.resolve(files.tree));
      return undefined;
    }
  }

  /** Offers the step's result to later runs. They take it only once the step has completed. */
  async offer(step: number): Promise<void> {
    const { run, fingerprint } = this;
    const { tree, addedTo = tree } = unpack(run.base_workspace);
    // Files from earlier in a thread, or from a parent, may have been written by a model or sent by someone else.
    const isFirst = run.previous_run_id === null && run.root_run_id === null && addedTo === EMPTY_TREE;
    if (!isFirst || run.rehearsal !== null) return;
    await this.store.db
      .insertInto('setups')
      .values({ run_id: run.id, step, fingerprint })
      .onConflict((conflict) => conflict.column('run_id').doUpdateSet({ step, fingerprint }))
      .execute();
  }
}

/** Whether the setup wrote to any file that is another one today. */
async function overlaps(before: Snapshot, after: Snapshot, today: Snapshot): Promise<boolean> {
  for await (const difference of before.differences(today)) {
    const written = await after.entryAt(difference.names);
    const isFile = [difference.before, written].some((entry) => entry && entry.kind !== 'dir');
    if (isFile && !isSameEntry(written, difference.before)) return true;
  }
  return false;
}

/** Whether the setup made more than dependencies, as a build does, from files that are not today's. */
async function mayBeStale(before: Snapshot, after: Snapshot, today: Snapshot): Promise<boolean> {
  const isOutsideGit = ({ names }: Difference) => names.at(-1) !== '.git';
  const isBuilt = (difference: Difference) => {
    const name = difference.names.at(-1) ?? '';
    // Many a package installs Husky's hooks along with its dependencies.
    return isOutsideGit(difference) && !isGeneratedFolder(name) && !isLockFile(name) && name !== '.husky';
  };
  const differs = async (other: Snapshot, counts: (difference: Difference) => boolean) => {
    for await (const difference of before.differences(other, [], counts))
      if ([difference.before, difference.after].some((entry) => entry && entry.kind !== 'dir')) return true;
    return false;
  };
  return (await differs(after, isBuilt)) && differs(today, isOutsideGit);
}
