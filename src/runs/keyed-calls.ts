import { isDeepStrictEqual } from 'node:util';
import { type JsonObject, dataIn } from '../domain/json.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { Db, StepRow } from '../store/tables.js';
import { lastStepOf } from './journal.js';
import { idempotencyKeyOf } from './turn.js';
import type { Blobs } from '../store/blobs.js';
import { wholeResultOf } from './long-results.js';

// Calls that code makes, be it a script or a strategy. The code may run again, and finds each by its key.

export interface KeyedCall {
  key: string;
  name: string;
  arguments: JsonObject;
  isVital?: boolean;
}

/** What the call that started a sub-agent keeps beside its text. */
export interface SubAgentReport {
  output: unknown;
  changed: string[];
  conflicts: string[];
  /** What a script must be told, though it reads only the output. */
  notice?: string;
}

export interface CallOutcome extends SubAgentReport {
  ok: boolean;
  isDenied: boolean;
  /** The result, whole, or else the error. */
  text: string;
  step: number;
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

export function isSameCall(row: StepRow, call: KeyedCall): boolean {
  return unpack(row.name) === call.name && isDeepStrictEqual(unpack(row.asked), unpack(pack(call.arguments)));
}

/** Whether a step that a replay has left for its key to take up is tied to its arguments. */
export function mayHaveGoneOut({ in_doubt }: StepRow): boolean {
  return in_doubt === 'idempotent' || in_doubt === 'external';
}

/** Gives a step to each call that has none. Returns the step of every one, in order. Their claims vet them. */
export async function openKeyed(change: RunChange, calls: KeyedCall[], caller?: StepRow): Promise<StepRow[]> {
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
    const row = await change.db
      .insertInto('steps')
      .values({
        ...{ ...change.owner, step, kind: 'tool', purpose: 'code', status: 'pending' },
        turn_step: caller?.turn_step ?? step,
        caller_step: caller?.step,
        call_key: pack(call.key),
        is_vital: call.isVital ? 1 : 0,
        name: pack(call.name),
        asked: pack(call.arguments),
        idempotency_key: idempotencyKeyOf(change.run.id, step),
        ...(earlier && takenOver(earlier, call)),
      })
      .returningAll()
      .executeTakeFirstOrThrow();
    rows.push(row);
  }
  return rows;
}

/** From the replayed run's unfinished call of the same key. */
function takenOver(earlier: StepRow, call: KeyedCall) {
  if (!isSameCall(earlier, call) && !mayHaveGoneOut(earlier)) {
    // More money is the cure for a slice that ran out, and must not have the sub-agent start over.
    const butForMoney = { ...call.arguments, max_usd: unpack(earlier.asked)?.max_usd };
    const isSameWork = isSameCall(earlier, { ...call, arguments: butForMoney });
    return isSameWork ? { child_run_id: earlier.child_run_id } : {};
  }
  const { name, asked, arguments: args, given, edited, in_doubt, child_run_id, idempotency_key } = earlier;
  const same = { name, asked, arguments: args, given, edited, in_doubt, child_run_id };
  return idempotency_key === null ? same : { ...same, idempotency_key, taken_over: 1 as const };
}

/** Of a finished step. */
export async function outcomeOf(blobs: Blobs, row: StepRow): Promise<CallOutcome> {
  const text = (await wholeResultOf(blobs, row)) ?? '';
  const ok = row.status === 'completed';
  const report = unpack(row.output) as SubAgentReport | null;
  return {
    ...{ ok, isDenied: row.status === 'denied', text, step: row.step },
    ...(report ?? { output: ok ? dataIn(text) : null, changed: [], conflicts: [] }),
  };
}
