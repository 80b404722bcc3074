// Steps that are copies of others, in a replay or from a backup.
import { type SelectQueryBuilder, sql } from 'kysely';
import type { RunChange } from '../../platform/store/store.js';
import type { Db, RunRow, StepRow, Tables } from '../../platform/store/tables.js';
import { runsBelow } from './tree.js';

/** What a replay needs to know of each step to make its plan. */
export const OUTLINE = [
  'step',
  'kind',
  'purpose',
  'status',
  'turn_step',
  'name',
  'in_doubt',
  'idempotency_key',
  'edited',
  'arguments',
  'given',
  'asked',
  'call_key',
  'caller_step',
  'is_vital',
  'child_run_id',
  'child_from',
  'memo',
  'drawn',
] as const;

export type StepOutline = Pick<StepRow, (typeof OUTLINE)[number]>;

/** Keeps a statement under both databases' limits on parameters. */
const STEPS_PER_COPY = 5000;

/** Copies finished steps, with their results. */
export async function copySteps({ db, run }: RunChange, originalId: string, steps: number[]): Promise<void> {
  const kept = [
    ...OUTLINE,
    'tenant',
    'started_at',
    'ended_at',
    'workspace',
    'state',
    'compacted',
    'output',
    'images',
    'reply',
    'result',
    'whole_result',
    'whole_blob',
    'is_verbatim',
    'rehearsed',
  ] as const;
  for (let from = 0; from < steps.length; from += STEPS_PER_COPY) {
    const finished = db
      .selectFrom('steps')
      .select([sql.val(run.id).as('run_id'), sql.lit(1).as('reused'), ...kept])
      .where('run_id', '=', originalId)
      .where('step', 'in', steps.slice(from, from + STEPS_PER_COPY));
    await db
      .insertInto('steps')
      .columns(['run_id', 'reused', ...kept])
      .expression(finished)
      .execute();
  }
}

/** Call it before a replay is deleted. It may have sent calls that it took over, so their other copies are marked as in doubt. */
export async function handBackDoubt(db: Db, replay: RunRow): Promise<void> {
  if (replay.replay_of === null) return;
  const tree = db
    .selectFrom('runs')
    .select('id')
    .where('id', '=', replay.id)
    .unionAll(runsBelow(db, replay).select('id'));
  const calls = await db
    .selectFrom('steps')
    .select('idempotency_key')
    .distinct()
    .where('run_id', 'in', tree)
    .where('taken_over', '=', sql.lit(1))
    .execute();
  const open = db
    .updateTable('steps')
    .set({ in_doubt: 'idempotent' })
    .where('in_doubt', 'is', null)
    .where('status', '=', 'cancelled');
  for (const { idempotency_key: key } of calls) {
    await open
      .where('idempotency_key', '=', key)
      .where('run_id', '=', key?.split('-')[0] ?? '')
      .execute();
    await open.where('idempotency_key', '=', key).where('taken_over', '=', sql.lit(1)).execute();
  }
}

/** For runs from a backup: a call that was open when it was taken may have been sent since. */
export async function doubtOpenCalls(
  db: Db,
  runs: SelectQueryBuilder<Tables, 'runs', { id: string }>,
): Promise<void> {
  await db
    .updateTable('steps')
    .set({ in_doubt: 'idempotent' })
    .where('run_id', 'in', runs)
    .where((eb) => eb.and({ kind: 'tool', status: 'pending' }))
    .where('in_doubt', 'is', null)
    .execute();
}
