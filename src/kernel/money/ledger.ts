import { sql } from 'kysely';
import type { Reservation } from '../../domain/budget.js';
import type { ModelSpec } from '../../domain/definition.js';
import { type Price, costNanos, promptTokens, worstCaseNanos } from '../../domain/money.js';
import type { ModelReply } from '../../domain/transcript.js';
import { costOfReply } from '../../platform/models/cost.js';
import type { KnownUsage } from '../../platform/models/provider.js';
import { Statement, insertRow, updateRows } from '../../platform/store/statements.js';
import type { RunChange } from '../../platform/store/store.js';
import { type LedgerRow, pack, unpack } from '../../platform/store/tables.js';
import type { Claim } from '../journal/steps.js';
import { addUsage } from '../tenants/usage.js';
import { addToPurse } from './purse.js';

export type Charge = Pick<LedgerRow, 'state' | 'input_tokens' | 'output_tokens' | 'nanos' | 'unpriced'>;

export const NO_CHARGE: Charge = {
  state: 'released',
  input_tokens: 0,
  output_tokens: 0,
  nanos: 0,
  unpriced: 0,
};

export async function reserve(
  change: RunChange,
  { step, epoch }: Pick<Claim, 'step' | 'epoch'>,
  model: string,
  reservation: Reservation,
): Promise<void> {
  const row = {
    ...change.owner,
    step,
    epoch,
    model: pack(model),
    at: change.now,
    ...wholeOf(reservation),
    state: 'held' as const,
  };
  await insertRow(change.db, 'ledger', row);
  addHeld(change, row, 1);
  await addToPurse(change, row.nanos);
}

function addHeld(change: RunChange, { nanos, input_tokens, output_tokens }: Charge, sign: 1 | -1): void {
  for (const each of change.chain) {
    each.update({
      held_nanos: each.run.held_nanos + sign * nanos,
      held_tokens: each.run.held_tokens + sign * (input_tokens + output_tokens),
    });
  }
}

/** The epoch for a call that is made beside a step. These count down from -1, clear of the step's own attempts. */
export async function nextAside(change: RunChange, step: number): Promise<number> {
  const { lowest } = await change.db
    .selectFrom('ledger')
    .select((eb) => eb.fn.min<number | null>('epoch').as('lowest'))
    .where('run_id', '=', change.run.id)
    .where('step', '=', step)
    .executeTakeFirstOrThrow();
  return Math.min(lowest ?? 0, 0) - 1;
}

/** For a call that was cut off: the provider may have done all of the work. */
export function wholeOf({
  price,
  inputTokens,
  outputTokens,
  uncappedTokens = 0,
  nanos,
}: Reservation): Charge {
  return {
    state: 'estimated',
    input_tokens: inputTokens,
    output_tokens: outputTokens + uncappedTokens,
    nanos,
    unpriced: price ? 0 : 1,
  };
}

/** For a call that failed: what the provider reported, and for the rest all that was reserved. */
export function chargeForFailure({ input, output }: KnownUsage, reservation: Reservation): Charge {
  const whole = wholeOf(reservation);
  const { price } = reservation;
  const output_tokens = output ?? whole.output_tokens;
  const usage = input && { ...input, output: output_tokens };
  const nanosAt = (rates: Price) =>
    usage ? costNanos(rates, usage) : worstCaseNanos(rates, whole.input_tokens, output_tokens);
  return {
    ...whole,
    state: usage && output !== undefined ? 'reported' : 'estimated',
    input_tokens: usage ? promptTokens(usage) : whole.input_tokens,
    output_tokens,
    nanos: price ? nanosAt(price) : 0,
  };
}

export function chargeFor(reply: ModelReply, model: ModelSpec, reservation: Reservation): Charge {
  const { usage } = reply;
  // The cost is not estimated from the reply's length. Reasoning is billed and need not be shown, so a guess could pass the cap.
  if (!usage) return wholeOf(reservation);
  const nanos = costOfReply(reply, model);
  return {
    state: 'reported',
    input_tokens: promptTokens(usage),
    output_tokens: usage.output,
    nanos: nanos ?? 0,
    unpriced: nanos === undefined ? 1 : 0,
  };
}

export const HELD_BY_ATTEMPT = new Statement((db, run_id: string, step: number, epoch: number) =>
  db
    .selectFrom('ledger')
    .selectAll()
    .where((eb) => eb.and({ run_id, step, epoch, state: 'held' })),
);

export async function settle(
  change: RunChange,
  { step, epoch }: Pick<Claim, 'step' | 'epoch'>,
  charge: Charge,
): Promise<void> {
  const held = await HELD_BY_ATTEMPT.first(change.db, change.run.id, step, epoch);
  // If no reservation is held, the call was taken for cut off and has been charged in full.
  if (held) await settleRow(change, held, charge);
}

async function settleRow(change: RunChange, held: LedgerRow, charge: Charge): Promise<void> {
  const { run_id, step, epoch } = held;
  await updateRows(change.db, 'ledger', { run_id, step, epoch }, charge);
  addHeld(change, held, -1);
  await addToPurse(change, -held.nanos, charge.nanos);
  await wakeMoneyLine(change.root);
  if (charge.state === 'released') return;
  await addUsage(change, { ...held, ...charge });
  for (const each of change.chain) {
    const { run } = each;
    each.update({
      cost_nanos: run.cost_nanos + charge.nanos,
      input_tokens: run.input_tokens + charge.input_tokens,
      output_tokens: run.output_tokens + charge.output_tokens,
      model_calls: run.model_calls + 1,
      estimated: charge.state === 'estimated' ? 1 : run.estimated,
      unpriced: charge.unpriced || run.unpriced,
    });
  }
}

/** Charges in full what dead attempts left reserved. Call it only when the run, or else `step`, has no live one. */
export async function chargeCutOffCalls(change: RunChange, step?: number): Promise<void> {
  if (change.run.held_tokens === 0 && change.run.held_nanos === 0) return;
  const rows = await change.db
    .selectFrom('ledger')
    .selectAll()
    .where('run_id', '=', change.run.id)
    .where('state', '=', sql.lit('held'))
    .execute();
  for (const held of rows.filter((row) => step === undefined || row.step === step)) {
    const { input_tokens, output_tokens, nanos, unpriced } = held;
    await settleRow(change, held, { state: 'estimated', input_tokens, output_tokens, nanos, unpriced });
  }
}

// Runs whose next call must wait for money that other calls of their tree hold. The oldest goes first, so
// that an expensive call is not starved by cheap ones.

const lineOf = (root: RunChange) => unpack(root.run.money_line) ?? [];

export function isBehindInLine({ root, run }: RunChange): boolean {
  return (lineOf(root)[0] ?? run.id) !== run.id;
}

export function joinMoneyLine({ root, run }: RunChange): void {
  if (!lineOf(root).includes(run.id)) root.update({ money_line: pack([...lineOf(root), run.id]) });
}

export async function leaveMoneyLine({ root, run }: RunChange): Promise<void> {
  const line = lineOf(root);
  if (!line.includes(run.id)) return;
  root.update({ money_line: line.length > 1 ? pack(line.filter((id) => id !== run.id)) : null });
  if (line[0] === run.id) await wakeMoneyLine(root);
}

export async function wakeMoneyLine(root: RunChange): Promise<void> {
  const [first] = lineOf(root);
  if (first) await (await root.tx.lockRun(first)).wakeWorkflow();
}
