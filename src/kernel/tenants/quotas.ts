import { type ExpressionBuilder, sql } from 'kysely';
import type { Reservation, Shortfall } from '../../domain/budget.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import { type Quotas, capsDollars } from '../../domain/tenancy.js';
import type { WaitKind } from '../../domain/wait.js';
import type { RunChange, Store, Transaction } from '../../platform/store/store.js';
import type { Db, Tables } from '../../platform/store/tables.js';
import { type Account, dayOf } from './usage.js';

const MINUTE_MS = 60_000;
/** How soon to look again when calls in flight are in the way, when a turn may have been missed, and for a raised quota. */
const [SOON_MS, QUEUE_MS, LATER_MS] = [1000, 15_000, 60_000];
const MAX_WOKEN = 16;

const UNPRICED_RECHECK_MS = 5 * 60_000;

/** Why a run must wait for room, and when to look again. */
export interface Delay {
  reason: WaitKind;
  ms: number;
  /** If the run should show as waiting: the money is spent, not only held. */
  shortfall?: Shortfall;
  /** With a shortfall: what a cheaper call could still have. */
  roomNanos?: number;
}

const sumOf = (column: string) => sql<number | null>`cast(sum(${sql.raw(column)}) as bigint)`.as('sum');

/** Sub-agents are part of their root, and count toward no quota on runs. Nor do runs that share a purse: they come a few at a time. */
function submittedRuns(db: Db, tenant: string) {
  return db
    .selectFrom('runs')
    .where('tenant', '=', tenant)
    .where('parent_run_id', 'is', null)
    .where('purse_id', 'is', null);
}

/** Whether nothing but a quota keeps a queued run from starting. One that is paused must not hold up the rest. */
function isDue(eb: ExpressionBuilder<Tables, 'runs'>) {
  return eb.and([
    eb('in_line', '=', 0),
    eb('wait_topic', 'is', null),
    eb(eb.fn.coalesce('not_before', eb.lit(0)), '<=', Date.now()),
  ]);
}

function queuedRuns(db: Db, tenant: string) {
  return submittedRuns(db, tenant).select('id').where('status', '=', 'queued').orderBy('id');
}

/** Throws a 429 if the tenant is submitting faster than it may, or has too much queued. */
export async function admitSubmission(tx: Transaction, tenant: string, quotas: Quotas): Promise<void> {
  const { submissions_per_minute: perMinute, queued_runs: maxQueued } = quotas;
  if (!perMinute && !maxQueued) return;
  await tx.lockName(`submissions ${tenant}`);
  const runs = submittedRuns(tx.db, tenant).select('created_at').orderBy('id', 'desc');
  const nthLatest = perMinute
    ? await runs
        .limit(1)
        .offset(perMinute - 1)
        .executeTakeFirst()
    : undefined;
  const waitMs = (nthLatest?.created_at ?? 0) + MINUTE_MS - Date.now();
  if (waitMs > 0)
    throw Refusal.tooMany(
      `This tenant may submit ${perMinute} runs a minute (submissions_per_minute).`,
      waitMs,
    );
  if (
    maxQueued &&
    (await queuedRuns(tx.db, tenant)
      .limit(1)
      .offset(maxQueued - 1)
      .executeTakeFirst())
  ) {
    throw Refusal.tooMany(`This tenant has ${maxQueued} runs waiting to start (queued_runs).`, QUEUE_MS);
  }
}

/** Queued runs start in the order that they came. A run has its place until it ends, also while it waits. */
export async function waitToStart(
  change: RunChange,
  { concurrent_runs: places }: Quotas,
): Promise<Delay | undefined> {
  const { id, tenant, status } = change.run;
  if (!places || status !== 'queued' || change.parent || change.run.purse_id !== null) return undefined;
  await change.lockName(`quotas ${tenant}`);
  const ahead = await submittedRuns(change.db, tenant)
    .select('id')
    .where((eb) =>
      eb.or([
        eb('status', 'in', ['running', 'waiting']),
        eb.and([eb('status', '=', 'queued'), isDue(eb), eb('id', '<', id)]),
      ]),
    )
    .limit(places)
    .execute();
  return ahead.length >= places ? { reason: 'queue', ms: QUEUE_MS } : undefined;
}

