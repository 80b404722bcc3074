import { isDeepStrictEqual } from 'node:util';
import { hasFilesToMerge } from '../agents/collect.js';
import { findRemoteTask } from '../agents/remote/tasks.js';
import type { Config } from '../config/config.js';
import type { CallRef, ToolVerdict } from '../domain/control.js';
import type { Effect, ToolSpec } from '../domain/definition.js';
import type { Environment } from '../domain/environment.js';
import type { JsonObject } from '../domain/json.js';
import { judgeCall } from '../domain/policy/judge-call.js';
import { hasEnded } from '../domain/run.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { RemoteTaskRow } from '../store/protocol-tables.js';
import type { RunRow, StepRow } from '../store/tables.js';
import { approvalOf, gateOf } from './approvals.js';
import { askApproval, askOutcome } from './ask.js';
import { type RunAuthority, auditVerdict, authorityOf } from './authority.js';
import { approvedArguments, resultOfApproval } from './decided.js';
import { workflowInputOf } from './definitions.js';
import {
  type Claim,
  MAX_CLAIMS,
  claimStep,
  dropCutOffAttempt,
  findStep,
  getStep,
  releaseStep,
} from './journal.js';
import { chargeCutOffCalls } from './ledger.js';
import { markStarted, reasonToStop } from './progress.js';
import { contextOf } from './read/runs.js';
import { denied, refuseCall, type Refused, vetArguments, vetCall } from './turn.js';

/** A call that takes its worker down with it must not do so for ever. */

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
  /** Claims that were no mere pause, with this one. */
  attempt: number;
  usesWorkspace: boolean;
  /** What the step is known by in this run and its replays. */
  key: string;
  isFromScript: boolean;
  run: RunRow;
  /** The sub-agent whose result this claim collects, or else the one of the replayed run that it takes up. */
  child?: { run: RunRow; isDone: boolean };
  /** What an earlier claim sent to a remote agent. This one only asks after it. */
  remoteTask?: RemoteTaskRow;
}

/** Returns a claim only if the call may be sent now, on exactly the arguments in the claim. */
export async function claimToolStep(
  change: RunChange,
  config: Config,
  { step, isBehind, isByCli }: Omit<CallRef, 'runId'> & { isByCli?: boolean },
): Promise<ClaimedToolStep | ToolVerdict> {
  const { db, run } = change;
  const stopped = reasonToStop(run);
  if (stopped) return stopped;
  markStarted(change);
  const row = await findStep(db, run.id, step);
  // A signal can name any step.
  if (row?.kind !== 'tool' || row.ended_at !== null) return { kind: 'done' };
  const authority = await authorityOf(change, config, step);
  // A coding CLI makes its own calls. The workflow only sees to their approvals.
  if (
    !isByCli &&
    row.caller_step !== null &&
    authority.tools.some((tool) => tool.workspace && tool.name === unpack(row.name))
  ) {
    const approval = await approvalOf(change, row);
    return approval?.status === 'pending' ? { kind: 'wait', gate: gateOf(approval) } : { kind: 'done' };
  }
  // Now, and not at the run's next turn: that may be waiting for a sub-agent which waits for this money.
  if (row.status === 'running') await chargeCutOffCalls(change, step);
  await dropCutOffAttempt(change, row);

  const child = await childOf(change, row);
  if (child && !child.isDone && child.run.parent_run_id === run.id)
    return { kind: 'delegated', child: await workflowInputOf(db, child.run) };
  const delegation = child?.isDone && authority.tools.find(({ name }) => name === unpack(row.name));
  // Its work is done, so there is nothing left for a policy to allow.
  if (delegation) {
    const usesWorkspace = row.caller_step === null && hasFilesToMerge(child.run);
    if (usesWorkspace && isBehind) return { kind: 'behind' };
    const args = unpack(row.arguments) ?? {};
    return claimCall(change, row, {
      authority,
      tool: delegation,
      effect: 'read',
      args,
      child,
      usesWorkspace,
    });
  }

  const finish = (result: Refused) => refuseCall(change, row, result).then(() => ({ kind: 'done' as const }));
  const approval = await approvalOf(change, row);
  if (approval?.status === 'pending') return { kind: 'wait', gate: gateOf(approval) };
  const settled = approval && resultOfApproval(approval, authority);
  if (settled) return finish(settled);
  const hasLostChild = row.child_run_id !== null && !child;
  if (hasLostChild) await doubtLostChild(change, row);

  const sender = authority.tools.find(
    ({ name, source }) => source.type === 'agent' && name === unpack(row.name),
  );
  const remoteTask = sender && (await findRemoteTask(db, run.tenant, row.idempotency_key));
  // It is known to have arrived, so it is neither in doubt nor to be allowed again.
  if (remoteTask) {
    const call = { tool: sender, args: unpack(row.arguments) ?? {}, remoteTask, usesWorkspace: false };
    return claimCall(change, row, { ...call, authority, effect: 'read' });
  }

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
    const detail = hasLostChild
      ? 'The sub-agent that this call goes on from has been deleted. A retry starts it afresh, so it may repeat what it did.'
      : 'The call may have been sent before, and it has no recorded result.';
    return {
      kind: 'wait',
      gate: await askOutcome(change, authority, { row, arguments: args, verdict, detail }),
    };
  }
  if (verdict.kind === 'deny') return finish(denied(verdict));
  if (verdict.kind === 'ask' && !approval && !(verdict.isWaivable && row.waived)) {
    const asked = await askApproval(change, config, authority, { row, arguments: args, verdict });
    return 'fault' in asked ? finish({ status: 'failed', text: asked.fault }) : { kind: 'wait', gate: asked };
  }
  const attempts = row.epoch - row.pauses;
  if (attempts >= MAX_CLAIMS && !mayResend)
    return finish({ status: 'failed', text: `The call was cut off ${attempts} times.` });

  if (verdict.kind === 'allow' && !approval && row.epoch === 0) await auditVerdict(change, row, verdict);
  const edited = isDeepStrictEqual(args, vetted.arguments) ? row.edited : 1;
  const { tool, effect } = verdict;
  const usesWorkspace = tool.workspace !== undefined;
  return claimCall(change, { ...row, edited }, { authority, tool, effect, args, child, usesWorkspace });
}

