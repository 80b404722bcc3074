// What follows from the ledger, for all the checks.
import {
  type Ask,
  type Ledger,
  type ModelCall,
  type Order,
  type Outage,
  type ToolCall,
  isExternal,
  replyIdsIn,
} from './ledger.js';

export interface Violation {
  /**
   * Besides the six promises: `wait` is for a wait that ended too soon or with the wrong result, `pause` for a step
   * that began under one, `backtest` for one that miscounted its runs or asked a model needlessly, and `finish` for a
   * run or a backtest that did not complete or a process that failed.
   */
  promise: 1 | 2 | 3 | 4 | 5 | 6 | 'wait' | 'pause' | 'backtest' | 'finish';
  run: string;
  what: string;
}

export const rootOf = (conversation: string) => conversation.split('/')[0]!;

/** Less than the product's unit, the nano-dollar. */
export const ROUNDING_USD = 1e-10;

/** The same conversation, in another order's run. */
export const movedTo = (order: string, conversation: string) =>
  order + conversation.slice(rootOf(conversation).length);

export const isRehearsed = ({ orders }: Ledger, conversation: string) =>
  orders.some(({ name, rehearsal }) => rehearsal && name === rootOf(conversation));

/** The rehearsals that are doing this order again at this time: none, one, or a candidate and its control. */
export const rehearsalsOf = ({ orders }: Ledger, name: string, time: number) =>
  orders.filter(
    ({ at, rehearsal }) => rehearsal?.of === name && at < time && time < (rehearsal.until ?? Infinity),
  );

export function groupBy<T>(items: T[], keyOf: (item: T) => string): T[][] {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups.values()];
}

/** The ledger, with what follows from it. */
export class Books {
  /** The replies that were acted on: something later names them. */
  readonly used: Set<string>;
  readonly #replies: Map<string, ModelCall>;
  readonly #owners = new Map<string, string | undefined>();

  constructor(readonly ledger: Ledger) {
    const { modelCalls, toolCalls, decisions, orders } = ledger;
    const traces = [
      ...modelCalls.flatMap(({ conversation, history, results, summary = '' }) => [
        conversation,
        summary,
        ...history,
        ...results,
      ]),
      ...[...toolCalls, ...decisions].map(({ ref }) => ref),
      ...orders.map(({ end }) => end?.output ?? ''),
    ];
    this.used = new Set(traces.flatMap(replyIdsIn));
    this.#replies = new Map(modelCalls.map((call) => [call.id, call]));
    for (const { ref, key, at } of toolCalls) {
      if (this.#owners.has(`${ref} ${key}`)) continue;
      const asker = this.askerOf(ref);
      // A replay starts after its original has ended, and makes calls of the same `ref` under new keys.
      const owner = orders.findLast(
        (order) => order.at < at && [order.name, order.replay?.of].includes(asker),
      );
      this.#owners.set(`${ref} ${key}`, owner?.name);
    }
  }

  /** By its id, or by any `ref` that it made. */
  reply = (ref: string) => this.#replies.get(ref.split('.')[0]!);
  /** The order whose reply or pipeline first asked for the call. */
  askerOf = (ref: string) => rootOf(this.reply(ref)?.conversation ?? ref.split('.')[0]!);
  ownerOf({ tool, ref, key, at }: ToolCall): string | undefined {
    const [rehearsal] = rehearsalsOf(this.ledger, this.askerOf(ref), at);
    if (rehearsal) return rehearsal.name;
    const owner = this.#owners.get(`${ref} ${key}`);
    // A replay makes an idempotent call again under the key that it had.
    const replay = this.ledger.orders.find((order) => order.replay?.of === owner && order.at < at);
    const isRedone = tool === 'save' && replay && this.redoneBy(replay).some((ask) => ask.ref === ref);
    return isRedone ? replay.name : owner;
  }

  redoneBy({ replay }: Order): Ask[] {
    return replay ? this.asksOf(replay.of).filter(({ position }) => position >= replay.results) : [];
  }
  lastCallOf = (conversation: string) =>
    this.ledger.modelCalls.findLast((call) => call.conversation === conversation && this.used.has(call.id));

  /** All that a conversation asked for, in the replies that led to its last. */
  asksOf(conversation: string): Ask[] {
    return this.lastCallOf(conversation)?.history.flatMap((id) => this.reply(id)?.asks ?? []) ?? [];
  }

  childOf = ({ ref }: Ask) => `${this.reply(ref)?.conversation ?? ref.split('.')[0]}/${ref}`;

  orderOf(call: ModelCall | ToolCall): Order | undefined {
    const name = 'tool' in call ? this.ownerOf(call) : rootOf(call.conversation);
    return this.ledger.orders.find((order) => order.name === name);
  }

  /** A time before which the call cannot have been claimed, as something that it follows from had yet to happen. */
  earliestClaimOf(call: ModelCall | ToolCall): number {
    const order = this.orderOf(call);
    const causes = 'tool' in call ? this.#causesOfSend(call) : this.#causesOfTurn(call);
    return Math.max(order?.at ?? 0, ...causes.map((time) => time ?? 0));
  }

  #causesOfSend(call: ToolCall): (number | undefined)[] {
    const { toolCalls, decisions, outages } = this.ledger;
    const approval = decisions.find(({ ref, run }) => ref === call.ref && run === this.ownerOf(call));
    // The request of a frozen worker can arrive after those that were claimed later.
    const wasFrozen = outages.some(({ kind, of }) => kind === 'frozen' && of === call.process);
    const turnedAway = toolCalls.findLast(
      ({ key, refusal, at }) => key === call.key && refusal === 503 && at < call.at,
    );
    return [
      this.reply(call.ref)?.answeredAt,
      call.tool === 'pay' ? approval?.at : undefined,
      wasFrozen ? undefined : turnedAway?.at,
    ];
  }

