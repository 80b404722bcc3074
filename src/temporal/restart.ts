import { lockLiveRunsBelow } from '../runs/tree.js';
import type { RunChange } from '../store/run-change.js';

/**
 * Gives a live run a new workflow on the Temporal `home`. A workflow holds nothing that the store does not, so the new
 * one goes on from the last turn. It starts the run's sub-agents again when it comes to them.
 */
export async function restartWorkflow(root: RunChange, home: string): Promise<void> {
  await root.tellWorkflow({ kind: 'start', isAgain: true });
  for (const change of [root, ...(await lockLiveRunsBelow(root))]) {
    change.update({
      temporal_id: home,
      first_step: Math.max(change.run.first_step, await lastTurnOf(change)),
    });
    await repeatSignals(change);
  }
}

async function lastTurnOf({ db, run }: RunChange): Promise<number> {
  const { last } = await db
    .selectFrom('steps')
    .select((eb) => eb.fn.max<number | null>('step').as('last'))
    .where('run_id', '=', run.id)
    .where('kind', '=', 'model')
    .where('purpose', 'in', ['turn', 'summary'])
    .where('reused', '=', 0)
    .executeTakeFirstOrThrow();
  return last ?? 0;
}

/** What the lost workflow had been told and had not yet acted on. */
async function repeatSignals(change: RunChange): Promise<void> {
  const { db, run } = change;
  const decided = await db
    .selectFrom('approvals')
    .select('id')
    .where((eb) => eb.and({ run_id: run.id, status: 'pending' }))
    .where('decision', 'is not', null)
    .execute();
  for (const { id } of decided) await change.tellWorkflow({ kind: 'decision', approvalId: id });
  const inner = await db
    .selectFrom('steps')
    .select('step')
    .where((eb) => eb.and({ run_id: run.id, kind: 'tool' }))
    .where('caller_step', 'is not', null)
    .where('ended_at', 'is', null)
    .execute();
  if (inner.length > 0)
    await change.tellWorkflow({ kind: 'inner_calls', steps: inner.map(({ step }) => step) });
}
