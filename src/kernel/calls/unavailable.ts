// What becomes of a call or a run whose tool is unavailable: it waits, its run fails, or its model is told.
import type { Parked, Stopped, ToolVerdict } from '../../domain/control.js';
import { cutMiddle } from '../../domain/text.js';
import { ToolUnavailable } from '../../domain/tool.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { reasonToStop } from '../journal/progress.js';
import { recordResult, writeStep } from '../journal/steps.js';
import { parkCall, parkRun } from '../journal/waits.js';
import type { Endpoint } from '../tools/toolbox.js';
import {
  type Setback,
  type Waiter,
  checkEndpoint,
  errorOfOutage,
  failForOutage,
  noteAnswer,
  noteFailure,
} from './outages.js';

/** How much of a failure's text an event, an error or an approval keeps. */
export const MAX_DETAIL_CHARS = 2000;

export function waiterOf({ now }: RunChange, row: StepRow, endpoint: Endpoint): Waiter {
  return { endpoint, name: `the tool ${unpack(row.name)}`, since: row.outage_since ?? now };
}

/** Nobody may hold a claim on the step. */
export async function sitOutOutage(
  change: RunChange,
  row: StepRow,
  waiter: Waiter,
  setback: Setback,
): Promise<ToolVerdict> {
  const error = errorOfOutage(waiter, setback);
  if (setback.wait) {
    await writeStep(change, row, { outage_since: waiter.since });
    change.update({ retrying: pack(error) });
    // A call that waits for another's probe has no failure of its own to show.
    if (row.outage_since === null || setback.wait.topic === undefined)
      change.emit('tool.retrying', { step: row.step, tool: unpack(row.name), detail: setback.detail });
    return parkCall(change, row, setback.wait);
  }
  await writeStep(change, row, { error: pack(error) });
  // The step stays open, so a replay makes the call again.
  if (waiter.endpoint.on_unavailable === 'fail') return failForOutage(change, unpack(row.name), error);
  await recordResult(change, row, {
    status: 'failed',
    code: error.code,
    text: error.message,
    doubt: row.in_doubt,
  });
  await clearRetrying(change);
  return { kind: 'done' };
}

/** Call it once a call has got through, or has been given up. The run may have others that still wait. */
export async function clearRetrying(change: RunChange): Promise<void> {
  if (change.run.retrying === null) return;
  const other = await change.db
    .selectFrom('steps')
    .select('step')
    .where('run_id', '=', change.run.id)
    .where('wait', 'is not', null)
    .where('outage_since', 'is not', null)
    .limit(1)
    .executeTakeFirst();
  if (!other) change.update({ retrying: null });
}

/**
 * For a request that a run must make before its first step. If `attempt` throws `ToolUnavailable`, or other runs know
 * the endpoint to be down, this parks the run, or fails it once `retry_for` is over. `tool` is what is then blamed.
 */
export async function reachBeforeStart<T>(
  store: Store,
  run: RunRow,
  { tool, ...target }: Omit<Waiter, 'since'> & { tool: string },
  attempt: () => Promise<T>,
): Promise<{ value: T } | Parked | Stopped> {
  const waiter = { ...target, since: run.started_at ?? Date.now() };
  const holdRun = async (change: RunChange, setback: Setback) => {
    const error = errorOfOutage(waiter, setback);
    if (!setback.wait) return failForOutage(change, tool, error);
    change.update({ retrying: pack(error) });
    return reasonToStop(change.run) ?? parkRun(change, setback.wait);
  };
  const state = await store.changeRun(run.id, async (change) => {
    const found = await checkEndpoint(change, waiter);
    return 'isSuspect' in found ? found : holdRun(change, found);
  });
  if ('kind' in state) return state;

  let value: T;
  try {
    value = await attempt();
  } catch (error) {
    if (!(error instanceof ToolUnavailable)) throw error;
    // Its tries are not counted, but each wait has been twice the one before.
    const tries = 1 + Math.log2(1 + (Date.now() - waiter.since) / 500);
    const failure = { call: run.id, tries, detail: cutMiddle(error.message, MAX_DETAIL_CHARS) };
    return store.changeRun(run.id, async (change) =>
      holdRun(change, await noteFailure(change, waiter, failure)),
    );
  }
  if (state.isSuspect) await store.changeRun(run.id, (change) => noteAnswer(change, waiter.endpoint));
  return { value };
}
