import { randomBytes } from 'node:crypto';
import { Refusal } from '../domain/refusal.js';
import { durationMs, timestamp } from '../domain/scalars.js';
import type { Token } from '../domain/tenancy.js';
import type { Db } from '../store/tables.js';
import { digest } from './keys.js';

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

/** Or a stolen session could renew itself for ever. */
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
