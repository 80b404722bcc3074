// The part of a claim that holds promise 6: it decides whether a rehearsal's call is made at all.
import { isDeepStrictEqual } from 'node:util';
import { type Effect, type ToolSpec, isOutside } from '../../domain/definition.js';
import type { Verdict } from '../../domain/policy/judge-call.js';
import { NO_ANSWER, type Rehearsed } from '../../domain/rehearsal.js';
import { isFinished } from '../../domain/step.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack, unpack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import type { Config } from '../config/config.js';
import { findStep, recordResult, writeStep } from '../journal/steps.js';
import { type Draw, bookDraw, isStillFull, planDraw } from '../money/allowances.js';
import type { RunAuthority } from '../policy/authority.js';
import { columnsOf } from '../policy/vet.js';
import { type Counterpart, findCounterpart, findNextOfTool } from '../rehearsal/counterpart.js';
import { surroundingsOf } from '../rehearsal/recorded-calls.js';
import { termsOf } from '../rehearsal/terms.js';
import { type StandIn, finishUnmade } from './stand-in.js';

const HELD = 'Done. (This run is a rehearsal, so the call was held back. Take it as done, and go on.)';
const UNAPPROVED =
  'This run is a rehearsal, and this call needs an approval, so it was not made and has no result. Go on without it.';
const UNRECORDED =
  'Not run: this rehearsal has only the reads that were recorded, and this is not one of them.';

export interface Rehearsing {
  row: StepRow;
  authority: RunAuthority;
  accepted: Accepted;
  verdict: Verdict;
}

/** A call that is safe for a rehearsal to make. */
export type Harmless = Accepted & { tool: ToolSpec; effect: Effect; draw: Draw };

/** A call that the policy would let out, with or without a person's word. */
interface Weighed extends Harmless {
  isGated: boolean;
  /** It stays within the run, as far as its source knows. */
  isContained: boolean;
  /** The original's call, if that had the arguments that this one would be sent with. */
  recorded: Counterpart | undefined;
}

/** Gives the step its result and returns nothing, unless the call changes nothing outside the run and is to be made. */
export async function rehearseCall(
  change: RunChange,
  judging: Judging,
  { row, authority, accepted, verdict }: Rehearsing,
): Promise<Harmless | undefined> {
  const { config } = judging;
  const byKey = verdict.kind !== 'deny' && verdict.tool.isOwnWork === true;
  const twin = await findCounterpart(change, config, row, { ...accepted, byKey });
  const noteOf = (rehearsed: Rehearsed) => ({ counterpart: twin?.id ?? null, rehearsed: pack(rehearsed) });
  if (verdict.kind === 'deny') {
    const noted = noteOf({ verdict: 'deny', reason: verdict.reason });
    await recordResult(change, row, { status: 'denied', text: verdict.reason }, noted);
    return undefined;
  }

  const { tool, effect } = verdict;
  const madeAt = (twin?.isMade && termsOf(change.run)?.allowanceGroup && twin.startedAt) || undefined;
  const drawOf = (args: Accepted) => planDraw(change, config, row, { ...args, tool, locks: true, madeAt });
  const draw = await drawOf(accepted);
  const gate = gateOf(config, { row, authority, verdict, draw, twin });
  const note: Rehearsed = gate
    ? { verdict: 'ask', reason: gate }
    : { verdict: 'allow', reason: verdict.reason };
  const isContained = config.tools.sourceOf(tool).isContained?.(tool) ?? false;
  let call: Weighed = {
    ...accepted,
    tool,
    effect,
    draw,
    isContained,
    isGated: Boolean(gate),
    recorded: twin,
  };

  // What a person decided about the very same call stands, if they would be asked again.
  if (gate && twin?.isGrant) grant(change, tool);
  const wasEdited = twin?.isEdited && !isDeepStrictEqual(twin.arguments, accepted.arguments);
  if (wasEdited && gate && twin.arguments) {
    const edited = { arguments: twin.arguments, given: undefined };
    call = { ...call, ...edited, draw: await drawOf(edited) };
    const columns = { ...columnsOf(edited), edited: 1 as const };
    await writeStep(change, row, columns);
    Object.assign(row, columns);
  } else if (wasEdited) call.recorded = undefined;

  const standIn = await standInFor(change, config, { row, authority }, call);
  if (!standIn) {
    await writeStep(change, row, noteOf(note));
    return { arguments: call.arguments, given: call.given, tool, effect, draw: call.draw };
  }
  const unmade = { ...call, row, authority, standIn, note, counterpart: twin?.id ?? null };
  if (await finishUnmade(change, judging, unmade)) await bookDraw(change, row, call.draw);
  return undefined;
}

/** Why a real run would put the call to a person, if it would. */
function gateOf(
  config: Config,
  { row, authority, verdict, draw, twin }: Omit<Rehearsing, 'accepted'> & { draw: Draw; twin?: Counterpart },
): string | undefined {
  if (draw.exceeded.length > 0) return draw.exceeded.map(({ reason }) => reason).join('; ');
  if (verdict.kind === 'ask' && !(verdict.isWaivable && row.waived)) return verdict.reason;
  if (twin?.verdict !== 'ask') return undefined;
  // These rest on other calls: those that were asked about with it, and those that had filled an allowance.
  const wouldBeAsked =
    authority.granted.includes(twin.tool) ||
    (twin.isBystander && authority.approval.batch) ||
    isStillFull(config, twin.reason);
  return wouldBeAsked ? twin.reason : undefined;
}

