import type { Fire } from '../domain/control.js';
import { nanosToUsd, usdToNanos } from '../domain/money.js';
import { Refusal } from '../domain/refusal.js';
import { hasEnded } from '../domain/run.js';
import { freezeRun } from '../runs/freeze.js';
import type { Services } from '../runs/services.js';
import { requestCancel } from '../runs/steer.js';
import { submitRun } from '../runs/submit.js';
import type { ScheduleRow } from '../store/integration-tables.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import type { Caller } from '../tenants/caller.js';
import { NO_WORKFLOW, findSchedule } from './manage.js';
import { allot } from './total.js';

/** A fire that still has no run after this long has lost its workflow, and must not hold up the later ones. */
const SUBMITTING_MS = 10 * 60_000;

const fireRow = (db: Db, { id }: Fire) =>
  db.selectFrom('schedule_fires').selectAll().where('id', '=', id).executeTakeFirst();
const callerOf = ({ tenant, key, key_id: keyId }: ScheduleRow): Caller => ({
  tenant,
  key,
  keyId,
  roles: [],
  isStanding: true,
});

/** Each part is safe to repeat. Returns whether a run is live, whose end will then be signalled. */
export async function startScheduledRun(services: Services, fire: Fire): Promise<boolean> {
  const { store } = services;
  const schedule = await findSchedule(store.db, fire);
  if (!schedule) return false;
  const { id, tenant, name } = fire;
  const update = (db: Db) => db.updateTable('schedule_fires').where('id', '=', id);

  // A caller's own keys cannot have a space in front.
  const key = ` schedule ${id}`;
  const earlier = await store.db
    .selectFrom('run_requests')
    .select('run_id')
    .where((eb) => eb.and({ tenant, idempotency_key: key }))
    .executeTakeFirst();
  try {
    if (!earlier) await recordFire(services, schedule, fire);
    const runId = earlier?.run_id ?? (await submit(services, schedule, fire, key));
    return await store.changeRun(runId, async ({ db, run }) => {
      await update(db)
        .set({ run_id: runId, skipped: null, ...(hasEnded(run) && { nanos: run.cost_nanos }) })
        .execute();
      return !hasEnded(run);
    });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    await update(store.db)
      .set({ nanos: 0, skipped: pack(error.message) })
      .execute();
    services.log.warn({ tenant, schedule: name }, `A scheduled run was skipped: ${error.message}`);
    return false;
  }
}

/** Throws a `Refusal` if the overlap rule skips it. The lock lets only one of several that come due together pass. */
async function recordFire({ store }: Services, schedule: ScheduleRow, fire: Fire): Promise<void> {
  const { id, tenant, name, workflowId: workflow_id } = fire;
  const overlap = await store.transact(async (tx) => {
    await tx.lockName(`schedules ${tenant}`);
    const why = unpack(schedule.settings).overlap === 'skip' ? await findOverlap(tx.db, fire) : undefined;
    const skipped = why === undefined ? null : pack(why);
    await tx.db
      .insertInto('schedule_fires')
      .values({ id, tenant, name, workflow_id, at: Date.now(), skipped })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ skipped }))
      .execute();
    return why;
  });
  if (overlap !== undefined) throw new Refusal('thread_busy', overlap);
}

/** Says what holds the schedule up, if its last run had not ended when this time came due. */
async function findOverlap(
  db: Db,
  { id, tenant, name, dueAt = Date.now() }: Fire,
): Promise<string | undefined> {
  const last = await db
    .selectFrom('schedule_fires as fires')
    .leftJoin('runs', 'runs.id', 'fires.run_id')
    .select(['fires.at', 'fires.run_id', 'runs.status', 'runs.waiting_for', 'runs.ended_at'])
    .where('fires.tenant', '=', tenant)
    .where('fires.name', '=', name)
    .where('fires.id', '!=', id)
    .where('fires.workflow_id', '!=', NO_WORKFLOW)
    .where('fires.skipped', 'is', null)
    .orderBy('fires.at', 'desc')
    .limit(1)
    .executeTakeFirst();
  if (!last) return undefined;
  if (last.run_id === null)
    return Date.now() - last.at < SUBMITTING_MS ? 'Its last run was still being submitted.' : undefined;
  const isDeleted = last.status === null;
  if (isDeleted || (last.ended_at ?? Infinity) <= dueAt) return undefined;
  const waits = (unpack(last.waiting_for) ?? []).join(' and ');
  return `Its last run, ${last.run_id}, ${waits ? `was waiting for ${waits}` : 'had not ended'}.`;
}

async function submit(services: Services, schedule: ScheduleRow, fire: Fire, key: string): Promise<string> {
  const { store } = services;
  const { run, max_total_usd: total } = unpack(schedule.settings);
  const revoked = store.db
    .selectFrom('api_keys')
    .select('id')
    .where('id', '=', schedule.key_id)
    .where('revoked_at', 'is not', null);
  if (await revoked.executeTakeFirst())
    throw new Refusal(
      'forbidden',
      'The key that saved this schedule has been revoked. Save it again with another.',
    );
  const budget =
    total === undefined
      ? run.budget
      : { ...run.budget, max_usd: nanosToUsd(await reserve(services, schedule, fire, usdToNanos(total))) };
  return submitRun(
    services,
    callerOf(schedule),
    { ...run, budget, metadata: { ...run.metadata, schedule: schedule.name } },
    key,
  );
}

/** The run's own cap, lowered to what the schedule has left. */
async function reserve(
  services: Services,
  schedule: ScheduleRow,
  fire: Fire,
  totalNanos: number,
): Promise<number> {
  const { agent, model, budget: asked, context = {} } = unpack(schedule.settings).run;
  const { budget } = await freezeRun(services, {
    tenant: fire.tenant,
    agent,
    context,
    overrides: { model, budget: asked },
  });
  return services.store.transact((tx) => allot(tx, fire, { totalNanos, maxUsd: budget.max_usd }));
}

/** For the overlap rule `replace`. Returns whether the run's end is still to come. */
export async function cancelScheduledRun({ store }: Services, fire: Fire): Promise<boolean> {
  const [schedule, row] = [await findSchedule(store.db, fire), await fireRow(store.db, fire)];
  const isLive =
    row?.run_id &&
    (await store.db
      .selectFrom('runs')
      .select('id')
      .where('id', '=', row.run_id)
      .where('ended_at', 'is', null)
      .executeTakeFirst());
  if (!schedule || !isLive) return false;
  await store.changeRun(isLive.id, async (change) => {
    if (!hasEnded(change.run)) await requestCancel(change, callerOf(schedule));
  });
  return true;
}

/** In the transaction that ends a run. */
export async function settleFire(change: RunChange): Promise<void> {
  const { db, run } = change;
  if (!hasEnded(run) || unpack(run.metadata).schedule === undefined) return;
  const fire = await db
    .updateTable('schedule_fires')
    .set({ nanos: run.cost_nanos })
    .where('run_id', '=', run.id)
    .returning('workflow_id')
    .executeTakeFirst();
  if (fire && fire.workflow_id !== NO_WORKFLOW)
    await change.tellWorkflow({ kind: 'ended', workflowId: fire.workflow_id });
}
