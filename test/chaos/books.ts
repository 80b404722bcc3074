// What follows from the ledger, for all the checks.
import {
  type Ask,
  type Backtest,
  type Callback,
  type Decision,
  type Ledger,
  type ModelCall,
  type Notice,
  type Order,
  type Outage,
  type Signal,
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

/** For the mocks, while the ledger is still being written. The latest orders are the likeliest. */
export const isRehearsed = ({ orders }: Ledger, conversation: string) =>
  orders.findLast(({ name }) => name === rootOf(conversation))?.rehearsal !== undefined;

/** The rehearsals that are doing this order again at this time: none, one, or a candidate and its control. */
export const rehearsalsOf = (orders: Order[], name: string, time: number) =>
  orders.filter(
    ({ at, rehearsal }) => rehearsal?.of === name && at < time && time < (rehearsal.until ?? Infinity),
  );

function mapBy<T, Key>(items: T[], keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

export const groupBy = <T>(items: T[], keyOf: (item: T) => string): T[][] => [
  ...mapBy(items, keyOf).values(),
];

/** Gives the items that have a key, in their order. */
type Index<T> = (key: string | undefined) => T[];

export function indexBy<T>(items: T[], keyOf: (item: T) => string | undefined): Index<T> {
  const groups = mapBy(items, keyOf);
  return (key) => (key !== undefined && groups.get(key)) || [];
}

/** A finished ledger, with what follows from it. It is indexed, so that the checks take time in proportion to it. */
export class Books {
  /** The replies that were acted on: something later names them. */
  readonly used: Set<string>;
  /** These three take an order's name. */
  readonly modelCallsOf: Index<ModelCall>;
  readonly toolCallsOf: Index<ToolCall>;
  readonly decisionsOf: Index<Decision>;
  /** By a run's id. */
  readonly noticesOf: Index<Notice>;
  /** These two take the key that the signals or the deferred call have. */
  readonly signalsOf: Index<Signal>;
  readonly callbacksOf: Index<Callback>;
  readonly #ordersNamed: Index<Order>;
  /** The replays and rehearsals of an order. */
  readonly #ordersFrom: Index<Order>;
  readonly #sendsUnder: Index<ToolCall>;
  /** By the id that a result names it by. */
  readonly #sources: Index<ToolCall | Signal>;
  readonly #replies: Map<string, ModelCall>;
  readonly #owners = new Map<string, string | undefined>();

  constructor(readonly ledger: Ledger) {
    const { modelCalls, toolCalls, decisions, orders, signals } = ledger;
    this.modelCallsOf = indexBy(modelCalls, ({ conversation }) => rootOf(conversation));
    this.decisionsOf = indexBy(decisions, ({ run }) => run);
    this.noticesOf = indexBy(ledger.notices, ({ runId }) => runId);
    this.signalsOf = indexBy(signals, ({ key }) => key);
    this.callbacksOf = indexBy(ledger.callbacks, ({ key }) => key);
    this.#ordersNamed = indexBy(orders, ({ name }) => name);
    this.#ordersFrom = indexBy(orders, ({ replay, rehearsal }) => replay?.of ?? rehearsal?.of);
    this.#sendsUnder = indexBy(toolCalls, ({ key }) => key);
    this.#sources = indexBy([...toolCalls, ...signals], ({ id }) => id);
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
      const owner = [...this.#ordersNamed(asker), ...this.#replaysOf(asker)].findLast(
        (order) => order.at < at,
      );
      this.#owners.set(`${ref} ${key}`, owner?.name);
    }
    this.toolCallsOf = indexBy(toolCalls, (call) => this.ownerOf(call));
  }

  orderNamed = (name: string | undefined): Order | undefined => this.#ordersNamed(name)[0];
  isRehearsed = (conversation: string) => this.orderNamed(rootOf(conversation))?.rehearsal !== undefined;
  #replaysOf = (name: string | undefined) => this.#ordersFrom(name).filter(({ replay }) => replay);

  /** By its id, or by any `ref` that it made. */
  reply = (ref: string) => this.#replies.get(ref.split('.')[0]!);
  /** The order whose reply or pipeline first asked for the call. */
  askerOf = (ref: string) => rootOf(this.reply(ref)?.conversation ?? ref.split('.')[0]!);
  ownerOf({ tool, ref, key, at }: ToolCall): string | undefined {
    const asker = this.askerOf(ref);
    const [rehearsal] = rehearsalsOf(this.#ordersFrom(asker), asker, at);
    if (rehearsal) return rehearsal.name;
    const owner = this.#owners.get(`${ref} ${key}`);
    // A replay makes an idempotent call again under the key that it had.
    const replay = this.#replaysOf(owner).find((order) => order.at < at);
    const isRedone = tool === 'save' && replay && this.redoneBy(replay).some((ask) => ask.ref === ref);
    return isRedone ? replay.name : owner;
  }

  redoneBy({ replay }: Order): Ask[] {
    return replay ? this.asksOf(replay.of).filter(({ position }) => position >= replay.results) : [];
  }
  lastCallOf = (conversation: string) =>
    this.modelCallsOf(rootOf(conversation)).findLast(
      (call) => call.conversation === conversation && this.used.has(call.id),
    );

  /** All that a conversation asked for, in the replies that led to its last. */
  asksOf(conversation: string): Ask[] {
    return this.lastCallOf(conversation)?.history.flatMap((id) => this.reply(id)?.asks ?? []) ?? [];
  }

  /** Whether the tool `look` was taken away at any time while this was at work. */
  metWithdrawal = ({ at, end }: Pick<Order | Backtest, 'at' | 'end'>) =>
    this.ledger.withdrawals.some(({ from, to }) => to > at && from < (end?.at ?? Infinity));

  childOf = ({ ref }: Ask) => `${this.reply(ref)?.conversation ?? ref.split('.')[0]}/${ref}`;

  orderOf(call: ModelCall | ToolCall): Order | undefined {
    return this.orderNamed('tool' in call ? this.ownerOf(call) : rootOf(call.conversation));
  }

  /** A time before which the call cannot have been claimed, as something that it follows from had yet to happen. */
  earliestClaimOf(call: ModelCall | ToolCall): number {
    const order = this.orderOf(call);
    const causes = 'tool' in call ? this.#causesOfSend(call) : this.#causesOfTurn(call);
    return Math.max(order?.at ?? 0, ...causes.map((time) => time ?? 0));
  }

  #causesOfSend(call: ToolCall): (number | undefined)[] {
    const approval = this.decisionsOf(this.ownerOf(call)).find(({ ref }) => ref === call.ref);
    // The request of a frozen worker can arrive after those that were claimed later.
    const wasFrozen = this.ledger.outages.some(({ kind, of }) => kind === 'frozen' && of === call.process);
    const turnedAway = this.#sendsUnder(call.key).findLast(
      ({ refusal, at }) => refusal === 503 && at < call.at,
    );
    return [
      this.reply(call.ref)?.answeredAt,
      call.tool === 'pay' ? approval?.at : undefined,
      wasFrozen ? undefined : turnedAway?.at,
    ];
  }

  #causesOfTurn({ conversation, history, results }: ModelCall): (number | undefined)[] {
    const read = results.join('\n');
    const named = [...new Set(read.match(/\b[hs]\d+\b/g))].flatMap(this.#sources);
    // A callback may come before the answer to its call, and so may a person who has looked in the tool's books.
    const receiptAt = ({ tool, key, answeredAt = 0, at }: ToolCall) =>
      tool === 'render' ? this.callbacksOf(key)[0]?.at : isExternal(tool) ? at : answeredAt;
    return [
      ...[history.at(-1) ?? conversation.split('/').at(-1)!, ...replyIdsIn(read)].map(
        (id) => this.reply(id)?.answeredAt,
      ),
      ...named.map((source) => ('tool' in source ? receiptAt(source) : source.at)),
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
