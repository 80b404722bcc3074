// What a tenant's runs know of an endpoint that is unavailable. While it is down it gets a few probes, and when it
// is back, the calls that have waited return at a rising pace.
import { backoffMs } from '../../domain/backoff.js';
import type { RunError, Stopped } from '../../domain/control.js';
import { durationMs } from '../../domain/scalars.js';
import type { Wait } from '../../domain/wait.js';
import { Statement } from '../../platform/store/statements.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type Db, type OutageRow, pack, unpack } from '../../platform/store/tables.js';
import { failRun, reasonToStop } from '../journal/progress.js';
import { writeStep } from '../journal/steps.js';
import { lockLiveRunsBelow, stopRun } from '../journal/tree.js';
import { topicOf } from '../journal/waits.js';
import type { Endpoint } from '../tools/toolbox.js';

export const OUTAGE_TICK_MS = 500;
/** This many calls must fail in a row, so that one call which the endpoint cannot take holds up no other. */
const FAILURES_UNTIL_DOWN = 3;
const MAX_WOKEN_A_TICK = 25;
const FORGET_AFTER_MS = 60_000;
/** How long a probe is given to report, before a call whose time is up looks again. */
const PROBE_MS = 1000;

/** A call, or a run that must reach a server before it starts. */
export interface Waiter {
  endpoint: Endpoint;
  /** What a person knows the endpoint by. */
  name: string;
  /** Since when the endpoint has been unavailable to it. */
  since: number;
}

/** The endpoint is unavailable. Without a `wait`, it has been so for longer than `retry_for`. */
export interface Setback {
  detail: string;
  wait?: Wait;
}

const topicOfEndpoint = ({ run }: RunChange, { address }: Endpoint) =>
  topicOf('endpoint', run.tenant, address);
const deadlineOf = ({ since, endpoint }: Waiter) => since + durationMs(endpoint.retry_for);
const isDown = ({ failures }: OutageRow) => failures >= FAILURES_UNTIL_DOWN;

/** The wait between tries doubles up to 15 s. In a long outage it grows on, which keeps Temporal's histories short. */
function intervalMs(failures: number, outageMs: number, { retry_for }: Endpoint, askedMs = 0): number {
  const ownMs = Math.max(backoffMs(failures, { longestMs: 15_000 }), Math.min(outageMs / 20, 300_000));
  return Math.ceil(Math.min(Math.max(ownMs, askedMs), durationMs(retry_for)));
}

const OUTAGE = new Statement((db, topic: string) =>
  db.selectFrom('outages').selectAll().where('topic', '=', topic),
);

const findOutage = (db: Db, topic: string): Promise<OutageRow | undefined> => OUTAGE.first(db, topic);

/** Returns why nothing may be sent now. If something may, `isSuspect` says that `noteAnswer` must be told of an answer. */
export async function checkEndpoint(
  change: RunChange,
  waiter: Waiter,
): Promise<Setback | { isSuspect: boolean }> {
  const { db, now } = change;
  const topic = topicOfEndpoint(change, waiter.endpoint);
  const outage = await findOutage(db, topic);
  if (!outage || !isDown(outage)) return { isSuspect: (outage?.failures ?? 0) > 0 };
  const [detail, until] = [unpack(outage.detail), deadlineOf(waiter)];
  // Time alone is no reason to give up, as the service itself may have been down, or the run paused.
  if (outage.failed_at >= until) return { detail };
  const probing = db
    .updateTable('outages')
    .set({ probe_at: now + intervalMs(outage.failures, now - outage.since, waiter.endpoint) })
    .where('topic', '=', topic)
    .where('probe_at', '<=', now);
  if ((await probing.executeTakeFirst()).numUpdatedRows > 0n) return { isSuspect: true };
  const recheckAt = Math.max(until, outage.probe_at + PROBE_MS, now + PROBE_MS);
  return { detail, wait: { ...waitOf(waiter), recheckAt, topic } };
}

/** Records that the endpoint was unavailable to one call. `tries` counts that call's own failures. */
export async function noteFailure(
  change: RunChange,
  waiter: Waiter,
  failure: { call: string; tries: number; detail: string; retryAfterMs?: number },
): Promise<Setback> {
  const { db, now } = change;
  const { call, tries, detail, retryAfterMs } = failure;
  const topic = topicOfEndpoint(change, waiter.endpoint);
  await change.lockName(topic);
  const earlier = await findOutage(db, topic);
  const since = earlier?.failures ? earlier.since : now;
  const isSameCall = earlier?.last_call === call && earlier.failures > 0 && !isDown(earlier);
  const failures = (earlier?.failures ?? 0) + (isSameCall ? 0 : 1);
  // Calls that failed together say no more of the outage's length than one does.
  const probes = Math.min(failures, 2 + Math.log2(1 + (now - since) / 1000));
  const probe_at = now + intervalMs(probes, now - since, waiter.endpoint, retryAfterMs);
  const outage = { failures, last_call: call, since, failed_at: now, probe_at, detail: pack(detail) };
  await db
    .insertInto('outages')
    .values({ topic, woken_at: 0, ...outage })
    .onConflict((conflict) => conflict.column('topic').doUpdateSet(outage))
    .execute();
  const until = deadlineOf(waiter);
  if (now >= until) return { detail };
  const recheckAt = Math.min(
    until,
    now + intervalMs(tries, now - waiter.since, waiter.endpoint, retryAfterMs),
  );
  return { detail, wait: { ...waitOf(waiter), recheckAt } };
}