async function claimCall(
  change: RunChange,
  row: StepRow,
  {
    authority,
    args,
    ...call
  }: Pick<ClaimedToolStep, 'tool' | 'effect' | 'child' | 'remoteTask' | 'usesWorkspace'> & {
    authority: RunAuthority;
    args: JsonObject;
  },
): Promise<ClaimedToolStep> {
  const { db, run } = change;
  const claim = await claimStep(change, row, {
    in_doubt: call.effect,
    arguments: pack(args),
    edited: row.edited,
  });
  const attempt = claim.epoch - row.pauses;
  if (!call.child?.isDone && !call.remoteTask)
    change.emit('tool.started', { step: row.step, attempt, tool: call.tool.name });
  return {
    ...{ kind: 'claimed', ...call, claim, attempt, run, tenant: run.tenant, threadId: run.thread_id },
    ...{ definition: authority, environment: authority.environment, arguments: args },
    workspace: unpack(run.workspace),
    key: unpack(row.call_key) ?? String(row.step),
    isFromScript: row.caller_step !== null,
    idempotencyKey: row.idempotency_key ?? '',
    context: await contextOf(db, run.id),
    earlierDoubt: row.in_doubt,
  };
}

/** The replayed run's child is done only if it completed. It may have been deleted with its thread. */
async function childOf(
  { db, run }: RunChange,
  { child_run_id: id }: StepRow,
): Promise<ClaimedToolStep['child']> {
  const child =
    id !== null && (await db.selectFrom('runs').selectAll().where('id', '=', id).executeTakeFirst());
  if (!child) return undefined;
  return {
    run: child,
    isDone: child.parent_run_id === run.id ? hasEnded(child) : child.status === 'completed',
  };
}

/** Nothing is left to say what it did. The epoch moves on, as the call may already have had its approval. */
async function doubtLostChild(change: RunChange, row: StepRow): Promise<void> {
  const doubt = {
    child_run_id: null,
    in_doubt: 'external' as const,
    epoch: row.epoch + 1,
    pauses: row.pauses + 1,
  };
  await releaseStep(change, row, { ...doubt, status: 'pending' });
  Object.assign(row, doubt);
}

/** Calls from code come unvetted, and so do those that a replay takes up, as today's tools may differ. */
async function argumentsOf(change: RunChange, config: Config, row: StepRow, authority: RunAuthority) {
  if (row.arguments !== null) return { arguments: unpack(row.arguments) };
  if (row.asked !== null)
    return vetArguments(config, authority, { name: unpack(row.name), arguments: unpack(row.asked) });
  const reply = unpack((await getStep(change, row.turn_step)).reply);
  const call = reply?.calls[row.step - row.turn_step - 1];
  if (!reply || !call) throw new Error(`step ${row.step} of ${row.run_id} has no call`);
  return vetCall(config, authority, reply, call);
}
