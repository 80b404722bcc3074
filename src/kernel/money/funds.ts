import {
  type Budget,
  type PlannedCall,
  type Reservation,
  type Shortfall,
  type Used,
  fitCall,
  lowerToFit,
  tokensOf,
} from '../../domain/budget.js';
import type { Parked, Stopped } from '../../domain/control.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import { durationMs } from '../../domain/scalars.js';
import type { RunChange } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { failRun, reasonToStop, refreshWaiting } from '../journal/progress.js';
import { stopRunsBelow } from '../journal/tree.js';
import { parkRun } from '../journal/waits.js';
import { type Delay, waitToCall } from '../tenants/quotas.js';
import { isBehindInLine, joinMoneyLine, leaveMoneyLine } from './ledger.js';
import { fitInPurse } from './purse.js';

/** Settling a charge wakes the runs that wait for money. This timer covers a wake-up that was lost. */
const IN_LINE_MS = 60_000;
/** Nothing wakes a run that waits for its purse, since the calls that hold it belong to other trees. */
const PURSE_HELD_MS = 500;

/** A limit that what is spent already rules the call out of, and the run whose limit it is. */
export interface LimitReached {
  shortfall: Shortfall;
  of: RunChange;
}

function spentBy({ cost_nanos, input_tokens, output_tokens, turns, working_ms }: RunRow): Used {
  return { nanos: cost_nanos, tokens: input_tokens + output_tokens, turns, workingMs: working_ms };
}

/** Spent or held, by the run and all below it. */
export function usedBy(run: RunRow): Used {
  const spent = spentBy(run);
  return { ...spent, nanos: spent.nanos + run.held_nanos, tokens: spent.tokens + run.held_tokens };
}

/** The most that a call may take under the budget of its run and of each above, were nothing held. */
export function fitInTree(
  change: RunChange,
  call: PlannedCall,
  { isTurn = true } = {},
): Reservation | LimitReached {
  let fitted: Reservation = { ...call, nanos: 0, timeLeftMs: null };
  for (const level of change.chain) {
    const spent = { ...spentBy(level.run), turns: level === change && isTurn ? level.run.turns : 0 };
    const fit = fitCall(unpack(level.run.budget), spent, { ...call, outputTokens: fitted.outputTokens });
    if ('limit' in fit) return { shortfall: fit, of: level };
    fitted = { ...fit, timeLeftMs: least([fit.timeLeftMs, fitted.timeLeftMs]) };
  }
  return fitted;
}

/** Whether calls in flight hold some of what this one needs. */
export function isHeldByOthers(change: RunChange, reservation: Reservation): boolean {
  return change.chain.some(({ run }) => {
    const [{ max_usd, max_tokens }, used] = [unpack(run.budget), usedBy(run)];
    return (
      (max_usd !== null && used.nanos + reservation.nanos > usdToNanos(max_usd)) ||
      used.tokens + tokensOf(reservation) > (max_tokens ?? Infinity)
    );
  });
}

/** What may be reserved now, in this transaction; or how long to wait; or what is lacking. */
export async function fund(
  change: RunChange,
  config: Config,
  fit: Reservation | LimitReached,
): Promise<Reservation | Delay | LimitReached> {
  // It waits in place of lowering its output: what is held is seldom spent in full.
  if (!('of' in fit) && (isBehindInLine(change) || isHeldByOthers(change, fit))) {
    joinMoneyLine(change);
    return { reason: 'held_money', ms: IN_LINE_MS };
  }
  await leaveMoneyLine(change);
  if ('of' in fit) return fit;
  const shared = await fitInPurse(change, fit);
  if (shared === 'held') return { reason: 'held_money', ms: PURSE_HELD_MS };
  if ('limit' in shared) return { shortfall: shared, of: change.root };
  for (let reservation = shared; ;) {
    const wait = await waitToCall(change, config.quotasOf(change.run.tenant), reservation);
    const lowered = wait?.roomNanos === undefined ? undefined : lowerToFit(reservation, wait.roomNanos);
    if (!lowered || lowered.nanos >= reservation.nanos) return wait ?? reservation;
    reservation = lowered;
  }
}

/** The run's budget as it would be if it alone were to spend all that is left above it. */
export function roomOf(change: RunChange): { budget: Budget; used: Used } {
  const [own, used] = [unpack(change.run.budget), spentBy(change.run)];
  if (!change.parent) return { budget: own, used };
  const tightest = (leftUnder: (budget: Budget, spent: Used) => number | null) =>
    least(change.chain.map(({ run }) => leftUnder(unpack(run.budget), spentBy(run))));
  const nanos = tightest(({ max_usd }, spent) =>
    max_usd === null ? null : usdToNanos(max_usd) - spent.nanos,
  );
  const tokens = tightest(({ max_tokens }, spent) =>
    max_tokens === null ? null : max_tokens - spent.tokens,
  );
  const ms = tightest(({ max_working_time: time }, spent) =>
    time === null ? null : durationMs(time) - spent.workingMs,
  );
  const budget = {
    ...own,
    max_usd: nanos === null ? null : nanosToUsd(used.nanos + nanos),
    max_tokens: tokens === null ? null : used.tokens + tokens,
    max_working_time: ms === null ? null : `${used.workingMs + ms}ms`,
  };
  return { budget, used };
}

function least(limits: (number | null)[]): number | null {
  const set = limits.filter((limit) => limit !== null);
  return set.length > 0 ? Math.min(...set) : null;
}

/** Pauses the run, or fails the one whose limit it is, with all below that. */
export async function fallShort(
  change: RunChange,
  { shortfall, of: owner }: LimitReached,
): Promise<Stopped | Parked> {
  // Nobody can top up a purse.
  if (unpack(owner.run.budget).on_exceeded === 'pause' && shortfall.limit !== 'shared_usd') {
    await showShortfall(change, shortfall);
    return { kind: 'parked', reason: 'budget' };
  }
  owner.emit('budget.exhausted', shortfall);
  const failed = failRun(owner, {
    code: 'budget_exceeded',
    message: `${shortfall.limit}: ${shortfall.message}`,
  });
  await stopRunsBelow(owner);
  return reasonToStop(change.run) ?? failed;
}

/** A quota never fails a run, and nor does money that is only held: they make it wait. */
export async function hold(change: RunChange, { reason, ms, shortfall }: Delay): Promise<Parked> {
  await showShortfall(change, shortfall);
  return shortfall
    ? { kind: 'parked', reason, retryAfterMs: Math.max(1, ms) }
    : parkRun(change, { kind: reason, recheckAt: change.now + ms });
}

export async function showShortfall(change: RunChange, shortfall: Shortfall | undefined): Promise<void> {
  const stored = shortfall ? pack(shortfall) : null;
  if (stored === change.run.shortfall) return;
  for (const each of change.chain) {
    if (shortfall && !unpack(each.run.waiting_for).includes('budget'))
      each.emit('budget.exhausted', shortfall);
  }
  change.update({ shortfall: stored });
  await refreshWaiting(change);
}
