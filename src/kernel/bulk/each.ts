import { Semaphore } from 'async-mutex';
import { Refusal } from '../../domain/refusal.js';

/** Enough to share the disk's syncs, and few enough to leave connections to everyone else. */
const AT_ONCE = 6;

/** Does the work for each item, a few at a time, and returns the results in order. */
export function mapInTurns<Item, Result>(
  items: Item[],
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const turns = new Semaphore(AT_ONCE);
  const all = Promise.all(items.map((item) => turns.runExclusive(() => work(item))));
  // After a fault, such as the loss of the database, the rest is not begun.
  return all.finally(() => turns.cancel());
}

/** One item's refusal is its outcome. Any other error ends the whole request. */
export function asOutcome(error: unknown): { code: string; message: string } {
  if (!(error instanceof Refusal) || error.status >= 500) throw error;
  return { code: error.code, message: error.message };
}
