import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { type StateChange, mergePatch } from '../../domain/thread.js';
import { Statement } from '../../platform/store/statements.js';
import type { RunChange, Store, Transaction } from '../../platform/store/store.js';
import { type Db, type Stored, type ThreadRow, pack, unpack } from '../../platform/store/tables.js';
import { recoveryOf, remember } from '../journal/progress.js';
import { type Claim, getStep, holdsClaim, writeStep } from '../journal/steps.js';
import { findThread, lockThreadName } from './find.js';

/** The model is shown all of it whenever it changes. */
const MAX_STATE_BYTES = 16_384;

type State = Pick<ThreadRow, 'state' | 'state_version'>;

export function packState(state: JsonObject): Stored<JsonObject> {
  const packed = pack(state);
  const bytes = Buffer.byteLength(packed);
  if (bytes <= MAX_STATE_BYTES) return packed;
  throw Refusal.ofField(
    'state',
    `it would take ${bytes} bytes as JSON, and may take ${MAX_STATE_BYTES}; keep more in a file`,
  );
}

export const STATE_OF = new Statement((db, threadId: string) =>
  db.selectFrom('threads').select(['state', 'state_version']).where('id', '=', threadId),
);

export async function stateOf(db: Db, threadId: string): Promise<State> {
  const state = await STATE_OF.first(db, threadId);
  if (!state) throw new Error(`there is no thread ${threadId}`);
  return state;
}

export async function changeState(
  tx: Transaction,
  tenant: string,
  threadId: string,
  change: StateChange & { merges: boolean },
): Promise<State> {
  await lockThreadName(tx, threadId);
  return writeState(tx.db, threadId, await findThread(tx.db, tenant, threadId), change);
}

async function writeState(
  db: Db,
  threadId: string,
  before: State,
  change: StateChange & { merges: boolean },
): Promise<State> {
  if ((change.if_version ?? before.state_version) !== before.state_version)
    throw new Refusal(
      'version_conflict',
      `The state is at version ${before.state_version} by now. Read it again.`,
    );
  const state = packState(change.merges ? mergePatch(unpack(before.state), change.state) : change.state);
  if (state === before.state) return before;
  const after = { state, state_version: before.state_version + 1 };
  await db.updateTable('threads').set(after).where('id', '=', threadId).execute();
  return after;
}

/** The step records the state in the same commit, so a retry neither applies the patch again nor undoes a caller's write. */
export function patchFromStep(
  store: Store,
  { claim, threadId }: { claim: Claim; threadId: string },
  patch: JsonObject,
): Promise<string> {
  return store.transact(async (tx) => {
    await lockThreadName(tx, threadId);
    const change = await tx.lockRun(claim.runId);
    const row = await getStep(change, claim.step);
    if (!holdsClaim(row, claim)) throw new Error('The call was overtaken.');
    if (row.state !== null) return row.state;
    const after = await writeState(tx.db, threadId, await stateOf(tx.db, threadId), {
      state: patch,
      merges: true,
    });
    await recordState(change, claim.step, after);
    return after.state;
  });
}

/** Gives a rehearsal's own thread the state that a step of its original found or left. */
export async function adoptState(change: RunChange, step: number, state: Stored<JsonObject>): Promise<void> {
  const { db, run } = change;
  const before = await stateOf(db, run.thread_id);
  await recordState(
    change,
    step,
    await writeState(db, run.thread_id, before, { state: unpack(state), merges: false }),
  );
}

export async function noteState(change: RunChange, step: number, state: State): Promise<void> {
  if (state.state_version !== (recoveryOf(change).stateVersion ?? 0)) await recordState(change, step, state);
}

async function recordState(change: RunChange, step: number, { state, state_version }: State): Promise<void> {
  await writeStep(change, { step }, { state });
  remember(change, { stateVersion: state_version });
}

/** The state that a step of the run started from. */
export async function stateAt(db: Db, runId: string, step: number): Promise<JsonObject> {
  const row = await db
    .selectFrom('steps')
    .select('state')
    .where('run_id', '=', runId)
    .where('state', 'is not', null)
    .where((eb) => eb.or([eb('step', '<', step), eb.and({ step, kind: 'model' as const })]))
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  return unpack(row?.state ?? null) ?? {};
}