  #causesOfTurn({ conversation, history, results }: ModelCall): (number | undefined)[] {
    const { toolCalls, signals, callbacks } = this.ledger;
    const read = results.join('\n');
    const named = new Set(read.match(/\b[hs]\d+\b/g));
    // A callback may come before the answer to its call, and so may a person who has looked in the tool's books.
    const receiptAt = ({ tool, key, answeredAt = 0, at }: ToolCall) =>
      tool === 'render' ? callbacks.find((each) => each.key === key)?.at : isExternal(tool) ? at : answeredAt;
    return [
      ...[history.at(-1) ?? conversation.split('/').at(-1)!, ...replyIdsIn(read)].map(
        (id) => this.reply(id)?.answeredAt,
      ),
      ...toolCalls.filter(({ id }) => named.has(id)).map(receiptAt),
      ...signals.filter(({ id }) => named.has(id)).map(({ at }) => at),
    ];
  }

  /**
   * Whether a fault can explain why `lost` came to nothing and `kept` was made as well.
   * `since` is a time before which neither can have been claimed.
   */
  couldBeCutOff(lost: ModelCall | ToolCall, kept: { at: number }, since: number, { stops }: Order): boolean {
    if (stops.some(({ from, to }) => to > since && from < Math.max(lost.at, kept.at))) return true;
    const struck = (of: string, kind: Outage['kind'], from: number) =>
      this.ledger.outages.some(
        (outage) =>
          outage.of === of &&
          outage.kind === kind &&
          outage.from < Math.max(lost.at, kept.at) &&
          outage.to > from,
      );
    // Only a worker that froze between its claim and its request can arrive after its own replacement.
    if (lost.at > kept.at) return struck(lost.process, 'frozen', since);
    return (
      lost.isSpoiled ||
      struck(lost.process, 'ended', since) ||
      struck(lost.process, 'frozen', since) ||
      // Without heartbeats Temporal gives up on a live attempt. The database is no excuse: a result waits for it.
      struck('temporal', 'down', lost.at)
    );
  }
}
