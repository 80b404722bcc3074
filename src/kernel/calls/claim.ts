// The transaction that lets a call be sent. It holds promises 2, 4 and 6, and promise 3 for allowances.
import { isDeepStrictEqual } from 'node:util';
import type { CallRef, ToolVerdict } from '../../domain/control.js';
import type { ToolSpec } from '../../domain/definition.js';
import { asSentence } from '../../domain/policy/explain.js';
import type { Verdict } from '../../domain/policy/judge-call.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { approvalOf, approvedArguments, gateOf, resultOfApproval } from '../approvals/approvals.js';
import { type Judging, askApproval, askOutcome } from '../approvals/ask.js';
import type { Config } from '../config/config.js';
import type { BeforeTakeover } from '../journal/attempt.js';
import { markStarted, reasonToStop, refreshWaiting } from '../journal/progress.js';
import { contextOf } from '../journal/runs.js';
import {
  MAX_CLAIMS,
  NO_WAIT,
  claimStep,
  dropCutOffAttempt,
  findStep,
  getStep,
  skipEpoch,
  writeStep,
} from '../journal/steps.js';
import { parkCall } from '../journal/waits.js';
import { type Draw, bookDraw, planDraw } from '../money/allowances.js';
import { chargeCutOffCalls } from '../money/ledger.js';
import { type RunAuthority, auditVerdict, authorityOf } from '../policy/authority.js';
import { waitForPause } from '../policy/pauses.js';
import { findKeyToReuse, findRepeat, reuseResult, wasToldOf } from '../policy/repeats.js';
import { type Refused, columnsOf, denied, judge, readCall, refuseCall, vetCalls } from '../policy/vet.js';
import { configFor } from '../rehearsal/terms.js';
import { type CallPlugin, type ClaimedToolStep, executorOf } from './executor.js';
import { checkEndpoint } from './outages.js';
import { rehearseCall } from './rehearse.js';
import { sitOutOutage, vetThroughOutage, waiterOf } from './unavailable.js';

const DONE = { kind: 'done' } as const;
const NO_DRAW: Draw = { drawn: [], exceeded: [] };
const NO_RESULT = 'The call may have been sent before, and it has no recorded result.';

export interface Claiming extends Judging {
  plugins: readonly CallPlugin[];
}

export interface ClaimRequest extends Omit<CallRef, 'runId'> {
  /** The claim comes from the step that made this inner call, and not from the workflow. */
  isByCaller?: boolean;
  /** The claimer makes no calls. A rehearsal's call that would have to be made is left open, as `behind`. */
  onlySettles?: boolean;
  beforeTakeover?: BeforeTakeover;
}

/** A step that has no result and no open approval. */
interface OpenStep {
  row: StepRow;
  authority: RunAuthority;
  approval: ApprovalRow | undefined;
  /** Why its outcome is unknown, if its executor has said. */
  lostBecause: string | undefined;
  onlySettles: boolean | undefined;
}

/** Returns a claim only if the call may be sent now, on exactly the arguments in the claim. */
export async function claimToolStep(
  change: RunChange,
  deployed: Claiming,
  request: ClaimRequest,
): Promise<ClaimedToolStep | ToolVerdict> {
  const stopped = reasonToStop(change.run);
  if (stopped) return stopped;
  markStarted(change);
  const row = await findStep(change.db, change.run.id, request.step);
  // A signal can name any step.
  if (row?.kind !== 'tool' || row.ended_at !== null) return DONE;
  const claiming = { ...deployed, config: await configFor(change.db, change.run, deployed.config) };
  if (row.wait === null) return claimOpenStep(change, claiming, row, request);
  await writeStep(change, row, NO_WAIT);
  const claimed = await claimOpenStep(change, claiming, row, request);
  await refreshWaiting(change);
  return claimed;
}

