import { effectOf } from '../domain/policy/judge-call.js';
import { definitionOf } from '../runs/definitions.js';
import { MADE_CALL_COLUMNS, type MadeCall, wasMade } from '../runs/made-calls.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';

/** The calls by which a run and its sub-agents have changed, or may have changed, anything but their files. */
export async function outsideCallsOf(db: Db, runId: string): Promise<MadeCall[]> {
  // The sub-agents of a replayed run's reused steps may have been deleted since.
  const run = await db.selectFrom('runs').selectAll().where('id', '=', runId).executeTakeFirst();
  if (!run) return [];
  const { tools, environment } = await definitionOf(db, run);
  const steps = await db
    .selectFrom('steps')
    .select([...MADE_CALL_COLUMNS, 'child_run_id'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'tool')
    .orderBy('step')
    .execute();

  const calls: MadeCall[][] = [];
  for (const step of steps) {
    const tool = tools.find(({ name }) => name === unpack(step.name));
    const effect = tool && effectOf(tool, unpack(step.arguments) ?? {}, environment);
    if (step.child_run_id !== null) calls.push(await outsideCallsOf(db, step.child_run_id));
    else if ((effect === 'external' || effect === 'idempotent') && wasMade(step)) calls.push([step]);
  }
  return calls.flat();
}
