import type { Config } from '../config/config.js';
import type { Shortfall } from '../domain/budget.js';
import type { ModelVerdict, Stopped } from '../domain/control.js';
import { equip, isUnequipped } from '../remote/equip.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { type Wait, waitToStart } from '../tenants/quotas.js';
import { takeTurn } from '../threads/line.js';
import { definitionOf } from './definitions.js';
import type { Lack } from './funds.js';
import { doom, markStarted, reasonToStop, refreshWaiting } from './progress.js';
import type { Services } from './services.js';
import { stopRunsBelow } from './tree.js';

type Held = Extract<ModelVerdict, { kind: 'out_of_budget' }>;

/** What a run needs first, and cannot be given in a transaction: its turn in its thread, or its servers' tools. */
export type Unready = { kind: 'in_line' | 'unequipped'; run: RunRow };

/** Returns a verdict if the run must wait for it. */
export async function makeReady(services: Services, { kind, run }: Unready): Promise<Held | undefined> {
  if (kind === 'unequipped') await equip(services, run);
  else if (!(await takeTurn(services.store, run.id))) return { kind: 'out_of_budget' };
  return undefined;
}

/** Starts the run if it has not started. Returns why it cannot go on now, if it cannot. */
export async function admit(
  change: RunChange,
  config: Config,
): Promise<Stopped | Held | Unready | undefined> {
  const stopped = reasonToStop(change.run);
  if (stopped) return stopped;
  if (change.run.in_line) return { kind: 'in_line', run: change.run };
  const earlyMs = (change.run.not_before ?? 0) - change.now;
  if (earlyMs > 0) return hold(change, { ms: earlyMs });
  const queued = await waitToStart(change, config.quotasOf(change.run.tenant));
  if (queued) return hold(change, queued);
  markStarted(change);
  return isUnequipped(await definitionOf(change.db, change.run))
    ? { kind: 'unequipped', run: change.run }
    : undefined;
}

/** Pauses the run, or fails the one whose limit it is, with all below that. */
export async function fallShort(change: RunChange, { shortfall, of: owner }: Lack): Promise<Stopped | Held> {
  if (unpack(owner.run.budget).on_exceeded === 'pause') {
    await showShortfall(change, shortfall);
    return { kind: 'out_of_budget' };
  }
  owner.emit('budget.exhausted', shortfall);
  const failed = doom(owner, {
    code: 'budget_exceeded',
    message: `${shortfall.limit}: ${shortfall.message}`,
  });
  await stopRunsBelow(owner);
  return reasonToStop(change.run) ?? failed;
}

/** A quota never fails a run, and nor does money that is only held: they make it wait. */
export async function hold(change: RunChange, { ms, shortfall }: Wait): Promise<Held> {
  await showShortfall(change, shortfall);
  return { kind: 'out_of_budget', retryAfterMs: Math.max(1, ms) };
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
