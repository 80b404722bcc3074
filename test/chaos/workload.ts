// The submitter: sends each job, sees to its approvals and top-ups, and replays it if the plan says so.
import { ENDED } from '../support/service-process.js';
import type { Client } from './client.js';
import { type Ask, type Ledger, type Order, now } from './ledger.js';
import type { Operator } from './operator.js';
import type { Job } from './plan.js';
import type { Provider } from './provider.js';

/** A call costs a little over a cent. The tight cap fits one beside the first, where three are wanted at once. */
const [ROOMY_USD, TIGHT_USD, TOP_UP_USD] = [5, 0.04, 0.03];

export class Workload {
  constructor(
    private readonly client: Client,
    private readonly provider: Provider,
    private readonly operator: Operator,
    private readonly ledger: Ledger,
  ) {}

  async run(job: Job): Promise<void> {
    const { name, shape, turns, replayFrom } = job;
    const input = this.provider.expect(name, turns);
    const order = this.#open(job, name);
    const request = { agent: 'clerk', input, budget: { max_usd: order.caps[0]!.usd } };
    await this.#see(job, order, '/v1/runs', {
      ...request,
      ...(shape === 'pipeline' && this.#pipe(job, order)),
    });
    if (!replayFrom || order.end?.status !== 'completed') return;

    const path = `/v1/runs/${order.ids[0]}`;
    const { data: steps } = await this.client.json('GET', `${path}/steps?limit=1000`);
    const { turn, step } = replayFrom;
    const from_step = steps.filter(({ kind }: any) => kind === 'model')[turn].step + step;
    const again = this.#open(job, `${name}-again`);
    again.replay = {
      of: name,
      replies: turn + Math.min(step, 1),
      results: turns.slice(0, turn).flat().length + Math.max(step - 1, 0),
    };
    await this.#see(job, again, `${path}/replay`, {
      from_step,
      input: this.provider.expect(again.name, turns),
    });
  }

  #open({ shape }: Job, name: string): Order {
    const caps = [{ at: 0, usd: shape === 'tight_budget' ? TIGHT_USD : ROOMY_USD }];
    const order = { name, at: now(), ids: [], caps };
    this.ledger.orders.push(order);
    return order;
  }

  /** Mirrors the steps of the agent `line`. */
  #pipe({ name, turns }: Job, order: Order): object {
    const kinds: Ask['kind'][] = ['save', 'delegate', 'delegate', 'pay'];
    order.asks = kinds.map((kind, index) => ({ kind, ref: `${name}.${index}`, position: 0 }));
    const parts = order.asks.filter(({ kind }) => kind === 'delegate').map(({ ref }) => ref);
    for (const ref of parts) this.provider.expect(`${name}/${ref}`, turns);
    return { agent: 'line', context: { run: name, parts } };
  }

  async #see({ isDoubled }: Job, order: Order, path: string, body: object): Promise<void> {
    const submit = async () => {
      const { id } = await this.client.json('POST', path, body, { 'idempotency-key': order.name });
      order.ids.push(id);
    };
    await Promise.all(isDoubled ? [submit(), submit()] : [submit()]);
    const run = await this.#attend(order);
    if (isDoubled) await submit();
    const output = typeof run.output === 'string' ? run.output : JSON.stringify(run.output ?? run.error);
    order.end = { status: run.status, output, costUsd: run.usage.cost_usd };
  }

  async #attend(order: Order): Promise<any> {
    const [id] = order.ids;
    for (; ; await this.client.pause(700)) {
      const run = await this.client.json('GET', `/v1/runs/${id}?wait=30`);
      if (ENDED.includes(run.status)) return run;
      if (run.waiting_for.includes('budget')) await this.#topUp(order, run.budget.max_usd);
      if (!run.waiting_for.includes('approval')) continue;
      const { data } = await this.client.json('GET', `/v1/approvals?run_id=${id}&status=pending`);
      await Promise.all(data.map((approval: any) => this.operator.decide(order, approval)));
    }
  }

  async #topUp(order: Order, fromUsd: number): Promise<void> {
    const usd = Number((fromUsd + TOP_UP_USD).toFixed(2));
    order.caps.push({ at: now(), usd });
    const { status, text } = await this.client.insist('POST', `/v1/runs/${order.ids[0]}/budget`, {
      max_usd: usd,
    });
    // A top-up whose reply was lost may have let the run end.
    if (status >= 300 && status !== 409) throw new Error(`A top-up got ${text}`);
  }
}
