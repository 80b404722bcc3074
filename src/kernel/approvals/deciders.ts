// Who may decide an approval.
import { APPROVAL_KINDS } from '../../domain/approval.js';
import type { AgentDefinition } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import type { TokenTerms } from '../../domain/token.js';
import { type ApprovalRow, type Db, unpack } from '../../platform/store/tables.js';
import { definitionOf } from '../journal/definitions.js';
import { type Caller, hasRole } from '../tenants/caller.js';

/** What a run adds to the rules of its approvals. */
export interface RunTerms {
  definition: AgentDefinition;
  /** Under `separate_approver`: the ids of the keys that may not decide. */
  submitters?: string[];
}

/** By run. It takes at most three queries for any number of approvals, as definitions are cached. */
export async function termsOfRuns(db: Db, approvals: ApprovalRow[]): Promise<Map<string, RunTerms>> {
  const read = async (ids: string[]) =>
    ids.length === 0
      ? []
      : db
          .selectFrom('runs')
          .select(['id', 'tenant', 'lineage', 'definition_hash'])
          .where('id', 'in', [...new Set(ids)])
          .execute();
  const runs = await read(approvals.map(({ run_id }) => run_id));
  const above = await read(runs.flatMap(({ lineage }) => unpack(lineage)));
  const definitions = new Map<string, AgentDefinition>();
  for (const run of [...runs, ...above]) definitions.set(run.id, await definitionOf(db, run));

  const separatedRoots = new Map<string, string>();
  for (const { id, lineage } of runs) {
    const chain = [...unpack(lineage), id];
    if (chain.some((each) => definitions.get(each)?.approval.separate_approver))
      separatedRoots.set(id, chain[0] ?? id);
  }
  const requests =
    separatedRoots.size === 0
      ? []
      : await db
          .selectFrom('run_requests')
          .select(['run_id', 'submitters'])
          .where('run_id', 'in', [...new Set(separatedRoots.values())])
          .execute();
  const submitters = new Map(requests.map((request) => [request.run_id, unpack(request.submitters)]));
  return new Map(
    [...definitions].map(([id, definition]) => [
      id,
      { definition, submitters: submitters.get(separatedRoots.get(id) ?? '') },
    ]),
  );
}

export async function mayDecide(db: Db, approval: ApprovalRow, caller: Caller): Promise<boolean> {
  return isDecider((await termsOfRuns(db, [approval])).get(approval.run_id), approval, caller);
}

export function isDecider(terms: RunTerms | undefined, approval: ApprovalRow, caller: Caller): boolean {
  const hasStanding = caller.token !== undefined || hasRole(caller, 'approve');
  return hasStanding && objectionTo(terms, approval, caller) === undefined;
}

/** Throws a `Refusal` unless the approval's rules let this caller decide it. */
export async function requireDecider(
  db: Db,
  approval: ApprovalRow,
  caller: Caller | undefined,
): Promise<void> {
  const objection = objectionTo((await termsOfRuns(db, [approval])).get(approval.run_id), approval, caller);
  if (objection) throw new Refusal('forbidden', objection);
}

export function requireApprover(approvers: string[] | undefined, caller: Caller | undefined): void {
  const objection = objectionOfApprovers(approvers, caller);
  if (objection) throw new Refusal('forbidden', objection);
}

const NOT_FOR_TOKENS = 'This token may not decide this. It waits for someone with an API key.';

function objectionTo(terms: RunTerms | undefined, approval: ApprovalRow, caller: Caller | undefined) {
  if (!terms) return 'Its run has been deleted.';
  if (caller?.token && !isLeftTo(caller.token, approval)) return NOT_FOR_TOKENS;
  const objection = objectionOfApprovers(unpack(approval.approvers), caller);
  if (objection || !terms.submitters || !APPROVAL_KINDS[approval.kind].isGate) return objection;
  if (caller?.token) return NOT_FOR_TOKENS;
  return caller && !terms.submitters.includes(caller.keyId)
    ? undefined
    : 'This must be decided by another key than the one that submitted the run.';
}

function objectionOfApprovers(approvers: string[] | null | undefined, caller: Caller | undefined) {
  return !approvers || (caller && (approvers.includes(caller.key) || approvers.includes(caller.keyId)))
    ? undefined
    : `Only these keys may decide this call: ${approvers.join(', ')}.`;
}

/** An unknown outcome, a repeat of a call that was made, and a call past an allowance are the operator's to decide. */
function isLeftTo({ approve }: TokenTerms, approval: ApprovalRow): boolean {
  if (approval.approvers !== null) return false;
  if (approval.kind === 'question') return true;
  if (approval.kind !== 'tool_call' || approval.already_made || unpack(approval.allowances)?.length)
    return false;
  return (unpack(approval.calls) ?? [approval]).every(({ tool }) => approve.includes(tool));
}
