import { randomUUID } from 'node:crypto';
import { durationMs } from '../domain/scalars.js';
import type { Services } from '../runs/services.js';
import type { Db } from '../store/tables.js';
import { type Collected, collectBlobs } from './collect.js';
import { deleteIdleThreads } from './retention.js';

const NAME = 'housekeeping';
const [LEASE_MS, RENEW_EVERY_MS] = [300_000, 30_000];

export type Swept = Collected & { threads_deleted: number };

/** One pass, unless another process is making one, or one has been made within `unlessWithinMs`. */
export async function keepHouse(
  services: Services,
  unlessWithinMs: number,
  stopping: AbortSignal,
): Promise<Swept | undefined> {
  const { store, config, log } = services;
  const { keep_runs, grace } = config.file.housekeeping;
  return whileLeased(store.db, unlessWithinMs, async (lost) => {
    const signal = AbortSignal.any([lost, stopping]);
    const threads_deleted = keep_runs
      ? await deleteIdleThreads(services, Date.now() - durationMs(keep_runs), signal)
      : 0;
    const collected = await collectBlobs(store, durationMs(grace), signal).finally(() => store.purge());
    const swept = { threads_deleted, ...collected };
    log.info(swept, 'housekeeping done');
    return swept;
  });
}

async function whileLeased<T>(
  db: Db,
  unlessWithinMs: number,
  work: (lost: AbortSignal) => Promise<T>,
): Promise<T | undefined> {
  const [holder, now] = [randomUUID(), Date.now()];
  // A new installation has nothing to tidy yet.
  await db
    .insertInto('leases')
    .values({ name: NAME, holder: '', until: 0, done_at: now })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  const lease = db.updateTable('leases').where('name', '=', NAME);
  const taking = lease
    .set({ holder, until: now + LEASE_MS })
    .where('until', '<', now)
    .where('done_at', '<=', now - unlessWithinMs);
  if ((await taking.executeTakeFirst()).numUpdatedRows === 0n) return undefined;

  const held = lease.where('holder', '=', holder);
  const lost = new AbortController();
  const renew = async () => {
    if ((await held.set({ until: Date.now() + LEASE_MS }).executeTakeFirst()).numUpdatedRows === 0n)
      lost.abort();
  };
  const renewal = setInterval(() => void renew().catch(() => lost.abort()), RENEW_EVERY_MS);
  try {
    return await work(lost.signal);
  } finally {
    clearInterval(renewal);
    // Also after a failure, which the next minute would only repeat.
    await held.set({ until: 0, done_at: Date.now() }).execute();
  }
}
