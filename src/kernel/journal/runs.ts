// Reading a run: its row, its context and its files.
import { LRUCache } from 'lru-cache';
import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { idOf } from '../../domain/scalars.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type Db, type RunRow, type Stored, unpack } from '../../platform/store/tables.js';
import { changesOf } from '../../platform/store/wakeups.js';
import { reasonToStop } from './progress.js';
import { lastStepOf } from './steps.js';

const RunId = idOf('run');
const SHORT_OUTAGE_MS = 10_000;

/** Another tenant's run is not found, exactly like one that does not exist. */
export async function findRun(db: Db, tenant: string, id: string): Promise<RunRow> {
  const query = db.selectFrom('runs').selectAll().where('id', '=', id).where('tenant', '=', tenant);
  const run = RunId.safeParse(id).success ? await query.executeTakeFirst() : undefined;
  if (!run) throw new Refusal('not_found', `There is no run "${id}".`);
  return run;
}

/** A run's context never changes, and each of its calls needs it. */
const contexts = new LRUCache<string, Stored<JsonObject>>({
  maxSize: 4_000_000,
  sizeCalculation: (text) => text.length + 400,
});

export async function contextOf(db: Db, runId: string): Promise<JsonObject> {
  const known = contexts.get(runId);
  if (known) return unpack(known);
  const request = db.selectFrom('run_requests').select('context').where('run_id', '=', runId);
  const { context } = await request.executeTakeFirstOrThrow();
  contexts.set(runId, context);
  return unpack(context);
}

/** The state after `step`: that of the last step up to it that recorded one. */
export async function workspaceAt(db: Db, run: RunRow, step: number | undefined): Promise<WorkspaceState> {
  if (step === undefined) return unpack(run.workspace);
  const steps = db.selectFrom('steps').where('run_id', '=', run.id);
  const last = await lastStepOf(db, run.id);
  if (step > last) throw Refusal.ofField('step', `${run.id} has ${last} steps`);
  const recorded = await steps
    .select('workspace')
    .where('step', '<=', step)
    .where('workspace', 'is not', null)
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  return unpack(recorded?.workspace ?? run.base_workspace);
}

interface Wait<T> {
  /** Default: any change. */
  topic?: (runId: string) => string;
  read: () => Promise<T>;
  until: (value: T) => boolean;
  timeoutMs: number;
  /** Ends the wait early. */
  signal?: AbortSignal;
}

/** Reads again after each change to the run. Returns the last value read, whether or not it came good. */
export async function waitOnRun<T>(
  store: Store,
  runId: string,
  { topic = changesOf, read, until, timeoutMs, signal }: Wait<T>,
): Promise<T> {
  const timeUp = new AbortController();
  const timer = setTimeout(() => timeUp.abort(), timeoutMs);
  try {
    const stop = signal ? AbortSignal.any([signal, timeUp.signal]) : timeUp.signal;
    for await (const _ of store.wakeups.watch(topic(runId), stop)) {
      const value = await read();
      if (until(value)) return value;
    }
    return await read();
  } finally {
    clearTimeout(timer);
  }
}

/** Whether a run waits, rides out an outage or is stopping, so that code should not stay alive for its inner calls. */
export async function isHeldUp(db: Db, runId: string): Promise<boolean> {
  const run = await db
    .selectFrom('runs')
    .select(['status', 'error_code', 'cancel_requested_at'])
    .where('id', '=', runId)
    .executeTakeFirstOrThrow();
  if (run.status === 'waiting' || reasonToStop(run)) return true;
  const failing = await db
    .selectFrom('steps')
    .select('step')
    .where('run_id', '=', runId)
    .where('wait', 'is not', null)
    .where('outage_since', '<', Date.now() - SHORT_OUTAGE_MS)
    .limit(1)
    .executeTakeFirst();
  return failing !== undefined;
}

/** A run and its replays are one family, which is known by the id of the first of them. */
export function familyOf({ root: { run } }: RunChange): string {
  return run.first_original_id ?? run.id;
}
