import type { Config } from '../config/config.js';
import { nextStatus } from '../context/status.js';
import { type Allowance, type Shortfall, fitCall } from '../domain/budget.js';
import type { ModelVerdict } from '../domain/control.js';
import type { AgentDefinition, ModelSpec } from '../domain/definition.js';
import { type Purpose, isFinished } from '../domain/step.js';
import { rutOf } from '../domain/stuck.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { type Wait, waitToCall, waitToStart } from '../tenants/quotas.js';
import { noteState, stateOf } from '../threads/state.js';
import { type Unbriefed, findUnbriefed } from './briefing.js';
import { definitionOf } from './definitions.js';
import { type Claim, claimStep, dropCutOffAttempt, findStep } from './journal.js';
import { chargeCutOffCalls, reserve, usedBy } from './ledger.js';
import { NOTICES, addMessage, markMessagesRead, turnNotice } from './messages.js';
import { doom, markStarted, reasonToStop, refreshWaiting } from './progress.js';
import { type NextCall, planAside, planCall } from './prompt.js';
import { chooseModel, fallbacksAfter, recoveryOf, remember } from './recovery.js';
import { judgePrompt, recordRatings } from './risk-judge.js';
import { recordCompaction } from './summary-commit.js';
import { loadHistory } from './transcript.js';
import { verdictOfStep } from './turn.js';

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
}

type Planned = Pick<ClaimedModelStep, 'definition' | 'purpose' | 'model' | 'call' | 'allowance'>;

/** Returns the step's verdict if it needs no call, or else a claim with the call's money reserved. */
export async function claimModelStep(
  change: RunChange,
  config: Config,
  step: number,
): Promise<ClaimedModelStep | ModelVerdict | Unbriefed | { kind: 'in_line' }> {
  const { db, run } = change;
  const stopped = reasonToStop(run);
  if (stopped) return stopped;
  if (run.in_line) return { kind: 'in_line' };
  const queued = await waitToStart(change, config.quotasOf(run.tenant));
  if (queued) return hold(change, queued);
  markStarted(change);

  const earlier = await findStep(db, run.id, step);
  if (earlier && isFinished(earlier)) return verdictOfStep(change, earlier);
  if (earlier) {
    await dropCutOffAttempt(change, earlier);
    await chargeCutOffCalls(change);
  }
  return earlier?.purpose === 'judge'
    ? claimJudging(change, config, earlier)
    : claimTurn(change, config, step, earlier);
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
  const budget = unpack(run.budget);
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

  const used = await usedBy(change);
  const thread = await stateOf(db, run.thread_id);
  const latest = history.transcript.at(-1);
  // Another attempt at the same request must not make it longer.
  const status =
    earlier && latest?.role === 'user' && latest.isStatus
      ? undefined
      : nextStatus(
          {
            definition,
            environment: { ...definition.environment, mode: run.mode },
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
    return { model, call, allowance: fitCall(budget, used, { price: model.price, ...call }) };
  };
  const chosen = plan(chooseModel(change, definition, { isNewStep: !earlier }));
  const others =
    'limit' in chosen.allowance ? fallbacksAfter(change, definition, chosen.model).map(plan) : [];
  const { model, call, allowance } = others.find((other) => !('limit' in other.allowance)) ?? chosen;
  if ('limit' in allowance) return fallShort(change, allowance);
  const wait = await waitToCall(change, config.quotasOf(run.tenant), allowance);
  if (wait) return hold(change, wait);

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
  config: Config,
  row: StepRow,
): Promise<ClaimedModelStep | ModelVerdict> {
  const definition = await definitionOf(change.db, change.run);
  const model = definition.judge ?? definition.model;
  const call = planAside(model, await judgePrompt(change, config, row));
  // Judging is not a turn.
  const allowance = fitCall(
    unpack(change.run.budget),
    { ...(await usedBy(change)), turns: 0 },
    { price: model.price, ...call },
  );
  const wait =
    'limit' in allowance
      ? { ms: 0, shortfall: allowance }
      : await waitToCall(change, config.quotasOf(change.run.tenant), allowance);
  if (wait?.shortfall)
    return recordRatings(change, config, row, {
      error: { code: 'budget_exceeded', message: wait.shortfall.message },
    });
  if (wait || 'limit' in allowance) return hold(change, wait ?? { ms: 0 });
  return claimCall(change, row, { definition, model, call, allowance, purpose: 'judge' });
}

async function claimCall(change: RunChange, row: StepRow, planned: Planned): Promise<ClaimedModelStep> {
  const { model, purpose, call, allowance } = planned;
  const claim = await claimStep(change, row, {
    name: pack(model.name),
    purpose,
    prompt_size: pack(call.size),
  });
  await reserve(change, claim, model.name, allowance);
  change.emit('model.started', { step: row.step, attempt: claim.epoch, model: model.name, purpose });
  return { kind: 'claimed', claim, claimedAt: change.now, tenant: change.run.tenant, ...planned };
}

async function fallShort(change: RunChange, shortfall: Shortfall): Promise<ModelVerdict> {
  if (unpack(change.run.budget).on_exceeded === 'fail') {
    change.emit('budget.exhausted', shortfall);
    return doom(change, { code: 'budget_exceeded', message: `${shortfall.limit}: ${shortfall.message}` });
  }
  await showShortfall(change, shortfall);
  return { kind: 'out_of_budget' };
}

/** A quota never fails a run: it only makes it wait. */
async function hold(change: RunChange, { ms, shortfall }: Wait): Promise<ModelVerdict> {
  await showShortfall(change, shortfall);
  return { kind: 'out_of_budget', retryAfterMs: Math.max(1, ms) };
}

async function showShortfall(change: RunChange, shortfall: Shortfall | undefined): Promise<void> {
  const stored = shortfall ? pack(shortfall) : null;
  if (stored === change.run.shortfall) return;
  if (shortfall && change.run.shortfall === null) change.emit('budget.exhausted', shortfall);
  change.update({ shortfall: stored });
  await refreshWaiting(change);
}

function insertStep(change: RunChange, step: number, model: string): Promise<StepRow> {
  return change.db
    .insertInto('steps')
    .values({ ...change.owner, step, turn_step: step, kind: 'model', name: pack(model), status: 'pending' })
    .returningAll()
    .executeTakeFirstOrThrow();
}