async function claimOpenStep(
  change: RunChange,
  claiming: Claiming,
  row: StepRow,
  { step, isBehind, isByCaller, onlySettles, beforeTakeover }: ClaimRequest,
): Promise<ClaimedToolStep | ToolVerdict> {
  const { config, plugins } = claiming;
  const authority = await authorityOf(change, config, row);
  const tool = authority.tools.find(({ name }) => name === unpack(row.name));
  const approval = await approvalOf(change, row);
  const waiting =
    approval?.status === 'pending' ? ({ kind: 'wait', gate: gateOf(approval) } as const) : undefined;
  // The caller holds the files, so it makes the inner calls that use them. The workflow only waits for them.
  if (row.caller_step !== null && tool?.workspace && !isByCaller) {
    const paused = waiting || row.status === 'running' ? undefined : await waitForPause(change, tool);
    return paused ? parkCall(change, row, paused) : (waiting ?? DONE);
  }

  if (row.status === 'running') {
    beforeTakeover?.(row);
    // This cannot wait for the run's next turn, which may be waiting for a sub-agent that needs this money.
    await chargeCutOffCalls(change, step);
  }
  await dropCutOffAttempt(change, row);
  if (waiting) return waiting;
  const earlier = tool && (await executorOf(plugins, tool)?.resume?.(change, row, tool));
  if (earlier?.kind === 'delegated') return earlier;
  if (earlier?.kind === 'waiting') return parkCall(change, row, earlier.wait);
  if (tool && earlier?.kind === 'resumed') {
    const { usesWorkspace = false, memo } = earlier;
    if (usesWorkspace && isBehind) return { kind: 'behind' };
    const call = { tool, arguments: unpack(row.arguments) ?? {}, usesWorkspace, isResumed: true };
    const resumed = { ...row, memo: memo ? pack(memo) : row.memo };
    return claimCall(change, config, resumed, { ...call, authority, effect: 'read' });
  }
  if (approval && (await reuseByDecision(change, row, approval))) return DONE;
  const settled = approval && resultOfApproval(approval, authority);
  if (settled) return finish(change, row, settled);
  const lostBecause = earlier?.kind === 'lost' ? earlier.detail : undefined;
  if (lostBecause) await skipEpoch(change, row, { child_run_id: null, memo: null, in_doubt: 'external' });
  return judgeAndClaim(change, claiming, { row, authority, approval, lostBecause, onlySettles });
}

