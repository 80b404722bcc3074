import { type Allowance, type Shortfall, fitCall } from '../domain/budget.js';
import type { ModelVerdict } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import { isFinished } from '../domain/step.js';
import type { Prompt } from '../models/provider.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { definitionOf } from './definitions.js';
import { type Claim, claimStep, dropCutOffAttempt, findStep } from './journal.js';
import { chargeCutOffCalls, reserve, usedBy } from './ledger.js';
import { NOTICES, addMessage, markMessagesRead, turnNotice } from './messages.js';
import { doom, markStarted, reasonToStop, refreshWaiting } from './progress.js';
import { type History, loadHistory } from './transcript.js';
import { verdictOfTurn } from './turn.js';

/** Room for what a server's chat template adds to a prompt, until the server has counted one. */
const TEMPLATE_TOKENS = 512;

export interface ClaimedModelStep {
  kind: 'claimed';
  claim: Claim;
  claimedAt: number;
  definition: AgentDefinition;
  prompt: Prompt;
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
  if (earlier && isFinished(earlier)) return verdictOfTurn(change, step, unpack(earlier.reply)?.calls ?? []);
  if (earlier) {
    await dropCutOffAttempt(change, earlier);
    await chargeCutOffCalls(change);
  }

  const definition = await definitionOf(db, run);
  const budget = unpack(run.budget);
  const history = await loadHistory(db, run, step);
  const notice = turnNotice(budget, run.turns, history.messageKinds);
  if (notice) history.transcript.push({ role: 'user', text: NOTICES[notice] });
  const prompt = {
    instructions: definition.instructions,
    tools: definition.tools,
    transcript: history.transcript,
  };
  const bytes = promptBytes(prompt);

  const allowance = fitCall(budget, await usedBy(change), {
    price: definition.model.price,
    inputTokens: inputBound(bytes, history.measured),
    outputTokens: definition.model.max_output_tokens,
  });
  if ('limit' in allowance) return fallShort(change, allowance);

  if (run.shortfall !== null) {
    change.update({ shortfall: null });
    await refreshWaiting(change);
  }
  if (notice) await addMessage(change, notice, NOTICES[notice]);
  await markMessagesRead(change, step);
  const row = earlier ?? (await insertStep(change, step, definition.model.name));
  const claim = await claimStep(change, row, { prompt_bytes: bytes });
  await reserve(change, claim, allowance);
  change.emit('model.started', { step, attempt: claim.epoch, model: definition.model.name });
  return { kind: 'claimed', claim, claimedAt: change.now, definition, prompt, allowance };
}

/** No fewer than the UTF-8 bytes of all the text in the request. */
function promptBytes({ instructions, tools, transcript }: Prompt): number {
  const offered = tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
  const entries = transcript.map((entry) =>
    entry.role === 'user'
      ? entry
      : { ...entry, reply: [entry.reply.text, entry.reply.calls, entry.reply.extra] },
  );
  return Buffer.byteLength(JSON.stringify([instructions, offered, entries]));
}

/** A token is at least a byte, and a prompt only grows at its end. */
function inputBound(bytes: number, measured: History['measured']): number {
  return measured ? measured.tokens + (bytes - measured.bytes) : bytes + TEMPLATE_TOKENS;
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