/** Records that the endpoint has answered, whatever it said. */
export async function noteAnswer(change: RunChange, endpoint: Endpoint): Promise<void> {
  await change.db
    .updateTable('outages')
    .set({ failures: 0, since: change.now })
    .where('topic', '=', topicOfEndpoint(change, endpoint))
    .where('failures', '>', 0)
    .execute();
}

function waitOf(waiter: Waiter): Wait {
  return { kind: 'outage', until: deadlineOf(waiter), detail: `${waiter.name} to be available` };
}

export function errorOfOutage({ name, endpoint }: Waiter, { detail, wait }: Setback): RunError {
  const capitalized = name.charAt(0).toUpperCase() + name.slice(1);
  const state = wait ? 'is unavailable' : `has been unavailable for ${endpoint.retry_for}`;
  return { code: 'tool_unavailable', message: `${capitalized} ${state}. ${detail}` };
}

/** Fails the run and those above it, whose models would otherwise carry on without its work. A replay resumes them all. */
export async function failForOutage(change: RunChange, tool: string, error: RunError): Promise<Stopped> {
  for (const each of change.chain.filter(({ run }) => !reasonToStop(run))) {
    failRun(each, error);
    each.update({ error_tool: tool });
  }
  for (const below of await lockLiveRunsBelow(change.root))
    if (!change.chain.includes(below)) await stopRun(below);
  return reasonToStop(change.run) ?? failRun(change, error);
}

/** One tick: wakes a probe for each endpoint that is due one, and the next few calls of each that is back. */
export async function wakeAfterOutages(store: Store): Promise<void> {
  const { db } = store;
  const now = Date.now();
  for (const outage of await db.selectFrom('outages').selectAll().execute()) {
    if (isDown(outage) && outage.probe_at > now) continue;
    const pace = Math.min(Math.floor(2 ** ((now - outage.since) / 1000)), MAX_WOKEN_A_TICK);
    const waiting = await nextWaiting(db, outage.topic, outage.failures > 0 ? 1 : pace);
    const { topic, woken_at, failed_at, since } = outage;
    if (waiting.length === 0) {
      if (Math.max(outage.probe_at, since) < now - FORGET_AFTER_MS)
        await db
          .deleteFrom('outages')
          .where((eb) => eb.and({ topic, failed_at, since }))
          .execute();
      continue;
    }
    // Whichever worker comes first makes the tick for all.
    const tick = db
      .updateTable('outages')
      .set({ woken_at: now })
      .where((eb) => eb.and({ topic, woken_at }));
    if (woken_at > now - OUTAGE_TICK_MS || (await tick.executeTakeFirst()).numUpdatedRows === 0n) continue;
    for (const { run_id, step } of waiting) {
      await store.changeRun(run_id, async (change) => {
        if (step === undefined) change.update({ wait_topic: null });
        else await writeStep(change, { step }, { wait_topic: null });
        // The full pace may be more than the workers can take.
        const isPaced = waiting.length === MAX_WOKEN_A_TICK;
        await change.tx.post([{ ...change.owner, message: { kind: 'wake', step } }], { isPaced });
      });
    }
  }
}

/** Calls that have been tried least go first, since the endpoint may refuse only the others. */
async function nextWaiting(
  db: Db,
  topic: string,
  limit: number,
): Promise<{ run_id: string; step?: number }[]> {
  const runs = await db
    .selectFrom('runs')
    .select('id as run_id')
    .where('wait_topic', '=', topic)
    .orderBy('id')
    .limit(limit)
    .execute();
  const calls = await db
    .selectFrom('steps')
    .select(['run_id', 'step'])
    .where('wait_topic', '=', topic)
    .orderBy('pauses')
    .orderBy('outage_since')
    .limit(limit - runs.length)
    .execute();
  return [...runs, ...calls];
}

export async function countOutages(db: Db): Promise<number> {
  const down = db.selectFrom('outages').where('failures', '>=', FAILURES_UNTIL_DOWN);
  return (await down.select((eb) => eb.fn.countAll<number>().as('count')).executeTakeFirstOrThrow()).count;
}