/** Judges the call as of today, and claims it unless it is denied or a person must be asked first. */
async function judgeAndClaim(
  change: RunChange,
  judging: Judging,
  { row, authority, approval, lostBecause, onlySettles }: OpenStep,
): Promise<ClaimedToolStep | ToolVerdict> {
  const { config } = judging;
  const own = await argumentsOf(change, config, row, authority);
  if ('kind' in own) return own;
  const accepted = approval ? approvedArguments(approval, row.step, own) : own;
  const args = accepted.arguments;
  const verdict = await judge(change, config, authority, { name: unpack(row.name), arguments: args });
  if (change.run.rehearsal !== null) {
    const harmless = await rehearseCall(change, judging, { row, authority, accepted, verdict });
    if (!harmless) return DONE;
    return onlySettles ? { kind: 'behind' } : claimCleared(change, config, row, { ...harmless, authority });
  }
  const repeat =
    verdict.kind === 'deny' ? undefined : await findRepeat(change, row, { ...accepted, ...verdict });
  const mayReuse = change.root.run.effects === 'reuse' && row.epoch === row.pauses;
  if (repeat?.made && mayReuse && (await reuseResult(change, row, repeat.made))) return DONE;

  // An approver's edit is written to the step, so that it outlasts their approval if another takes its place.
  if (!row.edited && !isDeepStrictEqual(args, own.arguments))
    await writeStep(change, row, { ...columnsOf(accepted), edited: 1 });
  const draw =
    verdict.kind === 'deny'
      ? NO_DRAW
      : await planDraw(change, config, row, { tool: verdict.tool, arguments: args, locks: true });
  // These are put to a person under every policy, and again if their approval did not mention one.
  const concerns = [...(repeat ? [repeat] : []), ...draw.exceeded].map(({ reason }) => reason).join('; ');
  const isNews =
    (repeat !== undefined && !wasToldOf(approval, repeat)) ||
    draw.exceeded.some(({ name }) => !unpack(approval?.allowances ?? null)?.includes(name));
  const mayResend = approval?.kind === 'unknown_outcome' && approval.epoch === row.epoch && !isNews;
  if (isNews && approval?.epoch === row.epoch) await skipEpoch(change, row);
  const known = {
    approvers: verdict.kind === 'ask' ? verdict.approvers : undefined,
    alreadyMade: repeat?.made,
  };
  const allowances = draw.exceeded.length > 0 ? draw.exceeded.map(({ name }) => name) : undefined;
  const question = { ...known, ...accepted, row, allowances };

  // The tool may be declared differently from when the call went out. The stricter declaration counts.
  const mayHaveActed =
    row.in_doubt === 'external' ||
    (row.in_doubt !== null && verdict.kind !== 'deny' && verdict.effect === 'external');
  if (mayHaveActed && !mayResend) {
    const detail = (lostBecause ?? NO_RESULT) + (repeat?.made || allowances ? ` ${concerns}.` : '');
    return { kind: 'wait', gate: await askOutcome(change, judging, authority, { ...question, detail }) };
  }
  if (verdict.kind === 'deny') return finish(change, row, denied(verdict));
  if (isNews || (verdict.kind === 'ask' && !approval && !(verdict.isWaivable && row.waived))) {
    const source = allowances ? 'allowance' : verdict.source;
    const why = [repeat?.why, ...draw.exceeded.map(({ reason }) => asSentence(reason))]
      .filter(Boolean)
      .join(' ');
    const asking = isNews ? ({ ...verdict, kind: 'ask', source, reason: concerns, why } as const) : verdict;
    const asked = await askApproval(change, judging, authority, { ...question, verdict: asking });
    return 'fault' in asked
      ? finish(change, row, { status: 'failed', text: asked.fault })
      : { kind: 'wait', gate: asked };
  }
  const isUnaudited = verdict.kind === 'allow' && !approval && row.epoch === 0;
  const call = { ...accepted, ...known, tool: verdict.tool, effect: verdict.effect, authority, draw };
  return claimCleared(change, config, row, {
    ...call,
    mayResend,
    toAudit: isUnaudited ? verdict : undefined,
  });
}

interface Allowed extends Omit<Cleared, 'usesWorkspace'> {
  authority: RunAuthority;
  draw: Draw;
  /** A person has said to send it again. */
  mayResend?: boolean;
  toAudit?: Verdict;
}

/** Claims a call that nobody need be asked about, unless a pause or an outage holds it up. */
async function claimCleared(
  change: RunChange,
  config: Config,
  row: StepRow,
  { draw, mayResend, toAudit, ...call }: Allowed,
): Promise<ClaimedToolStep | ToolVerdict> {
  // A call that takes its worker down with it must not do so for ever.
  const attempts = row.epoch - row.pauses;
  if (attempts >= MAX_CLAIMS && !mayResend)
    return finish(change, row, { status: 'failed', text: `The call was cut off ${attempts} times.` });

  const paused = await waitForPause(change, call.tool);
  if (paused) return parkCall(change, row, paused);
  const endpoint = await reachEndpoint(change, config, row, call);
  if (endpoint && 'kind' in endpoint) return endpoint;
  if (toAudit) await auditVerdict(change, row, toAudit);
  await bookDraw(change, row, draw);
  const idempotency_key = await findKeyToReuse(change, row, call);
  const keyed = idempotency_key ? { ...row, idempotency_key, taken_over: 1 as const } : row;
  const usesWorkspace = call.tool.workspace !== undefined;
  return claimCall(change, config, keyed, { ...call, usesWorkspace, endpoint });
}

