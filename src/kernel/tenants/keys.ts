import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { durationMs, idOf, newId, timestamp } from '../../domain/scalars.js';
import { type ApiKey, DEFAULT_TENANT, type KeyQuery, type NewKey, type Token } from '../../domain/tenancy.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type KeyRow, pack, unpack } from '../../platform/store/tables.js';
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

/** The holder of a key that has been proved in some other way, unless it has been revoked since. */
export async function holderById(db: Db, keyId: string): Promise<Caller | undefined> {
  if (keyId === ROOT_CALLER.keyId) return ROOT_CALLER;
  return callerOf(await db.selectFrom('api_keys').selectAll().where('id', '=', keyId).executeTakeFirst());
}

/** The holders of the keys that have this name and are not revoked, newest first. */
export async function holdersNamed(db: Db, tenant: string, name: string): Promise<Caller[]> {
  const rows = await db
    .selectFrom('api_keys')
    .selectAll()
    .where((eb) => eb.and({ tenant, name }))
    .orderBy('id', 'desc')
    .execute();
  const isRoot = tenant === ROOT_CALLER.tenant && name === ROOT_CALLER.key;
  return [...rows.flatMap((row) => callerOf(row) ?? []), ...(isRoot ? [ROOT_CALLER] : [])];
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
    // Without the lock, two requests at once would both be audited as the one that revoked it.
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

// A session is the key that it came from in every way, and ends with it. So a browser never keeps a key.

const LIFETIMES = { link: durationMs('1h'), session: durationMs('30d') };
const PREFIX = 'pds_';

type Kind = keyof typeof LIFETIMES;

export async function issueToken(db: Db, kind: Kind, keyHash: string): Promise<Token> {
  const token = PREFIX + randomBytes(24).toString('hex');
  const expires_at = Date.now() + LIFETIMES[kind];
  await db.deleteFrom('sessions').where('expires_at', '<=', Date.now()).execute();
  await db
    .insertInto('sessions')
    .values({ hash: digest(token), kind, key_hash: keyHash, expires_at })
    .execute();
  return { token, expires_at: timestamp(expires_at) };
}

export interface Credential {
  keyHash: string;
  /** The hash of the token, if it is a session's. */
  session?: string;
}

export async function credentialOf(db: Db, bearer: string): Promise<Credential> {
  const hash = digest(bearer);
  const row =
    bearer.startsWith(PREFIX) &&
    (await db
      .selectFrom('sessions')
      .select('key_hash')
      .where((eb) => eb.and({ hash, kind: 'session' as const }))
      .where('expires_at', '>', Date.now())
      .executeTakeFirst());
  return row ? { keyHash: row.key_hash, session: hash } : { keyHash: hash };
}

/** Refuses a session, since a stolen one could otherwise renew itself for ever. */
export function requireKeyItself({ keyHash, session }: Credential): string {
  if (session) throw new Refusal('forbidden', 'This needs an API key, and not a session.');
  return keyHash;
}

export async function redeemLink(db: Db, token: string): Promise<Token> {
  const link = await db
    .deleteFrom('sessions')
    .where((eb) => eb.and({ hash: digest(token), kind: 'link' as const }))
    .where('expires_at', '>', Date.now())
    .returning('key_hash')
    .executeTakeFirst();
  if (!link)
    throw new Refusal(
      'unauthorized',
      'This link has been used, or has expired. `perdure console` prints a new one.',
    );
  return issueToken(db, 'session', link.key_hash);
}

export async function endSession(db: Db, { session }: Credential): Promise<void> {
  if (session) await db.deleteFrom('sessions').where('hash', '=', session).execute();
}