/** Wakes queued runs after a run has ended. Several are woken, since several may have ended at once. */
export async function wakeQueued(
  store: Store,
  tenant: string,
  { concurrent_runs: places }: Quotas,
): Promise<void> {
  if (!places) return;
  for (const { id } of await queuedRuns(store.db, tenant)
    .where(isDue)
    .limit(Math.min(places, MAX_WOKEN))
    .execute()) {
    await store.changeRun(id, (change) => change.wakeWorkflow());
  }
}

/** The lock lasts until the call's reservation is committed, so no two processes take the same room. */
export async function waitToCall(
  change: Account & Pick<Transaction, 'lockName'>,
  quotas: Quotas,
  call: Reservation,
): Promise<Delay | undefined> {
  if (!capsDollars(quotas) && !quotas.requests_per_minute && !quotas.tokens_per_minute) return undefined;
  await change.lockName(`quotas ${change.run.tenant}`);
  return (await waitForDollars(change, quotas, call)) ?? (await waitForRate(change, quotas, call));
}

async function waitForDollars(
  { db, run, now }: Account,
  quotas: Quotas,
  call: Reservation,
): Promise<Delay | undefined> {
  if (!capsDollars(quotas)) return undefined;
  // The quota was set after the run was submitted. Only its removal, or a replay with a price, helps.
  if (!call.price) {
    const limit = quotas.usd_per_day === undefined ? 'usd_per_month' : 'usd_per_day';
    const message = 'the model has no known price, so the tenant’s quota in dollars cannot be kept';
    return { reason: 'budget', ms: UNPRICED_RECHECK_MS, shortfall: { limit, message } };
  }
  if (call.nanos === 0) return undefined;
  // Holds first: one that is settled between the two reads is then counted twice, and not missed.
  const held = await db
    .selectFrom('ledger')
    .select(sumOf('nanos'))
    .where('tenant', '=', run.tenant)
    .where('state', '=', sql.lit('held'))
    .executeTakeFirstOrThrow();
  let wait: Delay | undefined;
  for (const [limit, since] of [
    ['usd_per_day', dayOf(now)],
    ['usd_per_month', `${dayOf(now).slice(0, 8)}01`],
  ] as const) {
    const usd = quotas[limit];
    if (usd === undefined) continue;
    const { sum } = await db
      .selectFrom('usage')
      .select(sumOf('nanos'))
      .where('tenant', '=', run.tenant)
      .where('day', '>=', since)
      .executeTakeFirstOrThrow();
    const room = usdToNanos(usd) - (sum ?? 0);
    if (call.nanos > room) {
      const message = `the tenant has spent $${nanosToUsd(sum ?? 0)} of $${usd}, and the next call may cost $${nanosToUsd(call.nanos)}`;
      return { reason: 'budget', ms: LATER_MS, shortfall: { limit, message }, roomNanos: room };
    }
    if (call.nanos > room - (held.sum ?? 0)) wait = { reason: 'held_money', ms: SOON_MS };
  }
  return wait;
}

async function waitForRate(
  { db, run, now }: Account,
  quotas: Quotas,
  call: Reservation,
): Promise<Delay | undefined> {
  // Runs that share a purse are background work, and leave half of each rate to the rest.
  const share = run.purse_id === null ? 1 : 0.5;
  const maxRequests = (quotas.requests_per_minute ?? Infinity) * share;
  const maxTokens = (quotas.tokens_per_minute ?? Infinity) * share;
  if (maxRequests === Infinity && maxTokens === Infinity) return undefined;
  const recent = await db
    .selectFrom('ledger')
    .select((eb) => [
      eb.fn.countAll<number>().as('requests'),
      eb.fn.min<number | null>('at').as('oldest'),
      sumOf('input_tokens + output_tokens'),
      sql<number>`count(case when state = 'held' then 1 end)`.as('held'),
    ])
    .where('tenant', '=', run.tenant)
    .where('at', '>', now - MINUTE_MS)
    .executeTakeFirstOrThrow();
  const untilOldestLapses: Delay = { reason: 'rate_limit', ms: (recent.oldest ?? now) + MINUTE_MS - now };
  if (recent.requests >= maxRequests) return untilOldestLapses;
  // A call that is larger than the whole quota goes when it has the minute to itself, or it never would.
  if (!recent.sum || recent.sum + call.inputTokens + call.outputTokens <= maxTokens) return undefined;
  return recent.held > 0 ? { reason: 'rate_limit', ms: SOON_MS } : untilOldestLapses;
}
