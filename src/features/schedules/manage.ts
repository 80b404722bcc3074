import { Injectable } from '@nestjs/common';
import { sql } from 'kysely';
import { requirePrices } from '../../domain/budget.js';
import type { ScheduleRef } from '../../domain/control.js';
import { nextTime } from '../../domain/cron.js';
import type { JsonObject } from '../../domain/json.js';
import { nanosToUsd } from '../../domain/money.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { Name, timestamp } from '../../domain/scalars.js';
import {
  type Schedule,
  type ScheduleFire,
  type ScheduleQuery,
  ScheduleSettings,
} from '../../domain/schedule.js';
import { mergePatch } from '../../domain/thread.js';
import { parseOrRefuse } from '../../http/shared/dto.js';
import { type Caller, Freezer, audit, findThread } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type Db, type ScheduleRow, pack, unpack } from '../../platform/store/tables.js';

const MAX_SCHEDULES = 1000;

/** The `workflow_id` of a row that is no fire, but counts a replay towards the schedule's total. */
export const NO_WORKFLOW = '';

/** Newest first. */
const firesOf = (db: Db, { tenant, name }: ScheduleRef) =>
  db
    .selectFrom('schedule_fires')
    .selectAll()
    .where((eb) => eb.and({ tenant, name }))
    .where('workflow_id', '!=', NO_WORKFLOW)
    .orderBy('at', 'desc');

const schedulesOf = (db: Db, tenant: string) =>
  db
    .selectFrom('schedules')
    .selectAll()
    .where((eb) => eb.and({ tenant, is_deleted: 0 }));

export async function findSchedule(db: Db, { tenant, name }: ScheduleRef): Promise<ScheduleRow | undefined> {
  return Name.safeParse(name).success
    ? schedulesOf(db, tenant).where('name', '=', name).executeTakeFirst()
    : undefined;
}

async function requireSchedule(db: Db, schedule: ScheduleRef): Promise<ScheduleRow> {
  const row = await findSchedule(db, schedule);
  if (!row) throw new Refusal('not_found', `There is no schedule "${schedule.name}".`);
  return row;
}

/** Keeps each tenant's schedules. */
@Injectable()
export class Schedules {
  constructor(
    private readonly store: Store,
    private readonly freezer: Freezer,
  ) {}

  /** Only stores the schedule. A sweep tells Temporal, so this works while Temporal is down. */
  async save(by: Caller, name: string, settings: ScheduleSettings, ifVersion?: number): Promise<Schedule> {
    const { tenant, key, keyId: key_id } = by;
    // A submission that every fire would fail on is refused now.
    const {
      agent,
      context = {},
      thread_id,
      model,
      instructions,
      tools,
      budget,
      output_schema,
    } = settings.run;
    const overrides = { model, instructions, tools, budget, output_schema };
    const { definition } = await this.freezer.freeze({ tenant, by, agent, context, overrides });
    if (settings.max_total_usd !== undefined) requirePrices(definition);
    if (thread_id !== undefined) await findThread(this.store.db, tenant, thread_id);

    return this.store.transact(async (tx) => {
      const { db } = tx;
      await tx.lockName(`schedules ${tenant}`);
      if (ifVersion !== undefined && (await requireSchedule(db, { tenant, name })).version !== ifVersion)
        throw new Refusal('version_conflict', `The schedule "${name}" was changed meanwhile. Try again.`);
      const others = schedulesOf(db, tenant).where('name', '!=', name).clearSelect().select('name');
      const isFull = await others
        .limit(1)
        .offset(MAX_SCHEDULES - 1)
        .executeTakeFirst();
      if (isFull) throw new Refusal('invalid_request', `A tenant may have ${MAX_SCHEDULES} schedules.`);
      const fields = {
        key,
        key_id,
        is_deleted: 0 as const,
        updated_at: Date.now(),
        settings: pack(settings),
      };
      const row = await db
        .insertInto('schedules')
        .values({ tenant, name, version: 1, ...fields })
        .onConflict((conflict) =>
          conflict
            .columns(['tenant', 'name'])
            .doUpdateSet((eb) => ({ ...fields, version: eb('schedules.version', '+', 1) })),
        )
        .returningAll()
        .executeTakeFirstOrThrow();
      const data = { name, cron: settings.cron, agent, paused: settings.paused };
      await audit(db, { tenant, type: 'schedule.saved', by, data });
      return viewSchedule(db, row);
    });
  }