function grant({ root }: RunChange, { name }: ToolSpec): void {
  root.update({ granted: pack([...new Set([...(unpack(root.run.granted) ?? []), name])]) });
}

/** What the step gets in place of its call. Returns nothing only if the call is harmless. */
async function standInFor(
  change: RunChange,
  config: Config,
  { row, authority }: Pick<Rehearsing, 'row' | 'authority'>,
  call: Weighed,
): Promise<StandIn | undefined> {
  const { tool, effect, recorded, isGated, isContained } = call;
  // A tool with the effect `workspace` may keep what it changes elsewhere, as `remember` does.
  const mustBeHeld = isOutside(effect) || (effect === 'workspace' && !tool.workspace && !isContained);
  const wasRefused = recorded?.status === 'denied' && recorded.verdict !== 'deny' && isGated;
  if (recorded && (wasRefused || hasResultFor(change, { row, authority }, call, recorded))) {
    const step = await findStep(change.db, recorded.runId, recorded.step);
    const takesFiles = recorded.isInStep || recorded.changesFiles;
    if (step) return { step, takesFiles, isHeld: recorded.isHeld || (mustBeHeld && recorded.isMade) };
  }
  if (recorded?.isInStep && recorded.status === 'cancelled' && !recorded.isMade && !tool.isFork)
    return { status: 'failed', text: 'The original ended before it had made this call.' };
  if (mustBeHeld) return { status: 'completed', text: HELD, isHeld: true };
  if (tool.asks === 'question') return answerFor(change, config, row, tool);
  if (isGated && reachesBeyondRun(call, authority) && !repeatsExactly(change, authority, recorded))
    return { status: 'completed', text: UNAPPROVED, isHeld: true };
  if (!isContained && termsOf(change.run)?.hasOnlyRecordedReads)
    return { status: 'failed', text: UNRECORDED };
  return undefined;
}

/** Whether the original's result is also this call's. */
function hasResultFor(
  change: RunChange,
  { row, authority }: Pick<Rehearsing, 'row' | 'authority'>,
  { tool, effect, isContained }: Weighed,
  recorded: Counterpart,
): boolean {
  if (!isFinished({ kind: 'tool', ...recorded }) || recorded.status === 'denied' || !recorded.arguments)
    return false;
  // The calls that are made within these must be judged too.
  if (recorded.hasInnerCalls || recorded.childRunId !== null || tool.isOwnWork) return false;
  // A coding CLI works on files that it holds itself.
  if (row.caller_step !== null && tool.workspace) return false;
  // A script is run again, and would print something else if it woke at another time than its original did.
  if (tool.onlySleeps && row.caller_step !== null) return true;
  const hasSameFiles = findsSameFiles(change, recorded);
  if (!isContained || tool.asks) return hasSameFiles || !recorded.changesFiles;
  if (isOutside(effect)) return hasSameFiles;
  if (recorded.surroundings !== surroundingsOf(authority)) return false;
  // Any other may rest on the run's state or steps, or leave a variable or a process that a later, new call needs.
  const restsOnFilesAlone = tool.workspace !== undefined && !tool.isForStrategies && !recorded.leavesVolatile;
  return recorded.isInStep || (hasSameFiles && restsOnFilesAlone);
}

function findsSameFiles({ run }: RunChange, recorded: Counterpart): boolean {
  return recorded.isInStep || recorded.treeBefore === unpack(run.workspace).tree;
}

/** Whether the original really made this call, on the same files and in the same sandbox. */
function repeatsExactly(
  change: RunChange,
  authority: RunAuthority,
  recorded: Counterpart | undefined,
): boolean {
  if (!recorded || recorded.isHeld || !(recorded.isMade || recorded.childRunId)) return false;
  return recorded.surroundings === surroundingsOf(authority) && findsSameFiles(change, recorded);
}

/** Nobody approves a rehearsal's calls, so a gated one is made only if it can learn nothing that the run does not have. */
function reachesBeyondRun({ tool, isContained }: Weighed, { environment }: RunAuthority): boolean {
  const hasWayOut = environment.mounts.length > 0 || environment.network.fetch_only.length > 0;
  return !isContained || tool.isFork === true || (tool.workspace === 'runs_code' && hasWayOut);
}

/** A changed agent words its questions differently, so it gets the original's next answer with what that was to. */
async function answerFor(change: RunChange, config: Config, row: StepRow, tool: ToolSpec): Promise<StandIn> {
  const asked = await findNextOfTool(change, config, tool.name);
  const answer = unpack((asked && (await findStep(change.db, asked.runId, asked.step)))?.result ?? null);
  if (!asked || answer === null) return { status: 'failed', text: NO_ANSWER };
  const preface = `[The person was asked ${JSON.stringify(asked.arguments?.question)}, and answered:]\n`;
  return {
    status: 'completed',
    text: (row.call_key === null ? preface : '') + answer,
    counterpart: asked.id,
  };
}
