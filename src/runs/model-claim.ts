import { type Allowance, type Shortfall, fitCall } from '../domain/budget.js';
import type { ModelVerdict } from '../domain/control.js';
import type { AgentDefinition, ModelSpec } from '../domain/definition.js';
import { isFinished } from '../domain/step.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { definitionOf } from './definitions.js';
import { type Claim, claimStep, dropCutOffAttempt, findStep } from './journal.js';
import { chargeCutOffCalls, reserve, usedBy } from './ledger.js';
import { NOTICES, addMessage, markMessagesRead, turnNotice } from './messages.js';
import { doom, markStarted, reasonToStop, refreshWaiting } from './progress.js';
import { type NextCall, planCall } from './prompt.js';
import { chooseModel, recoveryOf } from './recovery.js';
import { recordCompaction } from './summary-commit.js';
import { loadHistory } from './transcript.js';
import { verdictOfTurn } from './turn.js';

export interface ClaimedModelStep {
  kind: 'claimed';
  claim: Claim;
  claimedAt: number;
  definition: AgentDefinition;
  /** The agent's own, or a fallback. */
  model: ModelSpec;
  call: NextCall;
  allowance: Allowance;
}

/** Returns the step's verdict if it needs no call, or else a claim with the call's money reserved. */
export async function claimModelStep(
  change: RunChange,
  step: number,
): Promise<ClaimedModelStep | ModelVerdict> {
  const { db, run } = change;
  const stopped = reasonToStop(run);
  if (stopped) return stopped;
  markStarted(change);

  const earlier = await findStep(db, run.id, step);
  if (earlier && isFinished(earlier))
    return verdictOfTurn(change, step, earlier.is_summary ? null : unpack(earlier.reply));
  if (earlier) {
    await dropCutOffAttempt(change, earlier);
    await chargeCutOffCalls(change);
  }

  const definition = await definitionOf(db, run);
  const budget = unpack(run.budget);
  const model = chooseModel(change, definition, { isNewStep: !earlier });
  const history = await loadHistory(db, run, step);
  const notice = turnNotice(budget, run.turns, history.messageKinds);
  if (notice) history.transcript.push({ role: 'user', text: NOTICES[notice] });
  const call = planCall(definition, model, history, recoveryOf(change));
  const allowance = fitCall(budget, await usedBy(change), { price: model.price, ...call });
  if ('limit' in allowance) return fallShort(change, allowance);

  if (run.shortfall !== null) {
    change.update({ shortfall: null });
    await refreshWaiting(change);
  }
  if (notice) await addMessage(change, notice, NOTICES[notice]);
  await markMessagesRead(change, step);
  const row = earlier ?? (await insertStep(change, step, model.name));
  if (call.compaction?.dropped.length === 0) return recordCompaction(change, row, call.compaction, {});

  const claim = await claimStep(change, row, {
    name: pack(model.name),
    is_summary: call.compaction ? 1 : 0,
    prompt_size: pack(call.size),
  });
  await reserve(change, claim, allowance);
  change.emit('model.started', {
    step,
    attempt: claim.epoch,
    model: model.name,
    purpose: call.compaction ? 'summary' : 'turn',
  });
  return { kind: 'claimed', claim, claimedAt: change.now, definition, model, call, allowance };
}

async function fallShort(change: RunChange, shortfall: Shortfall): Promise<ModelVerdict> {
  if (change.run.shortfall === null) change.emit('budget.exhausted', shortfall);
  if (unpack(change.run.budget).on_exceeded === 'fail') {
    return doom(change, { code: 'budget_exceeded', message: `${shortfall.limit}: ${shortfall.message}` });
  }
  change.update({ shortfall: pack(shortfall) });
  await refreshWaiting(change);
  return { kind: 'out_of_budget' };
}

function insertStep(change: RunChange, step: number, model: string): Promise<StepRow> {
  return change.db
    .insertInto('steps')
    .values({ ...change.owner, step, turn_step: step, kind: 'model', name: pack(model), status: 'pending' })
    .returningAll()
    .executeTakeFirstOrThrow();
}
