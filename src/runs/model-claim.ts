import type { Config } from '../config/config.js';
import { nextStatus } from '../context/status.js';
import { type Allowance, GIVE_A_PRICE } from '../domain/budget.js';
import type { ModelVerdict, Stopped } from '../domain/control.js';
import type { AgentDefinition, ModelSpec } from '../domain/definition.js';
import { type Purpose, isFinished } from '../domain/step.js';
import { rutOf } from '../domain/stuck.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { noteState, stateOf } from '../threads/state.js';
import { type Unready, admit, fallShort, hold, showShortfall } from './admission.js';
import { modeOf } from './authority.js';
import { type Unbriefed, findUnbriefed } from './briefing.js';
import { definitionOf } from './definitions.js';
import { fitInTree, fund, roomOf } from './funds.js';
import { type Claim, MAX_CLAIMS, claimStep, dropCutOffAttempt, lastStepOf } from './journal.js';
import { chargeCutOffCalls, reserve } from './ledger.js';
import { NOTICES, addMessage, markMessagesRead, turnNotice } from './messages.js';
import { doom } from './progress.js';
import { type NextCall, planAside, planCall } from './prompt.js';
import { chooseModel, fallbacksAfter, recoveryOf, remember } from './recovery.js';
import { judgePrompt, recordRatings } from './risk-judge.js';
import { recordCompaction } from './summary-commit.js';
import { loadHistory } from './transcript.js';
import { verdictOfStep } from './turn.js';
import { type Extended, sentOf } from './sent.js';
import type { Judging } from './services.js';

export interface ClaimedModelStep {
  kind: 'claimed';
  claim: Claim;
  claimedAt: number;
  tenant: string;
  definition: AgentDefinition;
  purpose: Purpose;
  /** The agent's own, a fallback, or the judge. */
  model: ModelSpec;
  call: NextCall;
  allowance: Allowance;
  /** Whether its provider has lost a call of this run, and not answered one since. */
  isSuspect: boolean;
}

type Planned = Pick<ClaimedModelStep, 'definition' | 'purpose' | 'model' | 'call' | 'allowance'>;

/** Returns the step's verdict if it needs no call, or else a claim with the call's money reserved. */
export async function claimModelStep(
  change: RunChange,
  services: Judging,
  step: number,
): Promise<ClaimedModelStep | ModelVerdict | Unbriefed | Unready> {
  const { config } = services;
  const { db, run } = change;
  const unadmitted = await admit(change, config);
  if (unadmitted) return unadmitted;

  const earlier = await db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', run.id)
    .where('step', '>=', step)
    .orderBy('step')
    .limit(1)
    .executeTakeFirst();
  // The calls that scripts made are numbered after their turn's own.
  if (earlier?.kind === 'tool') return { kind: 'unfinished', nextStep: (await lastStepOf(db, run.id)) + 1 };
  if (earlier && isFinished(earlier)) return verdictOfStep(change, earlier);
  const wasCutOff = earlier?.status === 'running';
  if (earlier) await dropCutOffAttempt(change, earlier);
  await chargeCutOffCalls(change);
  const givenUp = wasCutOff && countCrash(change, step);
  if (givenUp) return givenUp;
  return earlier?.purpose === 'judge'
    ? claimJudging(change, services, earlier)
    : claimTurn(change, config, step, earlier);
}

/** Counts an attempt that ended with nothing recorded, and fails the run once there have been too many in a row. */
export function countCrash(change: RunChange, step: number): Stopped | undefined {
  const crashes = (recoveryOf(change).crashes ?? 0) + 1;
  remember(change, { crashes });
  if (crashes < MAX_CLAIMS) return undefined;
  return doom(change, {
    code: 'internal_error',
    message: `Step ${step} was cut off ${crashes} times by a crash or an error in Perdure. The worker’s log has the cause.`,
  });
}

