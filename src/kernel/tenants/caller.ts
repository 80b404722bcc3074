import { Refusal } from '../../domain/refusal.js';
import { DEFAULT_TENANT, type Role } from '../../domain/tenancy.js';
import type { TokenTerms } from '../../domain/token.js';

/** Who is asking. */
export interface Caller {
  tenant: string;
  keyId: string;
  /** The key's name. */
  key: string;
  roles: Role[];
  /** It only repeats what was checked when it was saved: a schedule, or a trigger of the config. */
  isStanding?: true;
  /** It is a browser with a token that this key made. It then has no roles. */
  token?: TokenTerms;
}

export function isOperator({ tenant, roles }: Caller): boolean {
  return tenant === DEFAULT_TENANT && roles.includes('admin');
}

export function hasRole({ roles }: Caller, role: Role): boolean {
  return roles.includes(role) || roles.includes('admin');
}

/** Whether the caller may give a run looser terms than its agent has. */
export function mayLoosenTerms(caller: Caller): boolean {
  return caller.isStanding === true || hasRole(caller, 'admin');
}

export function requireRole(caller: Caller, role: Role): void {
  if (!hasRole(caller, role)) throw new Refusal('forbidden', `This needs a key with the role "${role}".`);
}

export function requireOperator(caller: Caller): void {
  if (!isOperator(caller))
    throw new Refusal('forbidden', `This needs an admin key of the tenant "${DEFAULT_TENANT}".`);
}

/** The tenant that a request is about. Only an operator may name another than its own. */
export function tenantFor(caller: Caller, named: string | undefined): string {
  if (named !== undefined && named !== caller.tenant) requireOperator(caller);
  return named ?? caller.tenant;
}

/** The tenant that a list is limited to. An operator who names none sees every tenant. */
export function scopeFor(caller: Caller, named: string | undefined): string | undefined {
  return named === undefined && isOperator(caller) ? undefined : tenantFor(caller, named);
}
