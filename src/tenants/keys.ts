import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { type Page, pageOf } from '../domain/page.js';
import { Refusal } from '../domain/refusal.js';
import { idOf, newId, timestamp } from '../domain/scalars.js';
import { type ApiKey, DEFAULT_TENANT, type KeyQuery, type NewKey } from '../domain/tenancy.js';
import type { Store } from '../store/store.js';
import { pack, unpack } from '../store/stored.js';
import type { Db, KeyRow } from '../store/tables.js';
import { audit } from './audit.js';
import { type Caller, isOperator, scopeFor, tenantFor } from './caller.js';

/** The holder of `PERDURE_API_KEY`, which has no row. */
export const ROOT_CALLER: Caller = { tenant: DEFAULT_TENANT, keyId: 'root', key: 'admin', roles: ['admin'] };

export function generateKey(): string {
  return `pdr_${randomBytes(24).toString('hex')}`;
}

/** A key is random, so a fast hash is as safe as a slow one. */
export const digest = (key: string) => createHash('sha256').update(key).digest('hex');

/** Read for each request, so a revocation holds at once in every process. */
export async function holderOf(db: Db, rootKey: string, keyHash: string): Promise<Caller | undefined> {
  if (timingSafeEqual(Buffer.from(keyHash), Buffer.from(digest(rootKey)))) return ROOT_CALLER;
  return callerOf(await db.selectFrom('api_keys').selectAll().where('hash', '=', keyHash).executeTakeFirst());
}

/** For a key that has been proved in some other way. Nothing if it has been revoked since. */
export async function holderById(db: Db, keyId: string): Promise<Caller | undefined> {
  if (keyId === ROOT_CALLER.keyId) return ROOT_CALLER;
  return callerOf(await db.selectFrom('api_keys').selectAll().where('id', '=', keyId).executeTakeFirst());
}

function callerOf(row: KeyRow | undefined): Caller | undefined {
  return row?.revoked_at === null
    ? { tenant: row.tenant, keyId: row.id, key: row.name, roles: unpack(row.roles) }
    : undefined;
}

export function createKey(store: Store, caller: Caller, request: NewKey): Promise<ApiKey & { key: string }> {
  const [id, key, tenant, roles] = [
    newId('key'),
    generateKey(),
    tenantFor(caller, request.tenant),
    [...new Set(request.roles)],
  ];
  const name = request.name ?? id;
  const row = {
    id,
    tenant,
    name,
    roles: pack(roles),
    hash: digest(key),
    created_at: Date.now(),
    revoked_at: null,
  };
  return store.transact(async ({ db }) => {
    await db.insertInto('api_keys').values(row).execute();
    await audit(db, {
      tenant,
      type: 'key.created',
      by: caller,
      data: { id, name, roles, by_tenant: caller.tenant },
    });
    return { ...viewKey(row), key };
  });
}

export function revokeKey(store: Store, caller: Caller, id: string): Promise<ApiKey> {
  return store.transact(async (tx) => {
    const { db } = tx;
    // Or two requests at once would both be audited as the one that revoked it.
    await tx.lockName('key revocation');
    const row = idOf('key').safeParse(id).success
      ? await db.selectFrom('api_keys').selectAll().where('id', '=', id).executeTakeFirst()
      : undefined;
    if (!row || (row.tenant !== caller.tenant && !isOperator(caller)))
      throw new Refusal('not_found', `There is no key "${id}".`);
    if (row.revoked_at !== null) return viewKey(row);
    const revoked_at = Date.now();
    await db.updateTable('api_keys').set({ revoked_at }).where('id', '=', id).execute();
    await audit(db, {
      tenant: row.tenant,
      type: 'key.revoked',
      by: caller,
      data: { id, name: row.name, by_tenant: caller.tenant },
    });
    return viewKey({ ...row, revoked_at });
  });
}

export async function listKeys(
  db: Db,
  caller: Caller,
  { tenant, limit, cursor = '' }: KeyQuery,
): Promise<Page<ApiKey>> {
  const scope = scopeFor(caller, tenant);
  const query = db
    .selectFrom('api_keys')
    .selectAll()
    .where('id', '>', cursor)
    .orderBy('id')
    .limit(limit + 1);
  return pageOf(
    (await (scope === undefined ? query : query.where('tenant', '=', scope)).execute()).map(viewKey),
    limit,
    ({ id }) => id,
  );
}

function viewKey({ id, tenant, name, roles, created_at, revoked_at }: KeyRow): ApiKey {
  return {
    id,
    tenant,
    name,
    roles: unpack(roles),
    created_at: timestamp(created_at),
    revoked_at: timestamp(revoked_at),
  };
}
