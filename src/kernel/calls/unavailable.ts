// What becomes of a call or a run whose tool is unavailable: it waits, its run fails, or its model is told.
import type { Parked, Stopped, ToolVerdict } from '../../domain/control.js';
import { cutMiddle } from '../../domain/text.js';
import { ToolUnavailable } from '../../domain/tool.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { reasonToStop } from '../journal/progress.js';
import { recordResult, writeStep } from '../journal/steps.js';
import { parkCall, parkRun } from '../journal/waits.js';
import type { Vetted } from '../policy/vet.js';
import type { Endpoint, Unchecked } from '../tools/toolbox.js';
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

/** Vets a call whose schema is at its endpoint. While that is down, the call waits as it would to be sent. */
export async function vetThroughOutage(
  change: RunChange,
  row: StepRow,
  findEndpoint: () => Promise<Endpoint | undefined>,
  vet: () => Promise<Vetted[]>,
): Promise<Exclude<Vetted, Unchecked> | ToolVerdict> {
  const awaited = row.outage_since === null ? undefined : await findEndpoint();
  if (awaited) {
    const waiter = waiterOf(change, row, awaited);
    const state = await checkEndpoint(change, waiter);
    if (!('isSuspect' in state)) return sitOutOutage(change, row, waiter, state);
  }
  const [vetted] = await vet();
  if (!vetted) throw new Error('a call was not vetted');
  if ('unchecked' in vetted) {
    const endpoint = awaited ?? (await findEndpoint());
    if (!endpoint) return { status: 'failed', text: vetted.unchecked };
    const waiter = waiterOf(change, row, endpoint);
    const failure = failureSince(waiter, `${row.run_id}-${row.step}`, vetted.unchecked);
    return sitOutOutage(change, row, waiter, await noteFailure(change, waiter, failure));
  }
  if (awaited) {
    await noteAnswer(change, awaited);
    await writeStep(change, row, { outage_since: null });
    await clearRetrying(change);
  }
  return vetted;
}

/** For a waiter whose tries are not counted. Each of its waits has been twice the one before. */
function failureSince({ since }: Waiter, call: string, detail: string) {
  return {
    call,
    tries: 1 + Math.log2(1 + (Date.now() - since) / 500),
    detail: cutMiddle(detail, MAX_DETAIL_CHARS),
  };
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
    const failure = failureSince(waiter, run.id, error.message);
    return store.changeRun(run.id, async (change) =>
      holdRun(change, await noteFailure(change, waiter, failure)),
    );
  }
  if (state.isSuspect) await store.changeRun(run.id, (change) => noteAnswer(change, waiter.endpoint));
  return { value };
}