/** Returns the call's endpoint if it may be sent there now, or else the step's verdict. */
async function reachEndpoint(
  change: RunChange,
  { tools }: Config,
  row: StepRow,
  { tool, arguments: args }: Accepted & { tool: ToolSpec },
): Promise<ClaimedToolStep['endpoint'] | ToolVerdict> {
  const endpoint = tools.sourceOf(tool).endpointOf?.(tool, args, await contextOf(change.db, row.run_id));
  if (!endpoint) return undefined;
  const waiter = waiterOf(change, row, endpoint);
  const state = await checkEndpoint(change, waiter);
  return 'isSuspect' in state ? { ...endpoint, ...state } : sitOutOutage(change, row, waiter, state);
}

async function finish(change: RunChange, row: StepRow, result: Refused): Promise<ToolVerdict> {
  await refuseCall(change, row, result);
  return DONE;
}

type Cleared = Accepted &
  Pick<
    ClaimedToolStep,
    'tool' | 'effect' | 'isResumed' | 'usesWorkspace' | 'approvers' | 'alreadyMade' | 'endpoint'
  >;

/** Marks the call as in doubt, before anything can be sent. */
async function claimCall(
  change: RunChange,
  config: Config,
  row: StepRow,
  { authority, ...call }: Cleared & { authority: RunAuthority },
): Promise<ClaimedToolStep> {
  const { db, run } = change;
  const { idempotency_key, taken_over, memo } = row;
  // A call that is only asked for its result may still have had its effect.
  const in_doubt = (call.isResumed ? row.in_doubt : null) ?? call.effect;
  const claim = await claimStep(change, row, {
    ...columnsOf(call),
    in_doubt,
    idempotency_key,
    taken_over,
    memo,
  });
  const attempt = claim.epoch - row.pauses;
  if (!call.isResumed) change.emit('tool.started', { step: row.step, attempt, tool: call.tool.name });
  return {
    ...call,
    kind: 'claimed',
    claim,
    attempt,
    run,
    config,
    tenant: run.tenant,
    threadId: run.thread_id,
    definition: authority,
    environment: authority.environment,
    workspace: unpack(run.workspace),
    key: unpack(row.call_key) ?? String(row.step),
    isByStrategy: row.call_key !== null && row.caller_step === null,
    childRunId: row.child_run_id,
    idempotencyKey: idempotency_key ?? '',
    context: await contextOf(db, run.id),
    earlierDoubt: row.in_doubt,
    memo: unpack(memo),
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

/**
 * Calls from code come unvetted. So do those that a replay takes up, and those whose tool has been edited, as today's
 * schema may differ. So do those whose schema could not be reached. They are vetted once, since a default may come out
 * otherwise each time. Returns the step's verdict if the call is refused, or must wait for its schema.
 */
async function argumentsOf(
  change: RunChange,
  config: Config,
  row: StepRow,
  authority: RunAuthority,
): Promise<Accepted | ToolVerdict> {
  if (row.arguments !== null)
    return { arguments: unpack(row.arguments), given: unpack(row.given) ?? undefined };
  const given = unpack(row.given ?? row.asked);
  const call = given
    ? { name: unpack(row.name), arguments: given }
    : await callInReply(change, config, row, authority);
  const tool = authority.tools.find(({ name }) => name === unpack(row.name));
  const endpoint = async () =>
    tool && config.tools.sourceOf(tool).endpointOf?.(tool, {}, await contextOf(change.db, row.run_id));
  const vetted = await vetThroughOutage(change, row, endpoint, () =>
    vetCalls(change, config, authority, [call]),
  );
  if ('kind' in vetted) return vetted;
  if ('status' in vetted) return finish(change, row, vetted);
  await writeStep(change, row, columnsOf(vetted));
  return { arguments: vetted.arguments, given: vetted.given };
}

async function callInReply(change: RunChange, config: Config, row: StepRow, authority: RunAuthority) {
  const reply = unpack((await getStep(change, row.turn_step)).reply);
  const call = reply?.calls[row.step - row.turn_step - 1];
  if (!reply || !call) throw new Error(`step ${row.step} of ${row.run_id} has no call`);
  return readCall(config, authority, reply, call);
}
