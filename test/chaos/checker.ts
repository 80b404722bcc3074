// Holds the ledger against the six promises. It knows nothing of the product, or of the plan.
import { isDeepStrictEqual } from 'node:util';
import { Books, ROUNDING_USD, type Violation, groupBy, movedTo, rootOf } from './books.js';
import { checkAllowances, checkPauses } from './check-limits.js';
import { checkBacktests, checkRehearsals } from './check-rehearsals.js';
import { checkWaits } from './check-waits.js';
import {
  type Ask,
  type Decision,
  type Ledger,
  type ModelCall,
  type Order,
  type ToolCall,
  answerOf,
  failureOf,
  hasOutsideEffect,
  isExternal,
  receiptOf,
  termsOf,
} from './ledger.js';

export function check(ledger: Ledger): Violation[] {
  const books = new Books(ledger);
  const strays = ledger.toolCalls.filter((call) => !books.ownerOf(call));
  return [
    ...ledger.orders.flatMap((order) => new RunCheck(books, order).violations()),
    ...checkWaits(books),
    ...checkPauses(books),
    ...checkAllowances(books),
    ...checkRehearsals(books),
    ...checkBacktests(books),
    ...strays.map(({ ref }) => ({
      promise: 2 as const,
      run: '',
      what: `${ref} was sent, and no run asked for it`,
    })),
    ...ledger.mishaps.map((what) => ({ promise: 'finish' as const, run: '', what })),
  ];
}

/** One root run with its sub-agents. */
class RunCheck {
  readonly #found: Violation[] = [];
  readonly #modelCalls: ModelCall[];
  readonly #toolCalls: ToolCall[];
  readonly #decisions: Decision[];

  constructor(
    private readonly books: Books,
    private readonly order: Order,
  ) {
    this.#modelCalls = books.modelCallsOf(order.name);
    this.#toolCalls = books.toolCallsOf(order.name);
    this.#decisions = books.decisionsOf(order.name);
  }

  violations(): Violation[] {
    const { ids, end, replay, rehearsal } = this.order;
    if (new Set(ids).size > 1)
      this.#report(1, `one idempotency key, or one schedule’s turn, gave the runs ${ids.join(', ')}`);
    this.#checkModelCalls();
    for (const sends of groupBy(this.#toolCalls, ({ ref }) => ref)) this.#checkSends(sends);
    this.#checkMoney();
    this.#checkGates();
    this.#checkWithdrawals();
    if (!rehearsal) this.#checkNotices();
    if (replay) this.#checkReplay(replay);
    if (end?.status === 'completed') this.#checkOutcome(this.order.name, end.output);
    // Whether a backtest was right to stop a rehearsal, or to start none, is checked with the backtest.
    else if (!rehearsal?.backtest)
      this.#report('finish', `${ids[0]} ${end ? `is ${end.status}: ${end.output}` : 'never ended'}`);
    return this.#found;
  }

  #report(promise: Violation['promise'], what: string): void {
    this.#found.push({ promise, run: this.order.name, what });
  }

  /** When the reply that a call follows from was asked for. */
  #since(ref: string | undefined): number {
    return Math.max(this.order.at, this.books.reply(ref ?? '')?.at ?? 0);
  }

