import { isDeepStrictEqual } from 'node:util';
import { hasFilesToMerge } from '../agents/collect.js';
import { findRemoteTask } from '../agents/remote/tasks.js';
import type { Config } from '../config/config.js';
import type { CallRef, ToolVerdict } from '../domain/control.js';
import type { Effect, ToolSpec } from '../domain/definition.js';
import type { Environment } from '../domain/environment.js';
import type { JsonObject } from '../domain/json.js';
import { hasEnded } from '../domain/run.js';
import type { WorkspaceState } from '../domain/workspace.js';
import type { RunChange } from '../store/run-change.js';
import { unpack } from '../store/stored.js';
import type { RemoteTaskRow } from '../store/protocol-tables.js';
import type { ApprovalRow, RunRow, StepRow } from '../store/tables.js';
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
  writeStep,
} from './journal.js';
import { chargeCutOffCalls } from './ledger.js';
import { markStarted, reasonToStop } from './progress.js';
import { contextOf } from './read/runs.js';
import { columnsOf, refuseCall } from './turn.js';
import { type Refused, denied, judge, readCall, vetCalls } from './vet.js';
import { type Made, findKeyToReuse, findRepeat, reuseResult, wasToldOf } from './repeats.js';
import type { Judging } from './services.js';
import type { Accepted } from '../tools/arguments.js';
import type { Toolbox } from '../tools/toolbox.js';

/** A call that takes its worker down with it must not do so for ever. */

export interface ClaimedToolStep extends Accepted {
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
  /** As it was when the call was judged. */
  toolbox: Toolbox;
  /** For an approval about its outcome: who may decide, and what they should know. */
  approvers?: string[];
  alreadyMade?: Made;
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
  services: Judging,
  { step, isBehind, isByCli }: Omit<CallRef, 'runId'> & { isByCli?: boolean },
): Promise<ClaimedToolStep | ToolVerdict> {
  const { config } = services;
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
    return claimCall(change, config, row, {
      authority,
      tool: delegation,
      effect: 'read',
      arguments: args,
      child,
      usesWorkspace,
    });
  }

  const finish = (result: Refused) => refuseCall(change, row, result).then(() => ({ kind: 'done' as const }));
  const approval = await approvalOf(change, row);
  if (approval?.status === 'pending') return { kind: 'wait', gate: gateOf(approval) };
  if (approval && (await reuseByDecision(change, row, approval))) return { kind: 'done' };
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
    const call = { tool: sender, arguments: unpack(row.arguments) ?? {}, remoteTask, usesWorkspace: false };
    return claimCall(change, config, row, { ...call, authority, effect: 'read' });
  }

  const own = await argumentsOf(change, config, row, authority);
  if ('status' in own) return finish(own);
  const accepted = approval ? approvedArguments(approval, step, own) : own;
  const args = accepted.arguments;
  const verdict = await judge(change, config, authority, { name: unpack(row.name), arguments: args });
  const repeat =
    verdict.kind === 'deny' ? undefined : await findRepeat(change, row, { ...accepted, ...verdict });
  const mayReuse = change.root.run.effects === 'reuse' && row.epoch === row.pauses;
  if (repeat?.made && mayReuse && (await reuseResult(change, row, repeat.made))) return { kind: 'done' };
  const known = {
    approvers: verdict.kind === 'ask' ? verdict.approvers : undefined,
    alreadyMade: repeat?.made,
  };

  // The tool may be declared differently from when the call went out. The stricter counts.
  const mayHaveActed =
    row.in_doubt === 'external' ||
    (row.in_doubt !== null && verdict.kind !== 'deny' && verdict.effect === 'external');
  const isNews = repeat !== undefined && !wasToldOf(approval, repeat);
  const mayResend = approval?.kind === 'unknown_outcome' && approval.epoch === row.epoch && !isNews;
  // An approver's edit must outlast their approval, should another take its place.
  const edited = isDeepStrictEqual(args, own.arguments) ? row.edited : 1;
  if (edited !== row.edited) await writeStep(change, row, { ...columnsOf(accepted), edited });
  if (isNews && approval?.epoch === row.epoch) await skipEpoch(change, row);
  if (mayHaveActed && !mayResend) {
    const detail = hasLostChild
      ? 'The sub-agent that this call goes on from has been deleted. A retry starts it afresh, so it may repeat what it did.'
      : `The call may have been sent before, and it has no recorded result.${repeat?.made ? ` ${repeat.reason}.` : ''}`;
    return {
      kind: 'wait',
      gate: await askOutcome(change, authority, { ...known, row, arguments: args, detail }),
    };
  }
  if (verdict.kind === 'deny') return finish(denied(verdict));
  if (isNews || (verdict.kind === 'ask' && !approval && !(verdict.isWaivable && row.waived))) {
    const asking = isNews ? { ...verdict, kind: 'ask' as const, reason: repeat.reason } : verdict;
    const asked = await askApproval(change, services, authority, {
      ...known,
      row,
      arguments: args,
      verdict: asking,
    });
    return 'fault' in asked ? finish({ status: 'failed', text: asked.fault }) : { kind: 'wait', gate: asked };
  }
  const attempts = row.epoch - row.pauses;
  if (attempts >= MAX_CLAIMS && !mayResend)
    return finish({ status: 'failed', text: `The call was cut off ${attempts} times.` });

  if (verdict.kind === 'allow' && !approval && row.epoch === 0) await auditVerdict(change, row, verdict);
  const { tool, effect } = verdict;
  const idempotency_key =
    (await findKeyToReuse(change, row, { ...accepted, tool, effect })) ?? row.idempotency_key;
  const call = {
    ...accepted,
    ...known,
    authority,
    tool,
    effect,
    child,
    usesWorkspace: tool.workspace !== undefined,
  };
  return claimCall(change, config, { ...row, idempotency_key }, call);
}

