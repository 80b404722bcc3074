// A person who decides from a chat or an email stands for a key, which is known by its name.
import { Refusal } from '../../domain/refusal.js';
import { type Caller, hasRole, holdersNamed, requireDecider } from '../../kernel/index.js';
import type { ApprovalRow, Db } from '../../platform/store/tables.js';

/** The keys of this name that may decide approvals at all, newest first. Throws a `Refusal` if there is none. */
export async function approvingKeysNamed(
  db: Db,
  tenant: string,
  name: string,
): Promise<[Caller, ...Caller[]]> {
  const holders = await holdersNamed(db, tenant, name);
  const [newest, ...older] = holders.filter((holder) => hasRole(holder, 'approve'));
  if (newest) return [newest, ...older];
  throw new Refusal(
    'forbidden',
    holders.length > 0
      ? `The key "${name}" lacks the role "approve".`
      : `The tenant "${tenant}" has no key named "${name}", or it has been revoked.`,
  );
}

/**
 * The key as which `name` decides this approval. Throws a `Refusal` if it may not. While a key is being replaced, both
 * must be allowed, or whoever submitted a run with the old one could approve it with the new.
 */
export async function approverNamed(db: Db, approval: ApprovalRow, name: string): Promise<Caller> {
  const keys = await approvingKeysNamed(db, approval.tenant, name);
  for (const key of keys) await requireDecider(db, approval, key);
  return keys[0];
}
