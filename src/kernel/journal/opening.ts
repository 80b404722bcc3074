// The calls that a definition makes before the run's model or program is first asked. No transcript holds them.
import type { OpenCall } from '../../domain/control.js';
import { OPENING_TURN, isFinished } from '../../domain/step.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type StepRow, unpack } from '../../platform/store/tables.js';
import { definitionOf } from './definitions.js';
import { openKeyed } from './keyed-calls.js';
import { lastStepOf } from './steps.js';

/** Gives each opening call its step. Returns nothing once they all have results. */
export async function openingCalls(
  change: RunChange,
): Promise<{ kind: 'calls'; calls: OpenCall[]; nextStep: number } | undefined> {
  const { db, run } = change;
  const { opening = [] } = await definitionOf(db, run);
  // A replay that goes on from a later step has its files from there, whatever its agent opens with today.
  if (opening.length === 0 || (await isPastOpening(db, run.id))) return undefined;
  const keyed = opening.map((call) => ({ ...call, key: `opening:${call.name}` }));
  const rows = await openKeyed(change, keyed, { turn_step: OPENING_TURN });
  const calls = rows
    .filter((row) => !isFinished(row))
    .map(({ step, name }) => ({ step, gate: null, tool: unpack(name), isOrdered: true }));
  if (calls.length === 0) return undefined;
  return { kind: 'calls', calls, nextStep: (await lastStepOf(db, run.id)) + 1 };
}

async function isPastOpening(db: Db, runId: string): Promise<boolean> {
  const later = await db
    .selectFrom('steps')
    .select('step')
    .where('run_id', '=', runId)
    .where('turn_step', '!=', OPENING_TURN)
    .where('status', '!=', 'cancelled')
    .limit(1)
    .executeTakeFirst();
  return later !== undefined;
}

/** The steps of a run's opening calls, in order. */
export function openingStepsOf(db: Db, runId: string): Promise<StepRow[]> {
  return db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', runId)
    .where('turn_step', '=', OPENING_TURN)
    .orderBy('step')
    .execute();
}