async function claimTurn(
  change: RunChange,
  config: Config,
  step: number,
  earlier: StepRow | undefined,
): Promise<ClaimedModelStep | ModelVerdict | Unbriefed> {
  const { db, run } = change;
  const definition = await definitionOf(db, run);
  const unbriefed = await findUnbriefed(change, definition);
  if (unbriefed) return unbriefed;
  const { budget, used } = roomOf(change);
  const history = await loadHistory(db, run, step);

  const rut = definition.stuck_detection ? rutOf(history.transcript) : undefined;
  const warned = recoveryOf(change).stuck;
  if (rut && rut === warned?.rut && run.turns > warned.atTurn) {
    return doom(change, {
      code: 'stuck',
      message: 'The agent kept making the same calls with the same errors, also after a warning.',
    });
  }
  const notices = [
    turnNotice(budget, run.turns, history.transcript),
    rut && rut !== warned?.rut ? ('stuck' as const) : undefined,
  ].filter((kind) => kind !== undefined);
  history.transcript.push(...notices.map((kind) => ({ role: 'user' as const, text: NOTICES[kind] })));

  const thread = await stateOf(db, run.thread_id);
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
            now: change.now,
            state: thread.state,
            briefing: recoveryOf(change).briefing?.lines ?? [],
          },
          history.transcript,
        );
  const plan = (model: ModelSpec) => {
    const call = planCall(
      definition,
      model,
      history,
      recoveryOf(change),
      status ? [{ role: 'user', text: status, isStatus: true }] : [],
    );
    return { model, call, fit: fitInTree(change, call) };
  };
  const chosen = plan(chooseModel(change, definition, { isNewStep: !earlier }));
  const others = 'of' in chosen.fit ? fallbacksAfter(change, definition, chosen.model).map(plan) : [];
  const { model, call, fit } = others.find((other) => !('of' in other.fit)) ?? chosen;
  const allowance = await fund(change, config, fit);
  if ('of' in allowance) return fallShort(change, allowance);
  if ('ms' in allowance) return hold(change, allowance);

  await showShortfall(change, undefined);
  if (rut && notices.includes('stuck')) remember(change, { stuck: { rut, atTurn: run.turns } });
  for (const kind of notices) await addMessage(change, kind, NOTICES[kind]);
  if (status && !call.compaction) await addMessage(change, 'status', status);
  await markMessagesRead(change, step);
  const row = earlier ?? (await insertStep(change, step, model.name));
  await noteState(change, step, thread);
  if (call.compaction?.dropped.length === 0) return recordCompaction(change, row, call.compaction, {});
  return claimCall(change, row, {
    definition,
    model,
    call,
    allowance,
    purpose: call.compaction ? 'summary' : 'turn',
  });
}

async function claimJudging(
  change: RunChange,
  services: Judging,
  row: StepRow,
): Promise<ClaimedModelStep | ModelVerdict> {
  const { config } = services;
  const definition = await definitionOf(change.db, change.run);
  const model = definition.judge ?? definition.model;
  const call = planAside(model, await judgePrompt(change, config, row));
  const allowance = await fund(change, config, fitInTree(change, call, { isTurn: false }));
  if ('ms' in allowance && !allowance.shortfall) return hold(change, allowance);
  if (!('nanos' in allowance)) {
    const error = { code: 'budget_exceeded', message: allowance.shortfall?.message ?? '' };
    return recordRatings(change, services, row, { error });
  }
  return claimCall(change, row, { definition, model, call, allowance, purpose: 'judge' });
}

export async function claimCall(
  change: RunChange,
  row: StepRow,
  planned: Planned,
  extended?: Extended,
): Promise<ClaimedModelStep> {
  const { model, purpose, call, allowance } = planned;
  const claim = await claimStep(change, row, {
    name: pack(model.name),
    purpose,
    prompt_size: pack(call.size),
    sent: pack(
      sentOf(planned.definition, {
        purpose,
        prompt: call.prompt,
        maxOutputTokens: allowance.outputTokens,
        extended,
        withheld: call.withheld,
      }),
    ),
  });
  await reserve(change, claim, model.name, allowance);
  change.emit('model.started', { step: row.step, attempt: claim.epoch, model: model.name, purpose });
  if (!model.price) warnOfNoPrice(change, row.step, model);
  const isSuspect = recoveryOf(change).suspects?.includes(model.provider) ?? false;
  return { kind: 'claimed', claim, claimedAt: change.now, tenant: change.run.tenant, isSuspect, ...planned };
}

function warnOfNoPrice(change: RunChange, step: number, model: ModelSpec): void {
  if (recoveryOf(change).hasWarnedOfNoPrice) return;
  remember(change, { hasWarnedOfNoPrice: true });
  const message = `"${model.name}" has no known price, so no cap in dollars applies, and its cost is not counted unless the provider reports it. ${GIVE_A_PRICE}`;
  change.emit('warning', { step, code: 'model_unpriced', message });
}

export function insertStep(
  change: RunChange,
  step: number,
  model: string,
  more: Partial<Pick<StepRow, 'caller_step' | 'workspace'>> = {},
): Promise<StepRow> {
  return change.db
    .insertInto('steps')
    .values({
      ...change.owner,
      step,
      turn_step: step,
      kind: 'model',
      name: pack(model),
      status: 'pending',
      ...more,
    })
    .returningAll()
    .executeTakeFirstOrThrow();
}
