// The record of what remote agents have taken on, which is what lets a call outlive its worker.
import type { Updateable } from 'kysely';
import type { Store } from '../../../platform/store/store.js';
import type { Db, RemoteTaskRow } from '../../../platform/store/tables.js';

export async function findRemoteTask(
  db: Db,
  tenant: string,
  key: string | null,
): Promise<RemoteTaskRow | undefined> {
  if (key === null) return undefined;
  return db
    .selectFrom('remote_tasks')
    .selectAll()
    .where((eb) => eb.and({ tenant, idempotency_key: key }))
    .executeTakeFirst();
}

/** `answers` is the key of the call whose task this one takes over. */
export function saveRemoteTask(store: Store, row: RemoteTaskRow, answers: string | undefined): Promise<void> {
  return store.transact(async ({ db }) => {
    if (answers)
      await db
        .updateTable('remote_tasks')
        .set({ cancel_from: null })
        .where('idempotency_key', '=', answers)
        .execute();
    await db
      .insertInto('remote_tasks')
      .values(row)
      .onConflict((conflict) => conflict.column('idempotency_key').doUpdateSet(row))
      .execute();
  });
}

export async function updateRemoteTask(
  store: Store,
  row: RemoteTaskRow,
  patch: Updateable<RemoteTaskRow>,
): Promise<RemoteTaskRow> {
  await store.transact(({ db }) =>
    db.updateTable('remote_tasks').set(patch).where('idempotency_key', '=', row.idempotency_key).execute(),
  );
  return { ...row, ...patch };
}
