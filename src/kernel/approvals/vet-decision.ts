import { isDeepStrictEqual } from 'node:util';
import { APPROVAL_KINDS, type Decision, type RecordedDecision } from '../../domain/approval.js';
import type { ToolSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { judgeCall } from '../../domain/policy/judge-call.js';
import { Refusal } from '../../domain/refusal.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { getStep } from '../journal/steps.js';
import { authorityOf } from '../policy/authority.js';
import { acceptAll } from '../policy/vet.js';
import type { Caller } from '../tenants/caller.js';
import { requireOnly } from '../tenants/subjects.js';
import { requireChecked } from '../tools/toolbox.js';
import { requireApprover, requireDecider } from './deciders.js';

/** A token takes a call as it is. It cannot edit it, allow later ones, or sign as someone else. */
const DECIDED_BY_TOKENS = new Set(['decision', 'answer', 'reason']);

/** The decision as it may be recorded. `caller` is undefined for a signal with no token. Throws a `Refusal`. */
export async function vetDecision(
  change: RunChange,
  config: Config,
  approval: ApprovalRow,
  { decision, caller }: { decision: Decision; caller?: Caller },
): Promise<Pick<RecordedDecision, 'decision' | 'given'>> {
  const authority = await authorityOf(change, config);
  await requireDecider(change.db, approval, caller);
  if (caller) requireOnly(caller, decision, DECIDED_BY_TOKENS);
  const { decisions, ifAlreadyMade = [] } = APPROVAL_KINDS[approval.kind];
  const possible = approval.already_made ? [...decisions, ...ifAlreadyMade] : decisions;
  if (!possible.includes(decision.decision)) {
    throw Refusal.ofField(
      'decision',
      `an approval of the kind "${approval.kind}" takes: ${possible.join(', ')}`,
    );
  }
  if (decision.decision !== 'approve' || !decision.arguments) return { decision };

  const tool = authority.tools.find(({ name }) => name === approval.tool);
  if (!tool && !approval.calls)
    throw Refusal.ofField('arguments', 'this call can only be approved or denied');
  if (!tool || approval.calls)
    throw Refusal.ofField(
      'arguments',
      'a batch cannot be edited; deny it, with a reason that says what to change',
    );
  const { arguments: edited, given } = await acceptEdit(change, config, {
    tool,
    approval,
    edit: decision.arguments,
  });
  // An edit must not be a way round a rule.
  const verdict = judgeCall(authority, { name: tool.name, arguments: edited });
  if (verdict.kind === 'deny') throw Refusal.ofField('arguments', verdict.reason);
  if (verdict.kind === 'ask') requireApprover(verdict.approvers, caller);
  return { decision: { ...decision, arguments: edited }, given };
}

/**
 * An approver edits what the tool will get, while its schema parses what a model writes. So the edit is taken only if
 * some input parses into just that: the edit itself, or the model's input with the edited keys.
 */
async function acceptEdit(
  change: RunChange,
  config: Config,
  { tool, approval, edit }: { tool: ToolSpec; approval: ApprovalRow; edit: JsonObject },
): Promise<Accepted> {
  const shown = unpack(approval.arguments);
  const given = unpack((await getStep(change, approval.step)).given) ?? shown;
  const merged = Object.fromEntries([
    ...Object.entries(given).filter(([key]) => key in edit || !(key in shown)),
    ...Object.entries(edit).filter(([key, value]) => !isDeepStrictEqual(value, shown[key])),
  ]);
  const [asWritten, asMerged] = (
    await acceptAll(
      change,
      config,
      [edit, merged].map((args) => ({ tool, args })),
    )
  ).map(requireChecked);
  if (asWritten?.ok && !asWritten.value.given) return asWritten.value;

  // A default may fill in a key that was left out, if it gives the value that the approver was shown.
  const surprisesIn = ({ arguments: sent }: Accepted) =>
    Object.keys({ ...edit, ...sent })
      .filter((key) => !isDeepStrictEqual(sent[key] ?? null, (key in edit ? edit[key] : shown[key]) ?? null))
      .map((field) => ({
        field,
        message: `the tool’s schema would make this ${JSON.stringify(sent[field]) ?? 'absent'}; write that, or deny the call with a reason`,
      }));
  const parsed = [asWritten, asMerged].flatMap((each) => (each?.ok ? [each.value] : []));
  const exact = parsed.find((each) => surprisesIn(each).length === 0);
  if (exact) return exact;
  const errors = asWritten?.ok === false ? asWritten.errors : parsed.slice(-1).flatMap(surprisesIn);
  throw Refusal.ofFields(
    errors.map(({ field, message }) => ({ field: field ? `arguments.${field}` : 'arguments', message })),
  );
}
