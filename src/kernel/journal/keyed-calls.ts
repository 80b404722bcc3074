import { isDeepStrictEqual } from 'node:util';
import { isOutside } from '../../domain/definition.js';
import type { InnerCalls } from '../../domain/control.js';
import { type JsonObject, dataIn } from '../../domain/json.js';
import { type CallOutcome, type SubAgentReport, WORK_CALLS } from '../../domain/strategy.js';
import type { Blobs } from '../../platform/store/blobs.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { wholeResultOf } from './long-results.js';
import { lastStepOf, openCall } from './steps.js';

// Calls that code makes, be it a script or a strategy. The code may run again, and finds each by its key.

export interface KeyedCall {
  key: string;
  name: string;
  arguments: JsonObject;
  isVital?: boolean;
}

/** The latest step of each key that has one. */
export async function findKeyed(db: Db, runId: string, calls: KeyedCall[]): Promise<Map<string, StepRow>> {
  if (calls.length === 0) return new Map();
  const rows = await db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', runId)
    .where(
      'call_key',
      'in',
      calls.map(({ key }) => pack(key)),
    )
    .execute();
  // Sorted here, or a database may prefer to read all of the run's steps in order.
  return new Map(rows.sort((a, b) => a.step - b.step).map((row) => [unpack(row.call_key) ?? '', row]));
}

/**
 * The name that a strategy has given to a sub-agent and its step. It is shown in place of the tool's name, so a
 * `title` among any other call's arguments must not count.
 */
export function titleOfStep(
  row: Pick<StepRow, 'name' | 'asked' | 'call_key' | 'caller_step'>,
): string | null {
  const isByStrategy = row.call_key !== null && row.caller_step === null;
  if (!isByStrategy || !Object.values<string>(WORK_CALLS).includes(unpack(row.name))) return null;
  const title = unpack(row.asked)?.title;
  return typeof title === 'string' && title !== '' ? title : null;
}

export function isSameCall(row: StepRow, call: KeyedCall): boolean {
  return unpack(row.name) === call.name && isDeepStrictEqual(unpack(row.asked), unpack(pack(call.arguments)));
}

/** Whether a step that a replay has left for its key to take up is tied to its arguments. */
export function mayHaveGoneOut({ in_doubt }: StepRow): boolean {
  return isOutside(in_doubt);
}

/** Gives a step to each call that has none. Returns the step of every one, in order. Their claims vet them. */
export async function openKeyed(
  change: RunChange,
  calls: KeyedCall[],
  caller?: { turn_step: number; step?: number },
): Promise<StepRow[]> {
  const found = await findKeyed(change.db, change.run.id, calls);
  let step: number | undefined;
  const rows = [];
  for (const call of calls) {
    const earlier = found.get(call.key);
    if (earlier && earlier.status !== 'cancelled') {
      rows.push(earlier);
      continue;
    }
    step = (step ?? (await lastStepOf(change.db, change.run.id))) + 1;
    const row = await openCall(change, {
      step,
      purpose: 'code',
      turn_step: caller?.turn_step ?? step,
      caller_step: caller?.step,
      call_key: pack(call.key),
      is_vital: call.isVital ? 1 : 0,
      name: pack(call.name),
      asked: pack(call.arguments),
      ...(earlier && takenOver(earlier, call)),
    });
    rows.push(row);
  }
  return rows;
}

/** What a new step keeps of the replayed run's unfinished call with the same key. */
function takenOver(earlier: StepRow, call: KeyedCall) {
  if (!isSameCall(earlier, call) && !mayHaveGoneOut(earlier)) {
    // A replay that only raises max_usd resumes the same sub-agent instead of starting a new one.
    const butForMoney = { ...call.arguments, max_usd: unpack(earlier.asked)?.max_usd };
    const isSameWork = isSameCall(earlier, { ...call, arguments: butForMoney });
    return isSameWork ? { child_run_id: earlier.child_run_id, child_from: earlier.child_from } : {};
  }
  const { name, asked, arguments: args, given, edited, in_doubt, child_run_id, idempotency_key } = earlier;
  const { memo, drawn, child_from } = earlier;
  const same = {
    name,
    asked,
    arguments: args,
    given,
    edited,
    in_doubt,
    child_run_id,
    child_from,
    memo,
    drawn,
  };
  return idempotency_key === null ? same : { ...same, idempotency_key, taken_over: 1 as const };
}

/** What the code that made a call is told once its step has finished. */
export async function outcomeOf(blobs: Blobs, row: StepRow): Promise<CallOutcome> {
  const text = (await wholeResultOf(blobs, row)) ?? '';
  const ok = row.status === 'completed';
  const report = unpack(row.output) as SubAgentReport | null;
  return {
    ok,
    isDenied: row.status === 'denied',
    text,
    step: row.step,
    ...(report ?? { output: ok ? dataIn(text) : null, changed: [], conflicts: [] }),
  };
}

/** Thrown by a call that makes inner calls: it ends now, and runs again once those have their results. */
export class Suspended extends Error {}

/** The calls that were made within a step, as by a script, and have no result yet. */
export async function openInnerCalls(db: Db, caller: { runId: string; step: number }): Promise<InnerCalls> {
  const rows = await db
    .selectFrom('steps')
    .select(['step', 'name'])
    .where('run_id', '=', caller.runId)
    .where('caller_step', '=', caller.step)
    .where('ended_at', 'is', null)
    .execute();
  return asInnerCalls(rows.sort((a, b) => a.step - b.step));
}

/** The names go into Temporal's history, so the caller must have checked that they are tools'. */
export function asInnerCalls(rows: Pick<StepRow, 'step' | 'name'>[]): InnerCalls {
  return { steps: rows.map(({ step }) => step), tools: rows.map(({ name }) => unpack(name)) };
}
