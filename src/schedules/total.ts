// Keeps a schedule's runs, with their top-ups and replays, within its `max_total_usd`.
import { nanosToUsd, usdToNanos } from '../domain/money.js';
import { Refusal } from '../domain/refusal.js';
import type { RunChange } from '../store/run-change.js';
import type { Transaction } from '../store/store.js';
import { pack, unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import { NO_WORKFLOW, findSchedule, totalNanosOf } from './manage.js';

/** Less than this buys no call worth making. */
const MIN_RUN_NANOS = usdToNanos(0.01);

interface FireRef {
  id: string;
  tenant: string;
  name: string;
}

/** Sets a run's cap aside, lowered to what the schedule has left, and returns it. Throws a `Refusal` if that is too little. */
export async function allot(
  tx: Transaction,
  fire: FireRef,
  { totalNanos, maxUsd }: { totalNanos: number; maxUsd: number | null },
): Promise<number> {
  const left = await leftFor(tx, fire, totalNanos);
  const own = maxUsd === null ? Infinity : usdToNanos(maxUsd);
  if (left < Math.min(own, MIN_RUN_NANOS))
    throw new Refusal('quota_exceeded', `The schedule "${fire.name}" has spent its max_total_usd.`);
  const nanos = Math.min(left, own);
  await setAside(tx.db, fire, nanos);
  return nanos;
}

/** Call before a run's cap changes. Throws a `Refusal` if the run's schedule has not that much left. */
export async function allotTopUp({ tx, run }: RunChange, maxUsd: number | null | undefined): Promise<void> {
  const fire = maxUsd === undefined ? undefined : await fireOf(tx.db, run.id);
  if (maxUsd === undefined || fire?.totalNanos === undefined) return;
  const left = await leftFor(tx, fire, fire.totalNanos);
  const isLowered = maxUsd !== null && maxUsd <= (unpack(run.budget).max_usd ?? Infinity);
  if (maxUsd === null || (usdToNanos(maxUsd) > left && !isLowered)) {
    const message = `the schedule "${fire.name}" has $${nanosToUsd(Math.max(0, left))} left for this run; raise its max_total_usd first`;
    throw Refusal.ofField('max_usd', message);
  }
  await setAside(tx.db, fire, usdToNanos(maxUsd));
}

/** Makes a new replay count towards the schedule of the run that it replays, with its cap lowered to what is left. */
export async function allotReplay(change: RunChange): Promise<void> {
  const { tx, run, now } = change;
  const original = run.replay_of === null ? undefined : await fireOf(tx.db, run.replay_of);
  if (!original) return;
  const { tenant, name, totalNanos } = original;
  const fire = { id: run.id, tenant, name };
  await tx.db
    .insertInto('schedule_fires')
    .values({ ...fire, workflow_id: NO_WORKFLOW, at: now, run_id: run.id })
    .execute();
  if (totalNanos === undefined) return;
  const budget = unpack(run.budget);
  const nanos = await allot(tx, fire, { totalNanos, maxUsd: budget.max_usd });
  change.update({ budget: pack({ ...budget, max_usd: nanosToUsd(nanos) }) });
}

async function fireOf(db: Db, runId: string): Promise<(FireRef & { totalNanos?: number }) | undefined> {
  const fire = await db
    .selectFrom('schedule_fires')
    .select(['id', 'tenant', 'name'])
    .where('run_id', '=', runId)
    .executeTakeFirst();
  const schedule = fire && (await findSchedule(db, fire));
  if (!fire || !schedule) return undefined;
  const total = unpack(schedule.settings).max_total_usd;
  return total === undefined ? fire : { ...fire, totalNanos: usdToNanos(total) };
}

/** What the schedule's other runs leave. The lock holds until the transaction ends. */
async function leftFor(tx: Transaction, fire: FireRef, totalNanos: number): Promise<number> {
  await tx.lockName(`schedules ${fire.tenant}`);
  const own = await tx.db
    .selectFrom('schedule_fires')
    .select('nanos')
    .where('id', '=', fire.id)
    .executeTakeFirst();
  return totalNanos - (await totalNanosOf(tx.db, fire)) + (own?.nanos ?? 0);
}

async function setAside(db: Db, { id }: FireRef, nanos: number): Promise<void> {
  await db.updateTable('schedule_fires').set({ nanos }).where('id', '=', id).execute();
}
