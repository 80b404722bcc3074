// A rehearsal changes nothing outside itself, and a backtest keeps its cap and accounts for each of its runs.
import { isDeepStrictEqual } from 'node:util';
import { type Books, ROUNDING_USD, type Violation } from './books.js';
import {
  type Backtest,
  type ModelCall,
  type Order,
  type Rehearsal,
  hasOutsideEffect,
  signalsIn,
} from './ledger.js';

type Report = NonNullable<Backtest['end']>;

const callsOf = (books: Books, orders: Order[]) => orders.flatMap(({ name }) => books.modelCallsOf(name));
const signalsReadBy = (calls: ModelCall[]) =>
  new Set(calls.flatMap(({ results }) => results.flatMap(signalsIn)));

/** The day's allowance is checked with the real refunds, which it must equal to the cent. */
export function checkRehearsals(books: Books): Violation[] {
  const { ledger } = books;
  const realSignals = signalsReadBy(
    ledger.modelCalls.filter((call) => !books.isRehearsed(call.conversation)),
  );
  return ledger.orders.flatMap((order) => {
    if (!order.rehearsal) return [];
    const sent = books.toolCallsOf(order.name).filter(({ tool }) => hasOutsideEffect(tool));
    // It may read a signal in a recorded result. Any other it has taken from the store.
    const taken = [...signalsReadBy(books.modelCallsOf(order.name))].filter((id) => !realSignals.has(id));
    return [
      ...sent.map(({ tool, ref, id }) => `${ref} was sent to ${tool} as ${id}`),
      ...taken.map((id) => `it took the signal ${id}`),
      ...findTraces(books, order.rehearsal),
    ].map((what) => ({ promise: 6 as const, run: order.name, what }));
  });
}

function findTraces(books: Books, { runIds, approvals, before = {}, after }: Rehearsal): string[] {
  const changed = after
    ? Object.keys(before).filter((key) => !isDeepStrictEqual(before[key], after[key]))
    : [];
  return [
    ...(approvals > 0 ? [`it opened ${approvals} approvals`] : []),
    ...runIds.flatMap(books.noticesOf).map(({ type }) => `its ${type} came by webhook`),
    ...changed.map(
      (key) =>
        `it changed the real ${key} from ${JSON.stringify(before[key])} to ${JSON.stringify(after?.[key])}`,
    ),
  ];
}

export function checkBacktests(books: Books): Violation[] {
  const { ledger } = books;
  return ledger.backtests.flatMap((backtest) => {
    const { name, ids, end } = backtest;
    const parts = ledger.orders.filter(({ rehearsal }) => rehearsal?.backtest === name);
    const as = (promise: Violation['promise'], faults: string[]) =>
      faults.map((what) => ({ promise, run: name, what }));
    return [
      ...as(1, new Set(ids).size > 1 ? [`one idempotency key gave the backtests ${ids.join(', ')}`] : []),
      ...as(3, findOverspending(backtest, callsOf(books, parts))),
      ...as('backtest', end ? findMiscounts(backtest, end) : []),
      ...as('backtest', backtest.isUnchanged ? findNeedlessCalls(books, backtest, parts) : []),
      ...as('finish', end ? findUnfinished(backtest, end, parts) : ['it never ended']),
    ];
  });
}

function findOverspending({ capUsd, end }: Backtest, calls: ModelCall[]): string[] {
  const billed = calls.reduce((sum, { billedUsd }) => sum + billedUsd, 0);
  const bill = `the provider billed $${billed.toFixed(6)}`;
  return [
    ...(billed > capUsd + ROUNDING_USD ? [`${bill}, past the cap of $${capUsd}`] : []),
    ...(end && end.costUsd < billed - ROUNDING_USD
      ? [`${bill}, and the backtest counted only $${end.costUsd}`]
      : []),
  ];
}

/** Each run is listed once with a verdict, and the summary is the count of those. */
function findMiscounts({ runs: given }: Backtest, { runs: listed, summary }: Report): string[] {
  const idsOf = (runs: { runId: string }[]) =>
    runs
      .map(({ runId }) => runId)
      .sort()
      .join(' ');
  const judged = listed.filter(({ verdict }) => verdict !== null && verdict in summary);
  const wrong = Object.entries(summary).filter(
    ([verdict, count]) => count !== listed.filter((run) => run.verdict === verdict).length,
  );
  return [
    ...(idsOf(judged) === idsOf(given) && judged.length === listed.length
      ? []
      : [`it was given [${idsOf(given)}], and has verdicts for [${idsOf(judged)}]`]),
    ...wrong.map(([verdict, count]) => `its summary has ${count} ${verdict}, which its list does not`),
  ];
}

/** While a tool is taken away the agent is another, so a run or a backtest that met a withdrawal may ask anew. */
function findNeedlessCalls(books: Books, backtest: Backtest, parts: Order[]): string[] {
  if (books.metWithdrawal(backtest)) return [];
  return backtest.runs.flatMap(({ runId, order, status }) => {
    const original = books.orderNamed(order)!;
    const [call] = callsOf(
      books,
      parts.filter(({ rehearsal }) => rehearsal?.of === order),
    );
    return call && status === 'completed' && !books.metWithdrawal(original)
      ? [`nothing was changed, and ${call.id} was asked for in the rehearsal of ${runId} (${order})`]
      : [];
  });
}

/** Only a cancel or a tight cap may leave a run out. */
function findUnfinished(backtest: Backtest, { status, runs }: Report, parts: Order[]): string[] {
  const { isCancelled, isTight } = backtest;
  const leftOut = isCancelled || isTight ? [] : runs.filter(({ verdict }) => verdict === 'not_run');
  return [
    ...(status === (isCancelled ? 'cancelled' : 'completed') ? [] : [`it ended as ${status}`]),
    ...leftOut.map(({ runId, reason }) => `${runId} was not run: ${reason}`),
    ...parts
      .filter((part) => !mayEndSo(backtest, part))
      .map(({ name, end }) => `its rehearsal ${name} is ${end?.status}: ${end?.output}`),
  ];
}

/** Nobody tops up or replays a backtest's rehearsal, so what would stop a real run for a while ends it. */
function mayEndSo({ isCancelled, isTight, runs }: Backtest, { end, caps, rehearsal }: Order): boolean {
  if (!end || end.status === 'completed') return true;
  if (end.status !== 'failed') return end.status === 'cancelled' && isCancelled;
  const hadOriginalStopped = runs.some(
    ({ order, status }) => order === rehearsal?.of && status !== 'completed',
  );
  const mayRunOut = isTight || caps.length > 1;
  return (
    end.output.includes('"tool_unavailable"') ||
    (end.output.includes('"budget_exceeded"') && mayRunOut) ||
    (end.output.includes('"original_cancelled"') && hadOriginalStopped)
  );
}
