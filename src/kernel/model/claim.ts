import { GIVE_A_PRICE, type Reservation } from '../../domain/budget.js';
import type { ModelVerdict, Parked, StepRef, Stopped } from '../../domain/control.js';
import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { ModelRequest } from '../../domain/middleware.js';
import { type Purpose, isFinished } from '../../domain/step.js';
import { repeatedTurnsOf } from '../../domain/stuck.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import { Statement } from '../../platform/store/statements.js';
import type { FirstReads, RunChange } from '../../platform/store/store.js';
import { type RunRow, type StepRow, pack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import type { Config } from '../config/config.js';
import { originOf } from '../config/hooks.js';
import type { BeforeTakeover } from '../journal/attempt.js';
import { definitionOf } from '../journal/definitions.js';
import { Suspended } from '../journal/keyed-calls.js';
import { NOTICES, addMessage, markMessagesRead, turnNotice } from '../journal/messages.js';
import { openingCalls } from '../journal/opening.js';
import { failRun, recoveryOf, remember } from '../journal/progress.js';
import {
  type Claim,
  MAX_CLAIMS,
  claimStep,
  dropCutOffAttempt,
  getStep,
  lastStepOf,
  openStep,
} from '../journal/steps.js';
import { firstReadOfHistory, loadHistory } from '../journal/transcript.js';
import { showRunWait } from '../journal/waits.js';
import { type Unready, admit } from '../lifecycle/admission.js';
import { fallShort, fitInTree, fund, hold, roomOf, showShortfall } from '../money/funds.js';
import { chargeCutOffCalls, reserve } from '../money/ledger.js';
import { modeOf } from '../policy/authority.js';
import { readsOfPauses, waitForPause } from '../policy/pauses.js';
import { queueLaterInputs } from '../rehearsal/later-inputs.js';
import { clockOf, configFor } from '../rehearsal/terms.js';
import { STATE_OF, noteState, stateOf } from '../threads/state.js';
import { type Briefer, type Unbriefed, findUnbriefed } from './briefing.js';
import { chooseModel, fallbacksAfter } from './fallback.js';
import { type NextCall, planAside, planCall } from './prompt.js';
import { reuseRatings, reuseStep } from './reuse.js';
import { judgePrompt, recordRatings } from './risk-judge.js';
import { type Extended, sentOf } from './sent.js';
import { nextStatus } from './status.js';
import { recordCompaction } from './summary.js';
import { verdictOfStep } from './turn.js';

export interface ClaimedModelStep {
  kind: 'claimed';
  claim: Claim;
  claimedAt: number;
  tenant: string;
  rehearsal: RunRow['rehearsal'];
  definition: AgentDefinition;
  purpose: Purpose;
  /** The agent's own, a fallback, or the judge. */
  model: ModelSpec;
  call: NextCall;
  reservation: Reservation;
  /** Whether its provider has lost a call of this run, and not answered one since. */
  isSuspect: boolean;
}

type Planned = Pick<ClaimedModelStep, 'definition' | 'purpose' | 'model' | 'call' | 'reservation'>;

const FIRST_STEP_FROM = new Statement((db, runId: string, step: number) =>
  db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', runId)
    .where('step', '>=', step)
    .orderBy('step')
    .limit(1),
);

export function readsOfModelClaim({ runId, step }: StepRef): FirstReads {
  return (db, { tenant, threadId }) => [
    ...readsOfPauses(db, tenant),
    FIRST_STEP_FROM.with(db, runId, step),
    STATE_OF.with(db, threadId),
    firstReadOfHistory(db, runId, step),
  ];
}

/** Returns the step's verdict if it needs no call, or else a claim with the call's money reserved. */
export async function claimModelStep(
  change: RunChange,
  deployed: Judging,
  briefers: Briefer[],
  step: number,
  beforeTakeover?: BeforeTakeover,
): Promise<ClaimedModelStep | ModelVerdict | Unbriefed | Unready> {
  const { db, run } = change;
  const config = await configFor(db, run, deployed.config);
  const judging = { ...deployed, config };
  const unadmitted = await admit(change, config);
  if (unadmitted) return unadmitted;
  const opening = await openingCalls(change);
  if (opening) return opening;

  const earlier = await FIRST_STEP_FROM.first(db, run.id, step);
  // The calls that scripts made are numbered after their turn's own.
  if (earlier?.kind === 'tool') return { kind: 'unfinished', nextStep: (await lastStepOf(db, run.id)) + 1 };
  if (earlier && isFinished(earlier)) return verdictOfStep(change, config, earlier);
  const wasCutOff = earlier?.status === 'running';
  if (wasCutOff) beforeTakeover?.(earlier);
  if (earlier) await dropCutOffAttempt(change, earlier);
  await chargeCutOffCalls(change);
  const givenUp = wasCutOff && countCrash(change, step);
  if (givenUp) return givenUp;
  if (earlier?.purpose === 'judge') return claimJudging(change, judging, earlier);
  const reused = await reuseStep(change, judging, step);
  if (reused) return reused;
  await queueLaterInputs(change);
  const definition = await definitionOf(db, run);
  return (
    (await findUnbriefed(change, definition, briefers)) ??
    claimTurn(change, config, definition, step, earlier)
  );
}

/** Counts an attempt that ended with nothing recorded, and fails the run once there have been too many in a row. */
export function countCrash(change: RunChange, step: number): Stopped | undefined {
  const crashes = (recoveryOf(change).crashes ?? 0) + 1;
  remember(change, { crashes });
  if (crashes < MAX_CLAIMS) return undefined;
  return failRun(change, {
    code: 'internal_error',
    message: `Step ${step} was cut off ${crashes} times by a crash or an error in Perdure. The worker’s log has the cause.`,
  });
}

async function claimTurn(
  change: RunChange,
  config: Config,
  definition: AgentDefinition,
  step: number,
  earlier: StepRow | undefined,
): Promise<ClaimedModelStep | ModelVerdict> {
  const { db, run } = change;
  const { budget, used } = roomOf(change);
  const thread = await stateOf(db, run.thread_id);
  const history = await loadHistory(db, run, step);

  const loop = definition.stuck_detection ? repeatedTurnsOf(history.transcript) : undefined;
  const warned = recoveryOf(change).stuck;
  if (loop && loop === warned?.rut && run.turns > warned.atTurn) {
    return failRun(change, {
      code: 'stuck',
      message: 'The agent kept making the same calls with the same errors, also after a warning.',
    });
  }
  const notices = [
    turnNotice(budget, run.turns, history.transcript),
    loop && loop !== warned?.rut ? ('stuck' as const) : undefined,
  ].filter((kind) => kind !== undefined);
  history.transcript.push(...notices.map((kind) => ({ role: 'user' as const, text: NOTICES[kind] })));

  const latest = history.transcript.at(-1);
  // Another attempt at the same request must not make it longer.
  const status =
    earlier && latest?.role === 'user' && latest.isStatus
      ? undefined
      : nextStatus(
          {
            definition,
            environment: { ...definition.environment, mode: modeOf(change) },
            budget,
            used,
            now: clockOf(run, change.now),
            state: thread.state,
            briefing: recoveryOf(change).briefing?.lines ?? [],
          },
          history.transcript,
        );
  const last: TranscriptEntry[] = status ? [{ role: 'user', text: status, isStatus: true }] : [];
  const plan = (model: ModelSpec) =>
    planCall(definition, model, history, recoveryOf(change), last, (tool) => config.tools.withTraits(tool));
  const funded = await fundCall(change, config, definition, { isNewStep: !earlier, plan });
  if ('kind' in funded) return funded;

  const { model, call } = funded;
  if (loop && notices.includes('stuck')) remember(change, { stuck: { rut: loop, atTurn: run.turns } });
  for (const kind of notices) await addMessage(change, kind, NOTICES[kind]);
  if (status && !call.compaction) await addMessage(change, 'status', status);
  await markMessagesRead(change, step);
  const row =
    earlier ?? (await openStep(change, { step, turn_step: step, kind: 'model', name: pack(model.name) }));
  await noteState(change, step, thread);
  if (call.compaction?.dropped.length === 0) return recordCompaction(change, row, call.compaction, {});
  return claimModelCall(change, row, { ...funded, purpose: call.compaction ? 'summary' : 'turn' });
}

/** A model call that a program makes within a tool step, with a conversation of its own. */
export interface InnerModelCall {
  caller: Claim;
  definition: AgentDefinition;
  /** Its step, if this is another attempt. */
  step: number | undefined;
  /** The files as the program has left them. */
  workspace: WorkspaceState;
  plan: (model: ModelSpec) => NextCall;
  /** The earlier step whose prompt this call's begins with. */
  extended: (call: NextCall) => Extended | undefined;
}

/** Reserves and claims such a call as a turn of the run's own is. Throws `Suspended` under a pause. */
export async function claimInnerModelCall(
  change: RunChange,
  config: Config,
  { caller, definition, step: earlier, workspace, plan, extended }: InnerModelCall,
): Promise<ClaimedModelStep | Parked | Stopped> {
  // The program gives up its own step, whose next claim then waits for the pause.
  if (await waitForPause(change)) throw new Suspended();
  await showRunWait(change, undefined);
  const funded = await fundCall(change, config, definition, { isNewStep: earlier === undefined, plan });
  if ('kind' in funded) return funded;
  const step = earlier ?? (await lastStepOf(change.db, change.run.id)) + 1;
  const values = { step, turn_step: step, name: pack(funded.model.name), caller_step: caller.step };
  const row = await (earlier
    ? getStep(change, step)
    : openStep(change, { ...values, kind: 'model', workspace: pack(workspace) }));
  await markMessagesRead(change, step);
  return claimModelCall(change, row, { ...funded, purpose: 'cli' }, extended(funded.call));
}

/** Chooses the model and finds the money for its call, or else parks or fails the run. */
async function fundCall(
  change: RunChange,
  config: Config,
  definition: AgentDefinition,
  { isNewStep, plan }: { isNewStep: boolean; plan: InnerModelCall['plan'] },
): Promise<Omit<Planned, 'purpose'> | Parked | Stopped> {
  const tryModel = (model: ModelSpec) => {
    const call = plan(model);
    return { model, call, fit: fitInTree(change, call) };
  };
  const chosen = tryModel(chooseModel(change, definition, { isNewStep }));
  const others = 'of' in chosen.fit ? fallbacksAfter(change, definition, chosen.model).map(tryModel) : [];
  const { model, call, fit } = others.find((other) => !('of' in other.fit)) ?? chosen;
  const reservation = await fund(change, config, fit);
  if ('of' in reservation) return fallShort(change, reservation);
  if ('ms' in reservation) return hold(change, reservation);
  await showShortfall(change, undefined);
  return { definition, model, call, reservation };
}

async function claimJudging(
  change: RunChange,
  judging: Judging,
  row: StepRow,
): Promise<ClaimedModelStep | ModelVerdict> {
  const { config } = judging;
  const definition = await definitionOf(change.db, change.run);
  const model = definition.judge ?? definition.model;
  const prompt = await judgePrompt(change, config, row);
  const reply = await reuseRatings(change, row, { definition, prompt });
  if (reply) return recordRatings(change, judging, row, { reply });
  const call = planAside(model, prompt);
  const reservation = await fund(change, config, fitInTree(change, call, { isTurn: false }));
  if ('ms' in reservation && !reservation.shortfall) return hold(change, reservation);
  if (!('nanos' in reservation)) {
    const error = { code: 'budget_exceeded', message: reservation.shortfall?.message ?? '' };
    return recordRatings(change, judging, row, { error });
  }
  return claimModelCall(change, row, { definition, model, call, reservation, purpose: 'judge' });
}

async function claimModelCall(
  change: RunChange,
  row: StepRow,
  planned: Planned,
  extended?: Extended,
): Promise<ClaimedModelStep> {
  const { tenant, rehearsal } = change.run;
  const { model, purpose, call, reservation } = planned;
  const claim = await claimStep(change, row, {
    name: pack(model.name),
    purpose,
    prompt_size: pack(call.size),
    sent: pack(
      sentOf(planned.definition, {
        purpose,
        prompt: call.prompt,
        maxOutputTokens: reservation.outputTokens,
        extended,
        withheld: call.withheld,
      }),
    ),
  });
  await reserve(change, claim, model.name, reservation);
  change.emit('model.started', { step: row.step, attempt: claim.epoch, model: model.name, purpose });
  if (!model.price) warnOfNoPrice(change, row.step, model);
  const isSuspect = recoveryOf(change).suspects?.includes(model.provider) ?? false;
  return { kind: 'claimed', claim, claimedAt: change.now, tenant, rehearsal, isSuspect, ...planned };
}

function warnOfNoPrice(change: RunChange, step: number, model: ModelSpec): void {
  if (recoveryOf(change).hasWarnedOfNoPrice) return;
  remember(change, { hasWarnedOfNoPrice: true });
  const message = `"${model.name}" has no known price, so no cap in dollars applies, and its cost is not counted unless the provider reports it. ${GIVE_A_PRICE}`;
  change.emit('warning', { step, code: 'model_unpriced', message });
}

/** What middleware is shown of a claimed step. */
export function hookRequestOfModel(claimed: ClaimedModelStep, context: JsonObject): ModelRequest {
  const { claim, model, purpose, call } = claimed;
  const { instructions, transcript } = call.prompt;
  const origin = originOf({ ...claimed, run: { ...claimed, id: claim.runId }, step: claim.step, context });
  return { ...origin, model: model.name, purpose, instructions, transcript };
}
