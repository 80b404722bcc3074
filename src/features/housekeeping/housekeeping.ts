import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { sql } from 'kysely';
import { durationMs } from '../../domain/scalars.js';
import { LiveConfig, dropUnusedAccounts, eraseThread, lockThreadName } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import { Workspaces } from '../../platform/workspace/workspaces.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { type Collected, collectBlobs } from './collect.js';
import { housekeepingSettings } from './settings.js';

const NAME = 'housekeeping';
const LEASE_MS = 300_000;
const RENEW_EVERY_MS = 30_000;
const THREADS_PER_READ = 100;

/** How often a worker looks whether a pass is due. */
const LOOK_EVERY_MS = 60_000;

export type Swept = Collected & { threads_deleted: number };

/** Deletes old threads, and collects the blobs that nothing uses. */
@Injectable()
export class Housekeeping implements WorkerPlugin {
  readonly chores = [
    new Chore(NAME, LOOK_EVERY_MS, (signal) =>
      this.sweep(durationMs(housekeepingSettings.of(this.live.current).every), signal),
    ),
  ];

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly workspaces: Workspaces,
    private readonly log: Log,
  ) {}

  /** One pass, unless another process is making one, or one has been made within `unlessWithinMs`. */
  async sweep(unlessWithinMs: number, stopping: AbortSignal): Promise<Swept | undefined> {
    const { store, log } = this;
    const { keep_runs, grace } = housekeepingSettings.of(this.live.current);
    return whileLeased(store.db, unlessWithinMs, async (lost) => {
      const signal = AbortSignal.any([lost, stopping]);
      const threads_deleted = keep_runs
        ? await deleteIdleThreads(store, this.workspaces, Date.now() - durationMs(keep_runs), signal)
        : 0;
      await dropUnusedAccounts(store.db);
      const collected = await collectBlobs(store, durationMs(grace), signal).finally(() => store.purge());
      const swept = { threads_deleted, ...collected };
      log.info(swept, 'housekeeping done');
      return swept;
    });
  }
}

async function whileLeased<T>(
  db: Db,
  unlessWithinMs: number,
  work: (lost: AbortSignal) => Promise<T>,
): Promise<T | undefined> {
  const holder = randomUUID();
  const now = Date.now();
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
    // A failed pass also counts as done, since a retry a minute later would fail again.
    await held.set({ until: 0, done_at: Date.now() }).execute();
  }
}

function threadsIdleSince(db: Db, time: number) {
  const recentRuns = db
    .selectFrom('runs')
    .select('runs.id')
    .where('thread_id', '=', sql.ref<string>('threads.id'))
    .where((eb) => eb.or([eb('ended_at', 'is', null), eb('ended_at', '>=', time)]));
  return db
    .selectFrom('threads')
    .select(['id', 'tenant'])
    .where('parent_thread_id', 'is', null)
    .where('created_at', '<', time)
    .where((eb) => eb.not(eb.exists(recentRuns)));
}

/** Deletes whole threads, since each run needs those before it. Returns how many it deleted. */
async function deleteIdleThreads(
  store: Store,
  workspaces: Workspaces,
  since: number,
  signal: AbortSignal,
): Promise<number> {
  let deleted = 0;
  for (let after = ''; ;) {
    const threads = await threadsIdleSince(store.db, since)
      .where('id', '>', after)
      .orderBy('id')
      .limit(THREADS_PER_READ)
      .execute();
    if (threads.length === 0) return deleted;
    for (const thread of threads) {
      await setImmediate(undefined, { signal });
      await store.transact(async (tx) => {
        await lockThreadName(tx, thread.id);
        if (!(await threadsIdleSince(tx.db, since).where('id', '=', thread.id).executeTakeFirst())) return;
        await eraseThread(tx.db, thread, undefined);
        deleted += 1;
      });
      workspaces.forget(thread.id);
      after = thread.id;
    }
  }
}
