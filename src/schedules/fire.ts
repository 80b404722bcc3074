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
import { findSchedule, totalNanosOf } from './manage.js';

/** Less than this buys no call worth making. */
const MIN_RUN_NANOS = usdToNanos(0.01);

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
  const { id, tenant, name, workflowId: workflow_id } = fire;
  await store.db
    .insertInto('schedule_fires')
    .values({ id, tenant, name, workflow_id, at: Date.now() })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  const update = (db: Db) => db.updateTable('schedule_fires').where('id', '=', id);

  // A caller's own keys cannot have a space in front.
  const key = ` schedule ${id}`;
  const earlier = await store.db
    .selectFrom('run_requests')
    .select('run_id')
    .where((eb) => eb.and({ tenant, idempotency_key: key }))
    .executeTakeFirst();
  try {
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
  return services.store.transact(async (tx) => {
    await tx.lockName(`schedules ${fire.tenant}`);
    const left = totalNanos - (await totalNanosOf(tx.db, fire)) + ((await fireRow(tx.db, fire))?.nanos ?? 0);
    const own = budget.max_usd === null ? Infinity : usdToNanos(budget.max_usd);
    if (left < Math.min(own, MIN_RUN_NANOS))
      throw new Refusal('quota_exceeded', 'The schedule has spent its max_total_usd.');
    const nanos = Math.min(left, own);
    await tx.db.updateTable('schedule_fires').set({ nanos }).where('id', '=', fire.id).execute();
    return nanos;
  });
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
  if (fire) await change.tellWorkflow({ kind: 'ended', workflowId: fire.workflow_id });
}