type Cleared = Accepted &
  Pick<
    ClaimedToolStep,
    'tool' | 'effect' | 'child' | 'remoteTask' | 'usesWorkspace' | 'approvers' | 'alreadyMade'
  > & {
    authority: RunAuthority;
  };

async function claimCall(
  change: RunChange,
  config: Config,
  row: StepRow,
  { authority, ...call }: Cleared,
): Promise<ClaimedToolStep> {
  const { db, run } = change;
  const { idempotency_key } = row;
  const claim = await claimStep(change, row, { ...columnsOf(call), in_doubt: call.effect, idempotency_key });
  const attempt = claim.epoch - row.pauses;
  if (!call.child?.isDone && !call.remoteTask)
    change.emit('tool.started', { step: row.step, attempt, tool: call.tool.name });
  return {
    ...call,
    kind: 'claimed',
    claim,
    attempt,
    run,
    tenant: run.tenant,
    threadId: run.thread_id,
    definition: authority,
    environment: authority.environment,
    toolbox: config.tools,
    workspace: unpack(run.workspace),
    key: unpack(row.call_key) ?? String(row.step),
    isFromScript: row.caller_step !== null,
    idempotencyKey: idempotency_key ?? '',
    context: await contextOf(db, run.id),
    earlierDoubt: row.in_doubt,
  };
}

/** `done` with no result of its own, said of a call that a related run has made, takes that run's result. */
async function reuseByDecision(change: RunChange, row: StepRow, approval: ApprovalRow): Promise<boolean> {
  const [decision, made] = [unpack(approval.decision)?.decision, unpack(approval.already_made)];
  return (
    decision?.decision === 'done' &&
    decision.result === undefined &&
    made !== null &&
    reuseResult(change, row, made)
  );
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

/** Nothing is left to say what it did, and the call may already have had its approval. */
function doubtLostChild(change: RunChange, row: StepRow): Promise<void> {
  return skipEpoch(change, row, { child_run_id: null, in_doubt: 'external' });
}

/** A step has one approval for each epoch, so this makes way for another. It does not count as an attempt. */
async function skipEpoch(change: RunChange, row: StepRow, more: Partial<StepRow> = {}): Promise<void> {
  const patch = { ...more, epoch: row.epoch + 1, pauses: row.pauses + 1 };
  await writeStep(change, row, patch);
  Object.assign(row, patch);
}

/**
 * Calls from code come unvetted. So do those that a replay takes up, and those whose tool has been edited, as today's
 * schema may differ. They are vetted once, since a default may come out otherwise each time.
 */
async function argumentsOf(
  change: RunChange,
  config: Config,
  row: StepRow,
  authority: RunAuthority,
): Promise<Accepted | Refused> {
  if (row.arguments !== null)
    return { arguments: unpack(row.arguments), given: unpack(row.given) ?? undefined };
  const given = unpack(row.given ?? row.asked);
  const call = given
    ? { name: unpack(row.name), arguments: given }
    : await callInReply(change, row, authority);
  const [vetted] = await vetCalls(change, config, authority, [call]);
  if (!vetted) throw new Error('a call was not vetted');
  if ('status' in vetted) return vetted;
  await writeStep(change, row, columnsOf(vetted));
  return { arguments: vetted.arguments, given: vetted.given };
}

async function callInReply(change: RunChange, row: StepRow, authority: RunAuthority) {
  const reply = unpack((await getStep(change, row.turn_step)).reply);
  const call = reply?.calls[row.step - row.turn_step - 1];
  if (!reply || !call) throw new Error(`step ${row.step} of ${row.run_id} has no call`);
  return readCall(authority, reply, call);
}
