import { isDeepStrictEqual } from 'node:util';
import type { ToolVerdict } from '../domain/control.js';
import type { AgentDefinition, Effect, ToolSpec } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { judgeCall } from '../domain/policy.js';
import { isFinished } from '../domain/step.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow, StepRow } from '../store/tables.js';
import type { Toolbox } from '../tools/toolbox.js';
import { askApproval, gateOf, latestApproval } from './approvals.js';
import { authorityOf } from './definitions.js';
import {
  type Claim,
  type ToolResult,
  claimStep,
  dropCutOffAttempt,
  getStep,
  recordResult,
} from './journal.js';
import { markStarted, reasonToStop, refreshWaiting } from './progress.js';
import { vetCall } from './turn.js';
import type { Environment } from '../domain/environment.js';
import type { WorkspaceState } from '../domain/workspace.js';

/** A call that takes its worker down with it must not do so for ever. */
const MAX_CLAIMS = 20;

export interface ClaimedToolStep {
  kind: 'claimed';
  claim: Claim;
  definition: AgentDefinition;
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
  toolbox: Toolbox,
  step: number,
): Promise<ClaimedToolStep | ToolVerdict> {
  const stopped = reasonToStop(change.run);
  if (stopped) return stopped;
  markStarted(change);
  const row = await getStep(change, step);
  if (isFinished(row)) return { kind: 'done' };
  await dropCutOffAttempt(change, row);

  const definition = await authorityOf(change.db, change.run);
  const finish = async (result: ToolResult): Promise<ToolVerdict> => {
    await recordResult(change, row, { ...result, doubt: row.in_doubt });
    return { kind: 'done' };
  };
  const approval = await latestApproval(change, step);
  if (approval?.status === 'pending') return { kind: 'wait', gate: gateOf(approval) };
  const settled =
    approval &&
    resultOfApproval(
      approval,
      definition.tools.some(({ name, workspace }) => name === approval.tool && workspace === 'runs_code'),
    );
  if (settled) return finish(settled);

  const vetted = await argumentsOf(change, row, definition, toolbox);
  if ('status' in vetted) return finish(vetted);
  const ask = async (cutOff?: string): Promise<ToolVerdict> => {
    const gate = await askApproval(change, definition, { row, arguments: vetted.arguments, cutOff });
    await refreshWaiting(change);
    return { kind: 'wait', gate };
  };

  const args = approval ? approvedArguments(approval) : vetted.arguments;
  const verdict = judgeCall(definition, { name: unpack(row.name), arguments: args });
  // In a replay the tool may be declared differently from when the call went out. The stricter counts.
  const mayHaveActed =
    row.in_doubt === 'external' ||
    (row.in_doubt !== null && verdict.kind !== 'deny' && verdict.effect === 'external');
  const mayResend = approval?.kind === 'unknown_outcome' && approval.epoch === row.epoch;
  if (mayHaveActed && !mayResend)
    return ask('The call may have been sent before, and it has no recorded result.');
  if (verdict.kind === 'deny') return finish({ status: 'denied', text: verdict.reason });
  if (verdict.kind === 'ask' && !approval) return ask();
  if (row.epoch >= MAX_CLAIMS && !mayResend)
    return finish({ status: 'failed', text: `The call was cut off ${row.epoch} times.` });

  const claim = await claimStep(change, row, {
    in_doubt: verdict.effect,
    arguments: pack(args),
    edited: isDeepStrictEqual(args, vetted.arguments) ? row.edited : 1,
  });
  change.emit('tool.started', { step, attempt: claim.epoch, tool: verdict.tool.name });
  const { context } = await change.db
    .selectFrom('run_requests')
    .select('context')
    .where('run_id', '=', row.run_id)
    .executeTakeFirstOrThrow();
  return {
    kind: 'claimed',
    claim,
    definition,
    tool: verdict.tool,
    effect: verdict.effect,
    environment: definition.environment,
    threadId: change.run.thread_id,
    workspace: unpack(change.run.workspace),
    arguments: args,
    idempotencyKey: row.idempotency_key ?? '',
    context: unpack(context),
    earlierDoubt: row.in_doubt,
  };
}

/** A replay leaves the calls that it takes up unvetted, as today's tools may differ. */
async function argumentsOf(change: RunChange, row: StepRow, definition: AgentDefinition, toolbox: Toolbox) {
  if (row.arguments !== null) return { arguments: unpack(row.arguments) };
  const reply = unpack((await getStep(change, row.turn_step)).reply);
  const call = reply?.calls[row.step - row.turn_step - 1];
  if (!reply || !call) throw new Error(`step ${row.step} of ${row.run_id} has no call`);
  return vetCall({ step: row.turn_step, reply, definition }, call, toolbox);
}

function approvedArguments(approval: ApprovalRow): JsonObject {
  const decision = unpack(approval.decision)?.decision;
  return (decision?.decision === 'approve' ? decision.arguments : undefined) ?? unpack(approval.arguments);
}

/** The result that a closed approval gives its call, unless it lets the call be sent. */
function resultOfApproval(approval: ApprovalRow, usesWorkspace: boolean): ToolResult | undefined {
  const decision = unpack(approval.decision)?.decision;
  if (!decision) {
    return {
      status: 'denied',
      text:
        approval.kind === 'question' ? 'Nobody answered in time.' : 'Not run: nobody approved it in time.',
    };
  }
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
      const undone = usesWorkspace ? '\nIts changes to the files of the workspace were not kept.' : '';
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
