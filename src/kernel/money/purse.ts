// A purse is one cap on many trees of runs. Each call is reserved against it, as against its run's own budget.
import { type Reservation, type Shortfall, lowerToFit } from '../../domain/budget.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import type { RunChange } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import { remember } from '../journal/progress.js';

export async function createPurse(db: Db, id: string, maxUsd: number): Promise<void> {
  await db
    .insertInto('purses')
    .values({ id, max_nanos: usdToNanos(maxUsd) })
    .execute();
}

/**
 * The call as the run's purse can pay for it, which may be with less output; or `held` while other calls hold what it
 * needs; or what is lacking. The answer stands until the transaction ends.
 */
export async function fitInPurse(
  change: RunChange,
  call: Reservation,
): Promise<Reservation | 'held' | Shortfall> {
  const { purse_id: id } = change.run;
  if (id === null) return call;
  // An update takes the row's lock on both databases.
  const { max_nanos, held_nanos, spent_nanos } = await change.db
    .updateTable('purses')
    .set({ id })
    .where('id', '=', id)
    .returningAll()
    .executeTakeFirstOrThrow();
  const room = max_nanos - spent_nanos;
  const fitted = call.price && (call.nanos <= room ? call : lowerToFit(call, room));
  if (fitted && fitted.nanos <= room) return fitted.nanos <= room - held_nanos ? fitted : 'held';
  const message = call.price
    ? `$${nanosToUsd(spent_nanos)} of the shared cap of $${nanosToUsd(max_nanos)} is spent, which leaves too little for the next call`
    : 'the model has no known price, so the shared cap in dollars cannot be kept';
  remember(change.root, { purseFault: message });
  return { limit: 'shared_usd', message };
}

export async function addToPurse({ db, run }: RunChange, held: number, spent = 0): Promise<void> {
  if (run.purse_id === null) return;
  await db
    .updateTable('purses')
    .set((eb) => ({ held_nanos: eb('held_nanos', '+', held), spent_nanos: eb('spent_nanos', '+', spent) }))
    .where('id', '=', run.purse_id)
    .execute();
}
