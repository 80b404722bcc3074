import { Injectable } from '@nestjs/common';
import type { BudgetChange } from '../../domain/budget.js';
import type { Activities, Fire } from '../../domain/control.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { type Caller, Freezer, Submissions, requestCancel } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Log } from '../../platform/service/log.js';
import { type RunChange, Store, type Transaction } from '../../platform/store/store.js';
import { type Db, type ScheduleRow, pack, unpack } from '../../platform/store/tables.js';
import { TemporalAccess } from '../../platform/temporal/link.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { NO_WORKFLOW, findSchedule, totalNanosOf } from './manage.js';
import { syncSchedules } from './sync.js';

/** A fire that still has no run after this long has lost its workflow, and must not hold up the later ones. */
const SUBMITTING_MS = 10 * 60_000;
/** Less than this buys no call worth making. */
const MIN_RUN_NANOS = usdToNanos(0.01);

const callerOf = ({ tenant, key, key_id: keyId }: ScheduleRow): Caller => ({
  tenant,
  key,
  keyId,
  roles: [],
  isStanding: true,
});

/** Starts a run each time that a schedule comes due, and keeps Temporal's schedules like the store's. */
@Injectable()
export class Fires implements WorkerPlugin {
  readonly activities: Partial<Activities> = {
    startScheduledRun: (fire) => this.start(fire),
    cancelScheduledRun: (fire) => this.cancel(fire),
  };
  readonly chores = [new Chore('schedules', 1000, () => syncSchedules(this.store.db, this.temporal.link))];
  readonly onReplay = allotReplay;
  readonly onBudgetChange = (change: RunChange, { max_usd }: BudgetChange) => allotTopUp(change, max_usd);
  readonly onRunEnd = settleFire;

  constructor(
    private readonly store: Store,
    private readonly freezer: Freezer,
    private readonly submissions: Submissions,
    private readonly temporal: TemporalAccess,
    private readonly log: Log,
  ) {}

  /** Each part is safe to repeat. Returns whether a run is live, whose end will then be signalled. */
  async start(fire: Fire): Promise<boolean> {
    const { store } = this;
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
      if (!earlier) await this.#record(schedule, fire);
      const runId = earlier?.run_id ?? (await this.#submit(schedule, fire, key));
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
      this.log.warn({ tenant, schedule: name }, `A scheduled run was skipped: ${error.message}`);
      return false;
    } finally {
      store.announce(tenant, 'schedules');
    }
  }

  /** Throws a `Refusal` if the overlap rule skips it. The lock lets only one of several that come due together pass. */
  async #record(schedule: ScheduleRow, fire: Fire): Promise<void> {
    const { id, tenant, name, workflowId: workflow_id } = fire;
    const overlap = await this.store.transact(async (tx) => {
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

  async #submit(schedule: ScheduleRow, fire: Fire, key: string): Promise<string> {
    const { run, max_total_usd: total } = unpack(schedule.settings);
    const revoked = this.store.db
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
        : { ...run.budget, max_usd: nanosToUsd(await this.#reserve(schedule, fire, usdToNanos(total))) };
    const metadata = { ...run.metadata, schedule: schedule.name };
    return this.submissions.submit(callerOf(schedule), { ...run, budget, metadata }, key);
  }

  /** The run's own cap, lowered to what the schedule has left. */
  async #reserve(schedule: ScheduleRow, fire: Fire, totalNanos: number): Promise<number> {
    const { agent, model, budget: asked, context = {} } = unpack(schedule.settings).run;
    const overrides = { model, budget: asked };
    const { budget } = await this.freezer.freeze({ tenant: fire.tenant, agent, context, overrides });
    return this.store.transact((tx) => allot(tx, fire, { totalNanos, maxUsd: budget.max_usd }));
  }

  /** For the overlap rule `replace`. Returns whether the run's end is still to come. */
  async cancel(fire: Fire): Promise<boolean> {
    const { store } = this;
    const schedule = await findSchedule(store.db, fire);
    const liveRun = await store.db
      .selectFrom('schedule_fires as fires')
      .innerJoin('runs', 'runs.id', 'fires.run_id')
      .select('runs.id')
      .where('fires.id', '=', fire.id)
      .where('runs.ended_at', 'is', null)
      .executeTakeFirst();
    if (!schedule || !liveRun) return false;
    await store.changeRun(liveRun.id, async (change) => {
      if (!hasEnded(change.run)) await requestCancel(change, callerOf(schedule));
    });
    return true;
  }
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

/** Records a scheduled run's cost, and tells its workflow, in the transaction that ends the run. */
async function settleFire(change: RunChange): Promise<void> {
  const { db, run } = change;
  if (unpack(run.metadata).schedule === undefined) return;
  const fire = await db
    .updateTable('schedule_fires')
    .set({ nanos: run.cost_nanos })
    .where('run_id', '=', run.id)
    .returning('workflow_id')
    .executeTakeFirst();
  if (fire && fire.workflow_id !== NO_WORKFLOW)
    await change.tellWorkflow({ kind: 'ended', workflowId: fire.workflow_id });
}

type FireRef = Pick<Fire, 'id' | 'tenant' | 'name'>;

/** Sets a run's cap aside, lowered to what the schedule has left, and returns it. Throws a `Refusal` if that is too little. */
async function allot(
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
async function allotTopUp({ tx, run }: RunChange, maxUsd: number | null | undefined): Promise<void> {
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
async function allotReplay(change: RunChange): Promise<void> {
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