  /** Merges the patch into the schedule, so that its `context`, which callers are never shown, is kept. */
  async edit(by: Caller, name: string, patch: JsonObject): Promise<Schedule> {
    const { paused, ...others } = patch;
    if (typeof paused === 'boolean' && Object.keys(others).length === 0) return this.#pause(by, name, paused);
    const row = await requireSchedule(this.store.db, { tenant: by.tenant, name });
    const settings = parseOrRefuse(ScheduleSettings, mergePatch(unpack(row.settings), patch));
    return this.save(by, name, settings, row.version);
  }

  /** It checks nothing, so that a schedule whose agent has gone can still be paused. */
  #pause(by: Caller, name: string, paused: boolean): Promise<Schedule> {
    const { tenant } = by;
    return this.store.transact(async (tx) => {
      await tx.lockName(`schedules ${tenant}`);
      const row = await requireSchedule(tx.db, { tenant, name });
      const changed = {
        version: row.version + 1,
        updated_at: Date.now(),
        settings: pack({ ...unpack(row.settings), paused }),
      };
      await tx.db
        .updateTable('schedules')
        .set(changed)
        .where((eb) => eb.and({ tenant, name }))
        .execute();
      await audit(tx.db, { tenant, type: 'schedule.saved', by, data: { name, paused } });
      return viewSchedule(tx.db, { ...row, ...changed });
    });
  }

  delete(by: Caller, name: string): Promise<void> {
    const { tenant } = by;
    return this.store.transact(async (tx) => {
      await tx.lockName(`schedules ${tenant}`);
      const { version } = await requireSchedule(tx.db, { tenant, name });
      await tx.db
        .updateTable('schedules')
        .set({ is_deleted: 1, version: version + 1 })
        .where((eb) => eb.and({ tenant, name }))
        .execute();
      await audit(tx.db, { tenant, type: 'schedule.deleted', by, data: { name } });
    });
  }
}

export async function getSchedule(db: Db, schedule: ScheduleRef): Promise<Schedule> {
  return viewSchedule(db, await requireSchedule(db, schedule));
}

export async function listSchedules(
  db: Db,
  tenant: string,
  { limit, cursor = '' }: ScheduleQuery,
): Promise<Page<Schedule>> {
  const rows = await schedulesOf(db, tenant)
    .where('name', '>', cursor)
    .orderBy('name')
    .limit(limit + 1)
    .execute();
  const page = pageOf(rows, limit, ({ name }) => name);
  const data = [];
  for (const row of page.data) data.push(await viewSchedule(db, row));
  return { ...page, data };
}

/** Newest first. */
export async function listFires(
  db: Db,
  schedule: ScheduleRef,
  { limit, cursor }: OrdinalPageQuery,
): Promise<Page<ScheduleFire>> {
  await requireSchedule(db, schedule);
  const rows = await firesOf(db, schedule)
    .limit(limit + 1)
    .offset(cursor)
    .execute();
  const fires = rows.map(({ at, run_id, skipped }) => ({
    at: timestamp(at),
    run_id,
    skipped: unpack(skipped),
  }));
  return pageOf(fires, limit, () => cursor + limit);
}

export async function totalNanosOf(db: Db, { tenant, name }: ScheduleRef): Promise<number> {
  const sum = sql<number | null>`cast(sum(nanos) as bigint)`.as('sum');
  const fires = db.selectFrom('schedule_fires').where((eb) => eb.and({ tenant, name }));
  return (await fires.select(sum).executeTakeFirstOrThrow()).sum ?? 0;
}

/** What its live runs may still spend of what was set aside for them. */
async function reservedNanosOf(db: Db, { tenant, name }: ScheduleRef): Promise<number> {
  const live = await db
    .selectFrom('schedule_fires as fires')
    .innerJoin('runs', 'runs.id', 'fires.run_id')
    .select(['fires.nanos', 'runs.cost_nanos'])
    .where((eb) => eb.and({ 'fires.tenant': tenant, 'fires.name': name }))
    .where('runs.ended_at', 'is', null)
    .execute();
  return live.reduce((sum, { nanos, cost_nanos }) => sum + Math.max(0, (nanos ?? 0) - cost_nanos), 0);
}

async function viewSchedule(db: Db, row: ScheduleRow): Promise<Schedule> {
  const settings = unpack(row.settings);
  const { context: _context, ...run } = settings.run;
  const last = await firesOf(db, row).limit(1).executeTakeFirst();
  return {
    name: row.name,
    ...settings,
    run,
    next_run_at: settings.paused ? null : (nextTime(settings)?.toISOString() ?? null),
    last_skipped: unpack(last?.skipped ?? null),
    total_usd: nanosToUsd(await totalNanosOf(db, row)),
    reserved_usd: nanosToUsd(await reservedNanosOf(db, row)),
    updated_at: timestamp(row.updated_at),
  };
}
