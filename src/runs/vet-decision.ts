import type { Config } from '../config/config.js';
import { DECISIONS_BY_KIND, type Decision } from '../domain/approval.js';
import { judgeCall } from '../domain/policy/judge-call.js';
import { Refusal } from '../domain/refusal.js';
import type { RunChange } from '../store/run-change.js';
import { unpack } from '../store/stored.js';
import type { ApprovalRow } from '../store/tables.js';
import type { Caller } from '../tenants/caller.js';
import { authorityOf } from './authority.js';

/** The decision as it may be recorded. `caller` is undefined for a signal, which proves nothing of its sender. Throws a `Refusal`. */
export async function vetDecision(
  change: RunChange,
  config: Config,
  approval: ApprovalRow,
  { decision, caller }: { decision: Decision; caller?: Caller },
): Promise<Decision> {
  const authority = await authorityOf(change, config);
  requireApprover(unpack(approval.approvers), caller);
  if (authority.approval.separate_approver && approval.kind !== 'question')
    await requireAnotherKey(change.root, caller);

  const possible = DECISIONS_BY_KIND[approval.kind];
  if (!possible.includes(decision.decision)) {
    throw Refusal.ofField(
      'decision',
      `an approval of the kind "${approval.kind}" takes: ${possible.join(', ')}`,
    );
  }
  if (decision.decision !== 'approve' || !decision.arguments) return decision;

  const tool = authority.tools.find(({ name }) => name === approval.tool);
  if (!tool || approval.calls)
    throw Refusal.ofField(
      'arguments',
      'a batch cannot be edited; deny it, with a reason that says what to change',
    );
  const edited = config.tools.checkArguments(tool, decision.arguments);
  if (!edited.ok)
    throw Refusal.ofFields(
      edited.errors.map(({ field, message }) => ({
        field: field ? `arguments.${field}` : 'arguments',
        message,
      })),
    );
  // An edit must not be a way round a rule.
  const verdict = judgeCall(authority, { name: tool.name, arguments: edited.value });
  if (verdict.kind === 'deny') throw Refusal.ofField('arguments', verdict.reason);
  if (verdict.kind === 'ask') requireApprover(verdict.approvers, caller);
  return { ...decision, arguments: edited.value };
}

function requireApprover(approvers: string[] | null | undefined, caller: Caller | undefined): void {
  if (!approvers || (caller && (approvers.includes(caller.key) || approvers.includes(caller.keyId)))) return;
  throw new Refusal('forbidden', `Only these keys may decide this call: ${approvers.join(', ')}.`);
}

async function requireAnotherKey({ db, run }: RunChange, caller: Caller | undefined): Promise<void> {
  const { submitters } = await db
    .selectFrom('run_requests')
    .select('submitters')
    .where('run_id', '=', run.id)
    .executeTakeFirstOrThrow();
  if (!caller || unpack(submitters).includes(caller.keyId))
    throw new Refusal(
      'forbidden',
      'This must be decided by another key than the one that submitted the run.',
    );
}
