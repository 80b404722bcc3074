// Makes browsers' tokens, and recognizes them.
import { randomBytes } from 'node:crypto';
import { sql } from 'kysely';
import type { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { newId, timestamp } from '../../domain/scalars.js';
import type { Token } from '../../domain/tenancy.js';
import { type NewToken, type TokenTerms, lifeMs } from '../../domain/token.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';
import { audit } from './audit.js';
import { type Caller, hasRole } from './caller.js';
import { digest, holderById, holderOf } from './keys.js';

const PREFIX = 'pdt_';
const MINUTE_MS = 60_000;

export const TOKEN_HAS_ENDED = 'The token has expired, or its key has been revoked. Get a new one.';

export function createToken(
  store: Store,
  { caller, keyHash }: { caller: Caller; keyHash: string },
  { expires_in, ...asked }: z.output<typeof NewToken>,
): Promise<Token> {
  // A key must not gain a role by way of a token.
  if (asked.approve.length > 0 && !hasRole(caller, 'approve'))
    throw Refusal.ofField('approve', 'this needs a key with the role "approve"', 'forbidden');
  if (asked.show_tools && !hasRole(caller, 'read'))
    throw Refusal.ofField('show_tools', 'this needs a key with the role "read"', 'forbidden');

  const token = PREFIX + randomBytes(24).toString('hex');
  const now = Date.now();
  const terms: TokenTerms = { ...asked, id: newId('tok'), expires_at: now + lifeMs(expires_in) };
  const { id, agent, subject, approve, show_tools } = terms;
  const expires_at = timestamp(terms.expires_at);
  return store.transact(async ({ db }) => {
    await db.deleteFrom('tokens').where('expires_at', '<=', now).execute();
    await db
      .insertInto('tokens')
      .values({
        hash: digest(token),
        key_hash: keyHash,
        expires_at: terms.expires_at,
        minute_began_at: 0,
        requests: 0,
        terms: pack(terms),
      })
      .execute();
    await audit(db, {
      tenant: caller.tenant,
      type: 'token.created',
      by: caller,
      data: { id, agent, subject, approve, show_tools, expires_at },
    });
    return { token, expires_at };
  });
}

export function isToken(bearer: string): boolean {
  return bearer.startsWith(PREFIX) && /^[0-9a-f]{48}$/.test(bearer.slice(PREFIX.length));
}

/** Counts one request against the token's limit, and returns its holder, who has none of the key's roles. */
export async function admitToken(db: Db, rootKey: string, bearer: string): Promise<Caller> {
  const now = Date.now();
  const row = await db
    .selectFrom('tokens')
    .selectAll()
    .where('hash', '=', digest(bearer))
    .where('expires_at', '>', now)
    .executeTakeFirst();
  const maker = row && (await holderOf(db, rootKey, row.key_hash));
  if (!row || !maker) throw new Refusal('unauthorized', TOKEN_HAS_ENDED);

  const token = unpack(row.terms);
  const limit = token.requests_per_minute;
  // The count is in the store so that every process shares it. A request that is refused writes nothing.
  const isNewMinute = sql<boolean>`minute_began_at <= ${now - MINUTE_MS}`;
  const { numUpdatedRows } = await db
    .updateTable('tokens')
    .set({
      requests: sql`case when ${isNewMinute} then 1 else requests + 1 end`,
      minute_began_at: sql`case when ${isNewMinute} then ${now} else minute_began_at end`,
    })
    .where('hash', '=', row.hash)
    .where((eb) => eb.or([isNewMinute, eb('requests', '<', limit)]))
    .executeTakeFirst();
  if (numUpdatedRows === 0n) {
    const leftMs = row.minute_began_at + MINUTE_MS - now;
    throw Refusal.tooMany(
      `This token may make ${limit} requests a minute (requests_per_minute).`,
      leftMs > 0 ? leftMs : MINUTE_MS,
    );
  }
  return { ...maker, roles: [], token };
}

/** Whether the token with which a request began has since expired, or lost its key. */
export async function hasTokenEnded(db: Db, { token, keyId }: Caller): Promise<boolean> {
  return token !== undefined && (token.expires_at <= Date.now() || !(await holderById(db, keyId)));
}
