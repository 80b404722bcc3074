import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.js';
import type { ToolVerdict } from '../domain/control.js';
import type { Effect, ToolSpec } from '../domain/definition.js';
import type { Environment } from '../domain/environment.js';
import type { JsonObject } from '../domain/json.js';
import { judgeCall } from '../domain/policy/judge-call.js';
import { isFinished } from '../domain/step.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow, StepRow } from '../store/tables.js';
import { approvalOf, gateOf } from './approvals.js';
import { askApproval, askOutcome } from './ask.js';
import { type RunAuthority, auditVerdict, authorityOf } from './authority.js';
import { type Claim, type ToolResult, claimStep, dropCutOffAttempt, getStep } from './journal.js';
import { markStarted, reasonToStop } from './progress.js';
import { contextOf } from './read/runs.js';
import { type Refused, denied, refuseCall, vetCall } from './turn.js';

/** A call that takes its worker down with it must not do so for ever. */
const MAX_CLAIMS = 20;

export interface ClaimedToolStep {
  kind: 'claimed';
  claim: Claim;
  tenant: string;
  definition: RunAuthority;
  tool: ToolSpec;
  /** Of this call, in this environment. */
  effect: Effect;
  environment: Environment;
  threadId: string;
  workspace: WorkspaceState;
  arguments: JsonObject;
  idempotencyKey: string;
  context: JsonObject;
  /** What an earlier attempt may have done. */
  earlierDoubt: Effect | null;
}

/** Returns a claim only if the call may be sent now, on exactly the arguments in the claim. */
export async function claimToolStep(
  change: RunChange,
  config: Config,
  step: number,
): Promise<ClaimedToolStep | ToolVerdict> {
  const { db, run } = change;
  const stopped = reasonToStop(run);
  if (stopped) return stopped;
  markStarted(change);
  const row = await getStep(change, step);
  if (isFinished(row)) return { kind: 'done' };
  await dropCutOffAttempt(change, row);

  const authority = await authorityOf(change, config, step);
  const finish = (result: Refused) => refuseCall(change, row, result).then(() => ({ kind: 'done' as const }));
  const approval = await approvalOf(change, row);
  if (approval?.status === 'pending') return { kind: 'wait', gate: gateOf(approval) };
  const settled = approval && resultOfApproval(approval, authority);
  if (settled) return finish(settled);

  const vetted = await argumentsOf(change, config, row, authority);
  if ('status' in vetted) return finish(vetted);
  const args = approval ? approvedArguments(approval, step) : vetted.arguments;
  const verdict = judgeCall(authority, { name: unpack(row.name), arguments: args });
  // In a replay the tool may be declared differently from when the call went out. The stricter counts.
  const mayHaveActed =
    row.in_doubt === 'external' ||
    (row.in_doubt !== null && verdict.kind !== 'deny' && verdict.effect === 'external');
  const mayResend = approval?.kind === 'unknown_outcome' && approval.epoch === row.epoch;
  if (mayHaveActed && !mayResend) {
    const detail = 'The call may have been sent before, and it has no recorded result.';
    return {
      kind: 'wait',
      gate: await askOutcome(change, authority, { row, arguments: args, verdict, detail }),
    };
  }
  if (verdict.kind === 'deny') return finish(denied(verdict));
  if (verdict.kind === 'ask' && !approval && !(verdict.isWaivable && row.waived)) {
    return {
      kind: 'wait',
      gate: await askApproval(change, config, authority, { row, arguments: args, verdict }),
    };
  }
  if (row.epoch >= MAX_CLAIMS && !mayResend)
    return finish({ status: 'failed', text: `The call was cut off ${row.epoch} times.` });

  if (verdict.kind === 'allow' && !approval && row.epoch === 0) await auditVerdict(change, row, verdict);
  const edited = isDeepStrictEqual(args, vetted.arguments) ? row.edited : 1;
  const claim = await claimStep(change, row, { in_doubt: verdict.effect, arguments: pack(args), edited });
  change.emit('tool.started', { step, attempt: claim.epoch, tool: verdict.tool.name });
  return {
    ...{
      kind: 'claimed',
      claim,
      tenant: run.tenant,
      threadId: run.thread_id,
      workspace: unpack(run.workspace),
    },
    ...{
      definition: authority,
      environment: authority.environment,
      tool: verdict.tool,
      effect: verdict.effect,
      arguments: args,
    },
    idempotencyKey: row.idempotency_key ?? '',
    context: await contextOf(db, run.id),
    earlierDoubt: row.in_doubt,
  };
}

/** A replay leaves the calls that it takes up unvetted, as today's tools may differ. */
async function argumentsOf(change: RunChange, config: Config, row: StepRow, authority: RunAuthority) {
  if (row.arguments !== null) return { arguments: unpack(row.arguments) };
  const reply = unpack((await getStep(change, row.turn_step)).reply);
  const call = reply?.calls[row.step - row.turn_step - 1];
  if (!reply || !call) throw new Error(`step ${row.step} of ${row.run_id} has no call`);
  return vetCall(config, authority, reply, call);
}

function approvedArguments(approval: ApprovalRow, step: number): JsonObject {
  const decision = unpack(approval.decision)?.decision;
  const batched = unpack(approval.calls)?.find((call) => call.step === step);
  return (
    batched?.arguments ??
    (decision?.decision === 'approve' ? decision.arguments : undefined) ??
    unpack(approval.arguments)
  );
}

/** The result that a closed approval gives its call, unless it lets the call be sent. */
function resultOfApproval(approval: ApprovalRow, { tools }: RunAuthority): ToolResult | undefined {
  const decision = unpack(approval.decision)?.decision;
  if (!decision)
    return {
      status: 'denied',
      text:
        approval.kind === 'question' ? 'Nobody answered in time.' : 'Not run: nobody approved it in time.',
    };
  const reason = decision.reason ? ` Reason: ${decision.reason}` : '';
  switch (decision.decision) {
    case 'approve':
    case 'retry':
      return undefined;
    case 'deny':
      return { status: 'denied', text: `Not run: a person denied this call.${reason}` };
    case 'answer':
      return { status: 'completed', text: decision.answer };
    case 'done': {
      const { result = 'The call was cut off, and a person confirmed that it took effect.' } = decision;
      const ranCode = tools.some(
        ({ name, workspace }) => name === approval.tool && workspace === 'runs_code',
      );
      const undone = ranCode ? '\nIts changes to the files of the workspace were not kept.' : '';
      return {
        status: 'completed',
        text: (typeof result === 'string' ? result : JSON.stringify(result)) + undone,
      };
    }
    case 'abandon':
      return {
        status: 'failed',
        text: `The call was cut off, and a person chose not to repeat it.${reason}`,
      };
  }
}
