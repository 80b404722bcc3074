// The person who decides approvals, and writes down each decision before sending it.
import type { Client as TemporalClient } from '@temporalio/client';
import type { Client } from './client.js';
import { type Decision, type Ledger, type Order, now, receiptOf } from './ledger.js';
import { Traps } from './traps.js';

interface Body {
  decision: Decision['decision'];
  arguments?: { ref: string; amount: number };
  result?: string;
}

export class Operator {
  readonly traps = new Traps<unknown, 'duplicate' | 'late'>();
  readonly #answered = new Set<string>();

  constructor(
    private readonly client: Client,
    private readonly temporal: TemporalClient,
    private readonly ledger: Ledger,
  ) {}

  async decide(order: Order, approval: any): Promise<void> {
    if (this.#answered.has(approval.id)) return;
    this.#answered.add(approval.id);
    const isGate = approval.kind === 'tool_call';
    const body = isGate ? judge(approval.arguments) : this.#investigate(order, approval.arguments.ref);
    const rival: Body = { decision: 'approve', arguments: { ...approval.arguments, amount: 9999 } };
    const send = (each: Body) => this.#send(order, approval, each);

    const fault = isGate ? this.traps.spring(approval) : undefined;
    await Promise.all((fault === 'duplicate' ? [body, rival, body] : [body]).map(send));
    if (fault !== 'late') return;
    await this.client.pause();
    // A signal gets no reply, and is not in the ledger: whatever it causes has no decision behind it.
    const signal = { ...rival, approval_id: approval.id };
    await this.temporal.connection
      .withDeadline(Date.now() + 5000, () =>
        this.temporal.workflow.getHandle(approval.run_id).signal('decide', signal),
      )
      // The run may have ended, or Temporal be down.
      .catch(() => undefined);
    await send(rival);
  }

  /** Looks in the tool's books, as a person would, and has the call sent again only if it did nothing. */
  #investigate(order: Order, ref: string): Body {
    const done = this.ledger.toolCalls.find(
      (call) => call.ref === ref && call.at > order.at && call.tookEffect,
    );
    if (!done) return { decision: 'retry' };
    return done.amount! % 4 === 0 ? { decision: 'abandon' } : { decision: 'done', result: receiptOf(done) };
  }

  async #send(order: Order, approval: any, body: Body): Promise<void> {
    const { ref, amount } = body.arguments ?? approval.arguments;
    for (; ; await this.client.pause()) {
      const entry: Decision = {
        ...{ at: now(), run: order.name, approvalId: approval.id },
        ...{ ref, amount, decision: body.decision, reply: 'unknown' },
      };
      this.ledger.decisions.push(entry);
      const response = await this.client.once('POST', `/v1/approvals/${approval.id}`, body);
      if (!response) continue;
      if (response.status >= 300 && response.status !== 409)
        throw new Error(`A decision got ${response.text}`);
      entry.reply = response.status === 409 ? 'refused' : 'accepted';
      return;
    }
  }
}

/** By the amount, which the seed chose. */
function judge({ ref, amount }: { ref: string; amount: number }): Body {
  if (amount % 7 === 1) return { decision: 'deny' };
  return amount % 7 === 2
    ? { decision: 'approve', arguments: { ref, amount: amount + 100 } }
    : { decision: 'approve' };
}
