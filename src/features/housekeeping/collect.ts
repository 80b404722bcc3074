import { Refusal } from '../../domain/refusal.js';
import { DEFINITION_TOUCH_MS } from '../../kernel/index.js';
import { TRASH } from '../../platform/store/blobs.js';
import type { Listed } from '../../platform/store/objects/objects.js';
import type { Store } from '../../platform/store/store.js';
import { Reachable } from './reachable.js';

/** A newer blob is most likely about to be recorded. */
const YOUNG_MS = 3_600_000;
const BLOB_KEY = /^(trash\/)?([\da-f]{2})\/([\da-f]{62})$/;

export interface Collected {
  blobs_trashed: number;
  blobs_deleted: number;
  bytes_deleted: number;
}

/**
 * Moves unused blobs to the trash, where they can still be read, and deletes those that a later pass finds
 * unused again. So a pass that is wrong about one, because a run took it up meanwhile, does no harm.
 */
export async function collectBlobs(store: Store, graceMs: number, signal: AbortSignal): Promise<Collected> {
  const { objects } = store.blobs;
  if (!(await store.ownsBlobs()))
    throw new Refusal(
      'storage_unavailable',
      `${objects.where} belongs to another database, so nothing in it is collected. Give each installation its own.`,
    );
  const startedAt = Date.now();
  const used = await Reachable.find(store.db, store.blobs, signal);
  // Whatever was under a missing node would look unused, though a restored node would need it.
  if (used.missing.length > 0)
    throw new Refusal(
      'storage_unavailable',
      `${used.missing.length} blobs are missing, such as ${used.missing[0]}, so nothing is collected. Restore them, or delete their threads.`,
    );
  await dropDefinitions(store, used, startedAt - DEFINITION_TOUCH_MS - graceMs);

  const collected = { blobs_trashed: 0, blobs_deleted: 0, bytes_deleted: 0 };
  const unused: Listed[] = [];
  for await (const object of objects.list()) {
    signal.throwIfAborted();
    const { key, modifiedAt, size } = object;
    const [, isTrashed, head, tail] = BLOB_KEY.exec(key) ?? [];
    const isUsed = used.has(`${head}${tail}`);
    const ageMs = startedAt - modifiedAt;
    if (isUsed && isTrashed) {
      await objects.move(key, key.slice(TRASH.length));
    } else if (!isUsed && (isTrashed || object.isSpooled) && ageMs >= graceMs) {
      await objects.remove(key);
      collected.blobs_deleted += 1;
      collected.bytes_deleted += size;
    } else if (!isUsed && head && !isTrashed && ageMs >= Math.min(YOUNG_MS, graceMs)) {
      unused.push(object);
    }
  }
  // Trashing comes last, or a deletion above could take a blob that had just replaced an older copy.
  for (const { key } of unused) {
    signal.throwIfAborted();
    await objects.move(key, TRASH + key);
    collected.blobs_trashed += 1;
  }
  return collected;
}

/** Deletes unused definitions, since they hold what submissions added to their instructions. */
async function dropDefinitions({ db }: Store, used: Reachable, before: number): Promise<void> {
  const old = db.selectFrom('definitions').select(['tenant', 'hash']).where('used_at', '<', before);
  for (const { tenant, hash } of await old.execute()) {
    if (used.definitions.has(`${tenant} ${hash}`)) continue;
    await db
      .deleteFrom('definitions')
      .where((eb) => eb.and({ tenant, hash }))
      .where('used_at', '<', before)
      .execute();
  }
}
