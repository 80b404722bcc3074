// OpenAI's SDKs send no idempotency key, but they do count their retries in a header.
import { randomUUID } from 'node:crypto';
import type { Store } from '../../store/store.js';

/** From the latest try. The SDKs give up on one after ten minutes. */
const KEPT_MS = 3_600_000;

/** A first try gets a new ticket. A retry gets that of the same request, if its reply never went out. */
export function takeTicket(store: Store, fingerprint: string, retries: number): Promise<string> {
  return store.transact(async (tx) => {
    const asked_at = Date.now();
    const { db } = tx;
    await tx.lockName(`chat ${fingerprint}`);
    // By the count, so that two requests which are alike do not both take one ticket.
    const earlier = await db
      .selectFrom('unanswered_chats')
      .select('id')
      .where('fingerprint', '=', fingerprint)
      .where('retries', '<', retries)
      .where('asked_at', '>', asked_at - KEPT_MS)
      .orderBy('asked_at', 'desc')
      .limit(1)
      .executeTakeFirst();
    const id = earlier?.id ?? randomUUID();
    await db
      .insertInto('unanswered_chats')
      .values({ id, fingerprint, retries, asked_at })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ retries, asked_at }))
      .execute();
    return id;
  });
}

/** So that it is deleted with the run. */
export async function tieTicket(store: Store, id: string, runId: string): Promise<void> {
  await store.transact(({ db }) =>
    db.updateTable('unanswered_chats').set({ run_id: runId }).where('id', '=', id).execute(),
  );
}

/** With any that nobody came back for. */
export async function dropTicket(store: Store, id: string): Promise<void> {
  await store.transact(({ db }) =>
    db
      .deleteFrom('unanswered_chats')
      .where((eb) => eb.or([eb('id', '=', id), eb('asked_at', '<', Date.now() - KEPT_MS)]))
      .execute(),
  );
}
