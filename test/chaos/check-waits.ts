// No wait ends too soon, and each gets what it waited for. One that never ends shows as a run that never does.
import { isDeepStrictEqual } from 'node:util';
import { type Books, type Violation, groupBy } from './books.js';
import { type ModelCall, type Order, signalsIn } from './ledger.js';

/** The product reads the wall clock, which may be adjusted against the ledger's. */
const CLOCK_SLACK_MS = 100;

export function checkWaits(books: Books): Violation[] {
  return books.ledger.orders.flatMap((order) => {
    const calls = books.modelCallsOf(order.name);
    // A rehearsal is due no signal, and the check of the sixth promise sees that it takes none.
    const conversations = new Set(order.rehearsal ? [] : calls.map(({ conversation }) => conversation));
    const faults = [
      ...calls.flatMap((call) => findEarlyEnds(books, order, call)),
      ...[...conversations].flatMap((conversation) => findWrongSignals(books, order, conversation)),
      ...findEarlyFailures(books, order),
    ];
    return faults.map((what) => ({ promise: 'wait' as const, run: order.name, what }));
  });
}

/** A model call shows that its run has started, and that the sleeps of the turn before it are over. */
function findEarlyEnds(
  books: Books,
  { startsAt = 0, messages, rehearsal }: Order,
  call: ModelCall,
): string[] {
  const isBefore = (time: number) => call.at < time - CLOCK_SLACK_MS;
  if (isBefore(startsAt))
    return [`${call.id} came ${Math.round(startsAt - call.at)} ms before its run was to start`];
  // A rehearsal's sleep ends at once.
  if (rehearsal) return [];
  const previous = books.reply(call.history.at(-1) ?? '');
  if (previous?.conversation !== call.conversation || messages.some((at) => at < call.at)) return [];
  return previous.asks
    .filter(({ seconds }) => seconds && isBefore((previous.answeredAt ?? previous.at) + seconds * 1000))
    .map(({ ref, seconds }) => `${call.id} came before the ${seconds} s of the sleep ${ref} were over`);
}

/** The waits of one reply share a key, and get the oldest signals of it that a replay's original has not had. */
function findWrongSignals(books: Books, { name, replay }: Order, conversation: string): string[] {
  const results = books.lastCallOf(conversation)?.results ?? [];
  const reused = conversation === name ? (replay?.results ?? 0) : 0;
  const usedUp = replay ? (books.lastCallOf(replay.of)?.results.flatMap(signalsIn) ?? []) : [];
  const waits = books
    .asksOf(conversation)
    .filter(({ kind, position }) => kind === 'wait' && position >= reused);
  return groupBy(waits, ({ ref }) => books.reply(ref)!.id).flatMap((asks) => {
    const key = books.reply(asks[0]!.ref)!.id;
    const due = books
      .signalsOf(key)
      .filter((signal) => !usedUp.includes(signal.id))
      .slice(0, asks.length)
      .map(({ id }) => id);
    const positions = [...new Set(asks.map(({ position }) => position))];
    const got = positions.flatMap((position) => signalsIn(results[position]));
    // A script waits for one after another. The calls of a turn wait side by side, so either may get the first.
    const [wanted, found] = positions.length === 1 ? [due, got] : [due.toSorted(), got.toSorted()];
    return got.length === asks.length && isDeepStrictEqual(found, wanted)
      ? []
      : [
          `the ${asks.length} waits of ${key} got the signals [${got.join(' ')}], where [${due.join(' ')}] were due`,
        ];
  });
}

/** A run may fail for a tool only once that has been unavailable for its `retry_for`. */
function findEarlyFailures({ ledger: { toolCalls, limits } }: Books, order: Order): string[] {
  return order.stops.flatMap(({ unavailable: tool, to }) => {
    if (tool === undefined) return [];
    const first = toolCalls.find((call) => call.tool === tool && call.refusal === 503);
    const deadline = Math.max(order.at, first?.at ?? Infinity) + (limits.retryForMs[tool] ?? Infinity);
    return to < deadline - CLOCK_SLACK_MS
      ? [`it gave up on ${tool}, which had not been unavailable for long enough`]
      : [];
  });
}