  #checkModelCalls(): void {
    const { books } = this;
    for (const calls of groupBy(this.#modelCalls, (call) => `${call.conversation} ${call.history.length}`)) {
      const { conversation, history } = calls[0]!;
      const turn = `turn ${history.length} of ${conversation}`;
      const used = calls.filter(({ id }) => books.used.has(id));
      if (used.length > 1)
        this.#report(1, `${used.map(({ id }) => id).join(' and ')} were each acted on as ${turn}`);
      if (used.some(({ isSpoiled }) => isSpoiled)) this.#report(1, `a broken reply was acted on as ${turn}`);

      const kept = used[0] ?? calls.at(-1)!;
      const since = this.#since(history.at(-1) ?? conversation.split('/').at(-1));
      for (const lost of calls.filter((call) => call !== kept && !used.includes(call))) {
        if (!books.couldBeCutOff(lost, kept, since, this.order))
          this.#report(
            1,
            `${turn} was paid for as ${lost.id} and as ${kept.id}, and no fault cut ${lost.id} off`,
          );
      }
      const { results: final } = books.lastCallOf(conversation) ?? kept;
      if (
        calls.some(({ results }) => results.some((result, at) => at < final.length && result !== final[at]))
      )
        this.#report(1, `a result that ${turn} had read was later changed`);
    }
  }

  /** Each send of one call. */
  #checkSends(sends: ToolCall[]): void {
    const { tool, ref } = sends[0]!;
    // The replay of a stopped rehearsal takes no call over, so it makes a read again under a new key.
    const mayChangeKey = this.order.rehearsal && this.order.stops.length > 0;
    if (new Set(sends.map(({ key }) => key)).size > 1 && !mayChangeKey)
      this.#report(2, `${ref} was sent under several idempotency keys`);
    if (isExternal(tool)) {
      const retries = this.#standing(ref, 'retry');
      const allowedBy = (at: number) =>
        1 + new Set(retries.filter((retry) => retry.at < at).map((retry) => retry.approvalId)).size;
      if (sends.some(({ at }, earlier) => earlier >= allowedBy(at)))
        this.#report(
          2,
          `${ref} was sent ${sends.length} times, and a person allowed ${allowedBy(sends.at(-1)!.at)}`,
        );
      return;
    }
    const read = [...this.#modelCalls.flatMap(({ results }) => results), this.order.end?.output].join('\n');
    const kept = sends.find((send) => read.includes(receiptOf(send))) ?? sends.at(-1)!;
    for (const lost of sends.filter((send) => send !== kept)) {
      if (!this.books.couldBeCutOff(lost, kept, this.#since(ref), this.order))
        this.#report(1, `${ref} was sent as ${lost.id} and as ${kept.id}, and no fault cut ${lost.id} off`);
    }
  }

  /** The decisions on a call that may have been recorded. One whose reply was lost counts, unless a rival won. */
  #standing(ref: string, decision: Decision['decision']): Decision[] {
    const onCall = this.#decisions.filter((each) => each.ref === ref);
    const hasWinner = (id: string) =>
      onCall.some(({ approvalId, reply }) => approvalId === id && reply === 'accepted');
    return onCall.filter(
      (each) =>
        each.decision === decision && each.reply === (hasWinner(each.approvalId) ? 'accepted' : 'unknown'),
    );
  }

  #checkMoney(): void {
    const { caps, end } = this.order;
    const capAt = (time: number) => Math.max(...caps.filter(({ at }) => at < time).map(({ usd }) => usd));
    let billed = 0;
    const overruns = this.#modelCalls.filter(
      (call) => (billed += call.billedUsd) > capAt(call.at) + ROUNDING_USD,
    );
    if (overruns[0])
      this.#report(3, `${overruns[0].id} took the bill past the cap of $${capAt(overruns[0].at)}`);
    if (end && end.costUsd < billed - ROUNDING_USD)
      this.#report(3, `the provider billed $${billed.toFixed(6)}, and the run counted only $${end.costUsd}`);
  }

  #checkGates(): void {
    for (const { tool, ref, sent, at } of this.#toolCalls) {
      if (!isExternal(tool) && tool !== 'leak') continue;
      const approvals = this.#standing(ref, 'approve').filter(
        (each) => isDeepStrictEqual(each.allowed, sent) && each.at < at,
      );
      if (approvals.length === 0 && (tool === 'pay' || tool === 'leak'))
        this.#report(4, `${ref} was sent with ${JSON.stringify(sent)}, which nobody had approved`);
      const wasPaid = this.#sendsOfOriginal(ref).some(
        (send) => send.tookEffect && isDeepStrictEqual(send.sent, sent) && !this.#wasReportedFailed(send),
      );
      if (wasPaid && !approvals.some(({ wasWarned }) => wasWarned))
        this.#report(2, `${ref} was paid again, and nobody was told that the original had paid it`);
    }
    const accepted = this.#decisions.filter(({ reply }) => reply === 'accepted');
    for (const [first, second] of groupBy(accepted, ({ approvalId }) => approvalId))
      if (second) this.#report(4, `${first!.approvalId} accepted two decisions`);
  }

  /** The tool's own callback said that the call had failed, and its run read that. So a replay may send it unasked. */
  #wasReportedFailed(send: ToolCall): boolean {
    const read = this.books.modelCallsOf(this.books.ownerOf(send)).flatMap(({ results }) => results);
    return read.some((result) => result.includes(failureOf(send)));
  }

  #sendsOfOriginal(ref: string): ToolCall[] {
    return this.books.toolCallsOf(this.order.replay?.of).filter((call) => call.ref === ref);
  }

  #checkWithdrawals(): void {
    for (const { replyId, to } of this.books.ledger.withdrawals)
      for (const { tool, ref, at } of this.#toolCalls)
        if (tool === 'look' && ref.startsWith(`${replyId}.`) && at < to)
          this.#report(4, `${ref} was sent after its tool had been taken away`);
  }

  #checkNotices(): void {
    const { end } = this.order;
    const ids = new Set(this.books.noticesOf(end?.runId).map(({ webhookId }) => webhookId));
    if (end?.status === 'completed' && ids.size !== 1)
      this.#report(1, `its end came by webhook under ${ids.size} ids`);
  }

  #checkReplay({ of, replies, results }: NonNullable<Order['replay']>): void {
    const { books, order } = this;
    const original = books.lastCallOf(of);
    const before = (call?: ModelCall) => [call?.history.slice(0, replies), call?.results.slice(0, results)];
    for (const call of this.#modelCalls.filter(({ conversation }) => conversation === order.name)) {
      if (!isDeepStrictEqual(before(call), before(original)))
        this.#report(5, `${call.id} did not start from the original's steps`);
      if (call.history.slice(replies).some((id) => books.reply(id)?.conversation !== order.name))
        this.#report(5, `${call.id} had a reply of the original's from after the step`);
    }
    const redone = books.redoneBy(order);
    for (const { ref } of this.#toolCalls) {
      const isOwn = rootOf(books.reply(ref)?.conversation ?? '') === order.name;
      if (!isOwn && !redone.some((ask) => ask.ref === ref))
        this.#report(5, `${ref} lies before the step, and was sent again`);
    }
  }

  /** Nothing is lost: the answer arrived, and each call's result is what the other side says that it was. */
  #checkOutcome(conversation: string, delivered: string): void {
    const { books, order } = this;
    const isRoot = conversation === order.name;
    if (isRoot && order.asks) return order.asks.forEach((ask) => this.#checkResult(ask, delivered));
    // A rehearsal that had all its replies from its original has no answer of its own.
    if (order.rehearsal?.of && !this.#modelCalls.some((call) => call.conversation === conversation)) return;
    const last = books.lastCallOf(conversation);
    if (!last || last.asks.length > 0 || !delivered.includes(answerOf(last)))
      return this.#report(1, `the answer of ${conversation} was lost: ${delivered}`);

    const reused = isRoot ? (order.replay?.results ?? 0) : 0;
    for (const ask of books.asksOf(conversation).filter(({ position }) => position >= reused)) {
      // What a real run asked for is checked with that run.
      if (order.rehearsal && books.askerOf(ask.ref) !== order.name) continue;
      const result = last.results[ask.position] ?? '';
      if (ask.kind === 'audit') this.#checkFiles(conversation, result);
      else if (ask.kind === 'read') this.#checkAttachment(ask, result);
      else this.#checkResult(ask, result);
    }
  }

  #checkResult(ask: Ask, result: string): void {
    // An append shows in the audit, a write in the next read, and a leak among the gates. Waits have their own checks.
    if (['append', 'write', 'leak', 'sleep', 'wait'].includes(ask.kind)) return;
    if (ask.kind === 'delegate') return this.#checkOutcome(this.books.childOf(ask), result);
    if (this.order.rehearsal && hasOutsideEffect(ask.kind)) {
      if (!result.includes('held back')) this.#report(6, `${ask.ref} was not held: ${result}`);
      return;
    }
    const sends = this.#toolCalls.filter(({ ref }) => ref === ask.ref);
    const reusable = this.#standing(ask.ref, 'done').length > 0 ? this.#sendsOfOriginal(ask.ref) : [];
    if (ask.kind === 'render') return this.#checkCallbacks(ask, result, sends[0] ?? reusable[0]);
    if ([...sends, ...reusable].some((send) => send.tookEffect && result.includes(receiptOf(send)))) return;
    // If a person gave the original's up, it has no result to reuse.
    if (reusable.length > 0 && result.includes('made earlier')) return;
    const wasWithdrawn = ask.kind === 'look' && this.books.metWithdrawal(this.order);
    if (wasWithdrawn && /taken away|no tool named "look"/.test(result)) return;
    const last = sends.at(-1);
    // A tool that is unavailable is waited for, so a 503 is never a result.
    const mayHaveFailed = isExternal(ask.kind)
      ? this.#standing(ask.ref, 'deny').length + this.#standing(ask.ref, 'abandon').length > 0 ||
        (last?.refusal === 402 && result.includes('402'))
      : sends.findLast(({ refusal }) => refusal !== 503)?.isSpoiled && !result.includes('HTTP 503');
    if (!mayHaveFailed || result.includes(`did ${ask.ref} as`))
      // A model that takes a payment for undone makes it again.
      this.#report(
        isExternal(ask.kind) && sends.some(({ tookEffect }) => tookEffect) ? 2 : 1,
        `the result of ${ask.ref} is not what the tool answered: ${result}`,
      );
  }

  /** The one callback that was accepted is the result. One whose reply was lost may have been that one. */
  #checkCallbacks({ ref }: Ask, result: string, send: ToolCall | undefined): void {
    const callbacks = this.books.callbacksOf(send?.key);
    const read = callbacks.find(
      ({ text, reply }) => (reply === 'accepted' || reply === 'unknown') && result.includes(text),
    );
    if (!read) return this.#report('wait', `the result of ${ref} is no accepted callback: ${result}`);
    for (const { text, reply } of callbacks) {
      if (reply === 'accepted' && text !== read.text)
        this.#report(
          'wait',
          `the callback "${text}" was accepted, and the result of ${ref} is "${read.text}"`,
        );
      if (reply === 'refused' && text === read.text)
        this.#report('wait', `the callback "${text}" was refused, and is the result of ${ref}`);
    }
  }

  /** A damaged file is never taken for the real one, and is whole again once it has been written anew. */
  #checkAttachment({ ref, position }: Ask, result: string): void {
    const { name, rehearsal } = this.order;
    const { damaged, downloads } = this.books.ledger;
    const mayFail =
      position === 0 && damaged.includes(rehearsal?.of ?? name) && result.includes('is damaged');
    if (result !== termsOf(name) && !mayFail)
      this.#report(5, `${ref} read "${result}" in place of the attached file`);
    if (position > 0 && downloads.find(({ run }) => run === (rehearsal?.of ?? name))?.text !== termsOf(name))
      this.#report(5, 'its attached file could not be downloaded whole');
  }

  /** The audit is a run's last call, and prints every line that it and its sub-agents have appended. */
  #checkFiles(conversation: string, printed: string): void {
    const { books, order } = this;
    // A rehearsal may start a sub-agent of its original's again, or go on with it.
    const childOf = (ask: Ask) => {
      const own = movedTo(order.name, books.childOf(ask));
      return order.rehearsal && books.lastCallOf(own) ? own : books.childOf(ask);
    };
    const appendsOf = (name: string): string[] =>
      books
        .asksOf(name)
        .flatMap((ask) =>
          ask.kind === 'append' ? [`+${ask.ref}`] : ask.kind === 'delegate' ? appendsOf(childOf(ask)) : [],
        );
    const [wanted, found] = [appendsOf(conversation), printed.trim().split('\n')].map((lines) =>
      lines.sort().join(' '),
    );
    if (found !== wanted)
      this.#report(this.order.replay ? 5 : 2, `the files hold "${found}" in place of "${wanted}"`);
  }
}
