import { sql } from 'kysely';
import type { RunChange } from '../../platform/store/store.js';
import type { Db, RunRow, Stored } from '../../platform/store/tables.js';

type Node = Pick<RunRow, 'id' | 'root_run_id'>;

/** A query of a run's sub-agents, and theirs. */
export function runsBelow(db: Db, { id, root_run_id: root }: Node) {
  const tree = db.selectFrom('runs').where('runs.root_run_id', '=', root ?? id);
  return root === null ? tree : tree.where('runs.lineage', 'like', `%${id}%` as Stored<string[]>);
}

export function liveRunsBelow(db: Db, run: Node) {
  return runsBelow(db, run).where('runs.ended_at', 'is', null);
}

/** Oldest first, so each comes after those above it. */
export async function lockLiveRunsBelow({ db, tx, run }: RunChange): Promise<RunChange[]> {
  const changes = [];
  for (const { id } of await liveRunsBelow(db, run).select('id').orderBy('id').execute())
    changes.push(await tx.lockRun(id));
  return changes;
}

/** Cancels a run. Its attempts stop at once, in any process, and its workflow winds down. */
export async function stopRun(change: RunChange): Promise<void> {
  if (change.run.cancel_requested_at !== null) return;
  change.update({ cancel_requested_at: change.now });
  change.halt();
  await change.tellWorkflow({ kind: 'cancel' });
}

export async function stopRunsBelow(change: RunChange): Promise<void> {
  for (const below of await lockLiveRunsBelow(change)) await stopRun(below);
}

/** The id of a run, and of each that it continues, replays or was forked from. */
export async function withRunsBefore(db: Db, runId: string): Promise<string[]> {
  const runs = await db
    .withRecursive('lineage(id)', (qb) =>
      qb
        .selectFrom('runs')
        .select('id')
        .where('id', '=', runId)
        .union(
          qb
            .selectFrom('lineage')
            .innerJoin('runs as later', 'later.id', 'lineage.id')
            .innerJoin('threads', 'threads.id', 'later.thread_id')
            .innerJoin('runs as earlier', (join) =>
              join.on(
                sql<boolean>`earlier.id in (later.previous_run_id, later.replay_of, threads.forked_from)`,
              ),
            )
            .select('earlier.id'),
        ),
    )
    .selectFrom('lineage')
    .select('id')
    .execute();
  return runs.map(({ id }) => id);
}
