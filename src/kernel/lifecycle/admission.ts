import type { Parked, Stopped } from '../../domain/control.js';
import type { Wait } from '../../domain/wait.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import type { RunRow } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { markStarted, reasonToStop } from '../journal/progress.js';
import { parkRun, showRunWait } from '../journal/waits.js';
import { hold } from '../money/funds.js';
import { waitForPause } from '../policy/pauses.js';
import { waitToStart } from '../tenants/quotas.js';
import { takeTurn } from '../threads/line.js';
import type { LifecyclePlugin } from './plugin.js';

/** What a run needs first, and cannot be given in a transaction: its turn in its thread, or tools that must be looked up. */
export type Unready = { kind: 'in_line' | 'unequipped'; run: RunRow };

/** Does what `admit` has found that a run needs first. */
export class Admission {
  constructor(
    private readonly store: Store,
    private readonly plugins: readonly LifecyclePlugin[],
  ) {}

  /** Returns a verdict if the run must wait. */
  async makeReady({ kind, run }: Unready): Promise<Parked | Stopped | undefined> {
    if (kind === 'in_line') return takeTurn(this.store, run.id);
    for (const plugin of this.plugins) {
      const held = await plugin.equip?.(run);
      if (held) return held;
    }
    return undefined;
  }
}

/** Starts the run if it has not started. Returns why it cannot go on now, if it cannot. */
export async function admit(
  change: RunChange,
  config: Config,
): Promise<Stopped | Parked | Unready | undefined> {
  const stopped = reasonToStop(change.run);
  if (stopped) return stopped;
  const { not_before: startsAt } = change.run;
  if (startsAt !== null && startsAt > change.now) return parkRun(change, waitForStart(startsAt));
  if (change.run.in_line) return { kind: 'in_line', run: change.run };
  const paused = await waitForPause(change);
  if (paused) return parkRun(change, paused);
  await showRunWait(change, undefined);
  const queued = await waitToStart(change, config.quotasOf(change.run.tenant));
  if (queued) return hold(change, queued);
  markStarted(change);
  const { tools } = await definitionOf(change.db, change.run);
  return tools.some((tool) => config.tools.withTraits(tool).isPlaceholder)
    ? { kind: 'unequipped', run: change.run }
    : undefined;
}

export function waitForStart(until: number): Wait {
  return { kind: 'time', until, detail: 'its time to start' };
}
