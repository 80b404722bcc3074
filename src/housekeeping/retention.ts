import { setImmediate } from 'node:timers/promises';
import type { Services } from '../runs/services.js';
import type { Db } from '../store/tables.js';
import { eraseThread } from '../threads/delete.js';
import { lockThreadName } from '../threads/find.js';

const THREADS_PER_READ = 100;

function threadsIdleSince(db: Db, time: number) {
  return db
    .selectFrom('threads')
    .select(['id', 'tenant'])
    .where('parent_thread_id', 'is', null)
    .where('created_at', '<', time)
    .where((outer) =>
      outer.not(
        outer.exists(
          outer
            .selectFrom('runs')
            .select('runs.id')
            .whereRef('thread_id', '=', 'threads.id')
            .where((eb) => eb.or([eb('ended_at', 'is', null), eb('ended_at', '>=', time)])),
        ),
      ),
    );
}

/** Whole threads, since each run needs those before it. Returns how many. */
export async function deleteIdleThreads(
  { store, workspaces }: Services,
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
