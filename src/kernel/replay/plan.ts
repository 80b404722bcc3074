import { isDirected } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { OPENING_TURN, isFinished } from '../../domain/step.js';
import type { Db, RunRow } from '../../platform/store/tables.js';
import { OUTLINE, type StepOutline } from '../journal/copies.js';
import { definitionOf } from '../journal/definitions.js';

export interface ReplayPlan {
  reused: number[];
  /** The calls of the last reused turn that need a result. */
  openCalls: StepOutline[];
  /** Calls from code that have no result to reuse. If the code makes one again, it takes that one up. */
  leftCalls: StepOutline[];
  /** The first step that is done anew. */
  resumesAt: number;
  /** The model step that the workflow starts at. If it is a reused one, the journal answers for it. */
  firstStep: number;
  /** Messages that a step before this one read stay read. */
  nextModelStep: number;
  /** Messages that came after this step are left out. */
  lastReader: number;
  /** The call whose sub-agent goes on from one of its own steps, and the path to that. */
  descent?: { step: number; path: number[] };
}

type Sorted = {
  steps: StepOutline[];
  fromStep: number;
  isBefore: (row: StepOutline) => boolean;
  descent: ReplayPlan['descent'];
};

/** If `requestedStep` started a sub-agent, `within` may give the step of that to start from, and so on down. */
export async function planReplay(
  db: Db,
  original: RunRow,
  requestedStep: number | undefined,
  within: number[] = [],
): Promise<ReplayPlan> {
  const steps = await db
    .selectFrom('steps')
    .select(OUTLINE)
    .where('run_id', '=', original.id)
    .orderBy('step')
    .execute();
  const last = steps.at(-1)?.step ?? 0;
  const asked = requestedStep ?? last + 1;
  if (asked > last + 1) throw Refusal.ofField('from_step', `${original.id} has ${last} steps`);

  const latestOf = latestSteps(steps);
  const scriptOf = (row?: StepOutline) => latestOf.get(row?.caller_step ?? 0)?.step;
  // A script's calls are numbered after it, but happen within it. To start at one is to run the script again.
  const script = scriptOf(steps.find(({ step }) => step === asked));
  const fromStep = script ?? asked;
  const isBefore = (row: StepOutline) =>
    (scriptOf(row) ?? row.step) < fromStep ||
    (script !== undefined && scriptOf(row) === script && row.step < asked);
  // Finished work that is done again is a new call, with nothing to take up from an older try at it.
  const isOutdone = (row: StepOutline) => {
    const latest = latestOf.get(row.step) ?? row;
    return latest !== row && isFinished(latest) && !isBefore(latest);
  };

  const descent = within.length > 0 ? { step: asked, path: within } : undefined;
  const sorted = { steps: steps.filter((row) => !isOutdone(row)), fromStep, isBefore, descent };
  const plan = isDirected(await definitionOf(db, original))
    ? planDirected(sorted, hasEnded(original))
    : planTurns(sorted);
  // Two live runs must not both own an unfinished call.
  const takesOver = [...plan.openCalls, ...plan.leftCalls].some(
    ({ status }) => status === 'pending' || status === 'running',
  );
  if (!hasEnded(original) && (requestedStep === undefined || takesOver)) {
    const cure = 'Cancel it first, or give a from_step that leaves it no unfinished call to take over.';
    throw new Refusal('run_live', `${original.id} is still ${original.status}. ${cure}`);
  }
  return { ...plan, descent, lastReader: fromStep > last ? Infinity : plan.lastReader };
}

/** Maps each step to the one that now stands for it. A call from code gets a new step in each replay that takes it up. */
function latestSteps(steps: StepOutline[]): Map<number, StepOutline> {
  const byKey = new Map(steps.map((row) => [row.call_key, row]));
  return new Map(steps.map((row) => [row.step, (row.call_key !== null && byKey.get(row.call_key)) || row]));
}

function planTurns({ steps, fromStep, isBefore, descent }: Sorted): ReplayPlan {
  const isLeft = (row: StepOutline) => !isFinished(row) || row.step === descent?.step;
  const isKept = (row: StepOutline) => isBefore(row) && isFinished(row);
  const lastTurn =
    steps.findLast((row) => row.kind === 'model' && row.purpose !== 'judge' && isKept(row))?.step ?? 0;
  const turn = steps.filter((row) => row.turn_step === lastTurn && row.step > lastTurn);
  // An opening call that is not kept is made as today's definition has it.
  const calls = turn.filter(
    (row) => row.kind === 'tool' && row.caller_step === null && (lastTurn !== OPENING_TURN || isKept(row)),
  );
  const inner = turn.filter((row) => row.caller_step !== null && (isBefore(row) || isLeft(row)));
  // The judge's ratings are not inherited, but its step keeps its place among the steps.
  const judge = turn.filter(
    (row) => row.purpose === 'judge' && isFinished(row) && (isBefore(row) || inner.length > 0),
  );

  const openCalls = calls.filter((row) => !isKept(row));
  const nextModelStep = ([...calls, ...judge, ...inner].at(-1)?.step ?? lastTurn) + 1;
  const firstReader = steps.find(({ kind }) => kind === 'model')?.step ?? Infinity;
  const mayBeAnswer = lastTurn > 0 && calls.length === 0;
  return {
    reused: [
      ...steps.filter((row) => row.turn_step <= lastTurn && row.purpose !== 'judge' && isKept(row)),
      ...earlierJudges(steps, lastTurn),
      ...judge,
    ].map(({ step }) => step),
    openCalls,
    leftCalls: inner.filter(isLeft),
    resumesAt: Math.min(fromStep, nextModelStep),
    firstStep: openCalls.length > 0 || mayBeAnswer ? lastTurn : nextModelStep,
    nextModelStep,
    lastReader: Math.max(fromStep, nextModelStep, firstReader),
  };
}

function earlierJudges(steps: StepOutline[], lastTurn: number): StepOutline[] {
  return steps.filter((row) => row.purpose === 'judge' && row.turn_step < lastTurn);
}

/** The failure that ended a directed run is not reused, or the replay would only end on it again. */
function planDirected({ steps, fromStep, isBefore, descent }: Sorted, isOver: boolean): ReplayPlan {
  const calls = steps.filter(({ kind }) => kind === 'tool');
  const lastCallOf = new Map(calls.map((row) => [row.caller_step, row]));
  const hasFailed = (row: StepOutline) => isFinished(row) && row.status !== 'completed';
  const fatal = new Set(
    calls
      .filter((row) => row.is_vital && hasFailed(row))
      .flatMap((row) => [row, lastCallOf.get(row.step) ?? row])
      .filter(hasFailed),
  );
  const isKept = (row: StepOutline) => isBefore(row) && isFinished(row) && !fatal.has(row);
  return {
    reused: calls.filter(isKept).map(({ step }) => step),
    openCalls: [],
    leftCalls: calls.filter(
      (row) => !isKept(row) && (isBefore(row) || (isOver && !isFinished(row)) || row.step === descent?.step),
    ),
    resumesAt: fromStep,
    firstStep: 1,
    nextModelStep: 0,
    lastReader: Infinity,
  };
}
