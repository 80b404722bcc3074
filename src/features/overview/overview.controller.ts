import { Controller, Get } from '@nestjs/common';
import { sql } from 'kysely';
import { nanosToUsd } from '../../domain/money.js';
import { Overview } from '../../domain/overview.js';
import { timestamp } from '../../domain/scalars.js';
import type { Quotas } from '../../domain/tenancy.js';
import { WaitReason } from '../../domain/wait.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import { type Caller, LiveConfig } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type Db, unpack } from '../../platform/store/tables.js';

class OverviewDto extends dto(Overview) {}

@Controller('v1/overview')
export class OverviewController {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
  ) {}

  @Get()
  @Needs('read')
  @Operation(
    {
      summary: 'Count the live runs by what they wait for, and give the spend against the quotas',
      description:
        'The reply says since when runs have waited, and has the spend of this day and this month.',
    },
    OverviewDto,
  )
  async get(@Who() { tenant }: Caller): Promise<Overview> {
    const { db } = this.store;
    const countOf = async (status: 'running' | 'queued') =>
      (await realRuns(db, tenant).where('status', '=', status).executeTakeFirstOrThrow()).runs;
    return {
      running: await countOf('running'),
      queued: await countOf('queued'),
      waiting: await countWaits(db, tenant),
      spend: await sumSpend(db, tenant, this.live.current.quotasOf(tenant)),
    };
  }
}

function realRuns(db: Db, tenant: string) {
  return db
    .selectFrom('runs')
    .select((eb) => eb.fn.countAll<number>().as('runs'))
    .where('tenant', '=', tenant)
    .where('parent_run_id', 'is', null)
    .where('rehearsal', 'is', null);
}

async function countWaits(db: Db, tenant: string): Promise<Overview['waiting']> {
  const groups = await realRuns(db, tenant)
    .select((eb) => ['waiting_for', eb.fn.min<number>('waiting_since').as('since')])
    .where('waiting_since', 'is not', null)
    .groupBy('waiting_for')
    .execute();
  return WaitReason.options.flatMap((reason) => {
    const own = groups.filter(({ waiting_for }) => unpack(waiting_for).includes(reason));
    if (own.length === 0) return [];
    const runs = own.reduce((sum, group) => sum + group.runs, 0);
    return { waiting_for: reason, runs, since: timestamp(Math.min(...own.map(({ since }) => since))) };
  });
}

async function sumSpend(db: Db, tenant: string, quotas: Quotas): Promise<Overview['spend']> {
  const today = timestamp(Date.now()).slice(0, 10);
  const days = await db
    .selectFrom('usage')
    .select(['day', sql<number>`cast(sum(nanos) as bigint)`.as('nanos')])
    .select((eb) => eb.fn.max<number>('unpriced_calls').as('unpriced'))
    .where('tenant', '=', tenant)
    .where('day', '>=', `${today.slice(0, 8)}01`)
    .groupBy('day')
    .execute();
  return (['day', 'month'] as const).map((period) => {
    const own = days.filter(({ day }) => period === 'month' || day === today);
    return {
      period,
      cost_usd: nanosToUsd(own.reduce((sum, { nanos }) => sum + nanos, 0)),
      unpriced: own.some(({ unpriced }) => unpriced > 0),
      limit_usd: quotas[`usd_per_${period}`] ?? null,
    };
  });
}
