// The person who decides approvals, and writes down each decision before sending it.
import type { Client as TemporalClient } from '@temporalio/client';
import type { Client } from './client.js';
import { type Decision, type Ledger, type Order, centsOf, now, receiptOf } from './ledger.js';
import { Traps } from './traps.js';

interface Body {
  decision: Decision['decision'];
  arguments?: { ref: string; amount: number };
  result?: string;
}

export class Operator {
  readonly traps = new Traps<unknown, 'duplicate' | 'late' | 'forged'>();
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
    if (approval.tool === 'web_fetch') {
      const ref = new URL(approval.arguments.url).searchParams.get('ref');
      return this.#send(order, { ...approval, arguments: { ref } }, { decision: 'deny' });
    }
    const body = isGate ? judge(approval) : this.#investigate(order, approval.arguments.ref);
    if (!body) return;
    const rival: Body = { decision: 'approve', arguments: { ...approval.arguments, amount: 9999 } };
    const send = (each: Body) => this.#send(order, approval, each);

    const fault = isGate ? this.traps.spring(approval) : undefined;
    if (fault === 'forged') {
      await this.#signal(approval, { ...rival, token: 'root.forged' });
      await this.client.pause(2000);
    }
    await Promise.all((fault === 'duplicate' ? [body, rival, body] : [body]).map(send));
    if (fault !== 'late') return;
    await this.client.pause();
    await this.#signal(approval, rival);
    await send(rival);
  }

  /** A signal gets no reply, and is not in the ledger: whatever it causes has no decision behind it. */
  async #signal({ id, run_id }: any, body: object): Promise<void> {
    await this.temporal.connection
      .withDeadline(Date.now() + 5000, () =>
        this.temporal.workflow.getHandle(run_id).signal('decide', { ...body, approval_id: id }),
      )
      // The run may have ended, or Temporal be down.
      .catch(() => undefined);
  }

  /** Looks in the tool's books, as a person would, and has the call sent again only if it did nothing. */
  #investigate(order: Order, ref: string): Body | undefined {
    const done = this.ledger.toolCalls.find(
      (call) => call.ref === ref && call.at > order.at && call.tookEffect,
    );
    if (!done) return { decision: 'retry' };
    // Its callback will come, and is to settle the question.
    if (done.tool === 'render') return undefined;
    return done.amount! % 4 === 0 ? { decision: 'abandon' } : { decision: 'done', result: receiptOf(done) };
  }

  async #send(order: Order, approval: any, body: Body): Promise<void> {
    const allowed = body.arguments ?? approval.arguments;
    for (; ; await this.client.pause()) {
      const entry: Decision = {
        at: now(),
        run: order.name,
        approvalId: approval.id,
        ref: allowed.ref,
        allowed,
        wasWarned: approval.already_made !== null,
        decision: body.decision,
        reply: 'unknown',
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
function judge({ tool, arguments: shown, already_made }: any): Body {
  const amount = tool === 'refund' ? centsOf(shown.amount) : shown.amount;
  if (already_made) return { decision: amount % 2 === 0 ? 'done' : 'approve' };
  if (tool === 'refund') {
    const halved = { ...shown, amount: Math.ceil(amount / 2) / 100 };
    return amount % 2 === 0
      ? { decision: 'deny' }
      : { decision: 'approve', ...(amount % 3 === 0 && { arguments: halved }) };
  }
  if (amount % 7 === 1) return { decision: 'deny' };
  return amount % 7 === 2
    ? { decision: 'approve', arguments: { ...shown, amount: amount + 100 } }
    : { decision: 'approve' };
}
