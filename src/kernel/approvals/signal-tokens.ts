// A Temporal signal says nothing of its sender. A token ties one to a key, for one approval.
import { createHmac, timingSafeEqual } from 'node:crypto';
import type { Approval } from '../../domain/approval.js';
import { Refusal } from '../../domain/refusal.js';
import type { Store } from '../../platform/store/store.js';
import type { ApprovalRow, Db } from '../../platform/store/tables.js';
import { type Caller, hasRole } from '../tenants/caller.js';
import { digest, holderById } from '../tenants/keys.js';
import { viewApproval } from './approvals.js';
import { requireDecider } from './vet-decision.js';

function tokenOf({ signalKey }: Store, approvalId: string, keyId: string): string {
  return `${keyId}.${createHmac('sha256', signalKey).update(`${approvalId} ${keyId}`).digest('hex')}`;
}

/** The approval as this key sees it: with a token, if it may decide it. */
export async function viewApprovalFor(
  store: Store,
  caller: Caller,
  approval: ApprovalRow,
): Promise<Approval> {
  const view = viewApproval(approval);
  if (approval.status !== 'pending' || !hasRole(caller, 'approve')) return view;
  try {
    await requireDecider(store.db, approval, caller);
  } catch (error) {
    if (error instanceof Refusal) return view;
    throw error;
  }
  return { ...view, signal_token: tokenOf(store, approval.id, caller.keyId) };
}

/** The key that the token was shown to. Throws a `Refusal` if it is not this approval's, or the key is revoked. */
export async function senderOf(store: Store, db: Db, approval: ApprovalRow, token: unknown): Promise<Caller> {
  const text = typeof token === 'string' ? token : '';
  const [keyId = ''] = text.split('.');
  const [given, wanted] = [text, tokenOf(store, approval.id, keyId)].map((each) =>
    Buffer.from(digest(each)),
  ) as [Buffer, Buffer];
  const sender = timingSafeEqual(given, wanted) && (await holderById(db, keyId));
  if (!sender)
    throw new Refusal(
      'forbidden',
      'The signal needs `token`: the approval’s `signal_token`, as a key that may decide it reads it.',
    );
  return sender;
}
