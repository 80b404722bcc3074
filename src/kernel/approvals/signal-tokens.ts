// A Temporal signal says nothing of its sender. A token ties one to a key, for one approval or one run.
import { createHmac, timingSafeEqual } from 'node:crypto';
import { markRounded } from '../../domain/numbers.js';
import { Refusal } from '../../domain/refusal.js';
import type { Store } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import type { Caller } from '../tenants/caller.js';
import { digest, holderById } from '../tenants/keys.js';

export function signalTokenOf({ signalKey }: Store, subjectId: string, keyId: string): string {
  return `${keyId}.${createHmac('sha256', signalKey).update(`${subjectId} ${keyId}`).digest('hex')}`;
}

/**
 * The key that the token was shown to, or nothing if the signal needs no token and has none. Throws a `Refusal` if it is
 * not the token of `subject`, or the key is revoked. `source` says where a token is to be had.
 */
export async function senderOf(
  store: Store,
  { db, config }: { db: Db; config: Config },
  subject: { id: string; source: string },
  token: unknown,
): Promise<Caller | undefined> {
  // Every user of the machine can reach the embedded server. Who can reach another is the operator's choice.
  if (config.secrets.env.TEMPORAL_ADDRESS && token === undefined) return undefined;
  const text = typeof token === 'string' ? token : '';
  const [keyId = ''] = text.split('.');
  const [given, wanted] = [text, signalTokenOf(store, subject.id, keyId)].map((each) =>
    Buffer.from(digest(each)),
  ) as [Buffer, Buffer];
  const sender = timingSafeEqual(given, wanted) && (await holderById(db, keyId));
  if (!sender) throw new Refusal('forbidden', `The signal needs \`token\`: ${subject.source}.`);
  return sender;
}

/** Temporal's converter has parsed the signal, so a long number's digits are already lost. Throws a `Refusal`. */
export function requireUnrounded(body: object, field: string): void {
  if (JSON.stringify(body) !== JSON.stringify(body, (_key, value: unknown) => markRounded(value)))
    throw Refusal.ofField(field, 'a number has more digits than can be kept exactly; write it as a string');
}
