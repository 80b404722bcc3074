// The submitter: sends each job, sees to its approvals and top-ups, and replays it if the plan says so.
import { ENDED } from '../support/service-process.js';
import type { Client } from './client.js';
import { TIGHT_USD } from './config.js';
import { type Ask, type Ledger, type Order, now, termsOf } from './ledger.js';
import type { Operator } from './operator.js';
import type { Job } from './plan.js';
import type { Provider } from './provider.js';

const [ROOMY_USD, TOP_UP_USD] = [5, 0.03];
const AGENTS: Partial<Record<Job['shape'], string>> = {
  pipeline: 'line',
  planner: 'planner',
  tight_budget: 'thrifty',
  long_talk: 'talker',
  attachment: 'reader',
};

export class Workload {
  #submitKey: Promise<string> | undefined;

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
    const request = {
      agent: AGENTS[shape] ?? 'clerk',
      input,
      budget: { max_usd: order.caps[0]!.usd },
      ...(shape === 'pipeline' && {
        context: { run: name, parts: this.#expectParts(job, order, ['save', 'delegate', 'delegate', 'pay']) },
      }),
      ...(shape === 'attachment' && { files: { 'terms.txt': termsOf(name) } }),
    };
    if (shape === 'planner') this.#expectParts(job, order, ['delegate', 'delegate']);
    await (shape === 'scheduled'
      ? this.#schedule(order, request)
      : this.#see(job, order, '/v1/runs', request));
    if (shape === 'attachment') {
      const { text } = await this.client.insist('GET', `/v1/runs/${order.end!.runId}/files/terms.txt`);
      this.ledger.downloads.push({ run: name, text });
    }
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

  /** Mirrors the steps of the agent `line`, or the subtasks of the mock's plan. Returns the sub-agents' refs. */
  #expectParts({ name, turns }: Job, order: Order, kinds: Ask['kind'][]): string[] {
    order.asks = kinds.map((kind, index) => ({ kind, ref: `${name}.${index}`, position: 0 }));
    const parts = order.asks.filter(({ kind }) => kind === 'delegate').map(({ ref }) => ref);
    for (const ref of parts) this.provider.expect(`${name}/${ref}`, turns);
    return parts;
  }

  async #see({ isDoubled, cancelAfterMs }: Job, order: Order, path: string, body: object): Promise<void> {
    const submit = async () => {
      const { id } = await this.client.json('POST', path, body, { 'idempotency-key': order.name });
      order.ids.push(id);
    };
    await Promise.all(isDoubled ? [submit(), submit()] : [submit()]);
    const id = order.ids[0]!;
    const [first] = await Promise.all([
      this.#attend(order, id),
      cancelAfterMs === undefined || this.#cancel(order, cancelAfterMs),
    ]);
    const runs = [first];
    if (first.status === 'cancelled') {
      const replay = await this.client.json(
        'POST',
        `/v1/runs/${id}/replay`,
        {},
        { 'idempotency-key': `${order.name} resumed` },
      );
      runs.push(await this.#attend(order, replay.id));
    }
    if (isDoubled) await submit();
    await this.#end(order, runs);
  }

  async #cancel(order: Order, afterMs: number): Promise<void> {
    await this.client.pause(afterMs);
    order.cancelledAt = now();
    const { status, text } = await this.client.insist('POST', `/v1/runs/${order.ids[0]}/cancel`);
    if (status >= 300 && status !== 409) throw new Error(`A cancel got ${text}`);
  }

  /** It is due every second, and is to start no second run while its first waits for a person. */
  async #schedule(order: Order, run: object): Promise<void> {
    const path = `/v1/schedules/${order.name}`;
    const started = async () =>
      (await this.client.json('GET', `${path}/fires`)).data.flatMap(({ run_id }: any) => run_id ?? []);
    await this.client.json('PUT', path, { cron: '* * * * * *', run });
    while ((await started()).length === 0) await this.client.pause(700);
    await this.client.pause(3000);
    await this.client.json('PATCH', path, { paused: true });
    order.ids.push(...(await started()));
    await this.client.insist('DELETE', path);
    await this.#end(order, [await this.#attend(order, order.ids.at(-1)!)]);
  }

  /** A job lasts until its webhook has come, so one that never does shows as a run that was never heard of. */
  async #end(order: Order, runs: any[]): Promise<void> {
    const { id: runId, status, output, error } = runs.at(-1);
    const costUsd = runs.reduce((sum, { usage }) => sum + usage.cost_usd, 0);
    order.end = {
      runId,
      status,
      costUsd,
      output: typeof output === 'string' ? output : JSON.stringify(output ?? error),
    };
    while (status === 'completed' && !this.ledger.notices.some((notice) => notice.runId === runId))
      await this.client.pause(100);
  }

  async #attend(order: Order, id: string): Promise<any> {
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
    const path = `/v1/runs/${order.ids[0]}/budget`;
    // A key that may only submit tries first. It has no say over the agent's cap, so the books do not count it.
    this.#submitKey ??= this.client.json('POST', '/v1/keys', { roles: ['submit'] }).then(({ key }) => key);
    const tried = await this.client.insist(
      'POST',
      path,
      { max_usd: usd + TOP_UP_USD * 10 },
      { authorization: `Bearer ${await this.#submitKey}` },
    );
    if (tried.status < 300) return;
    order.caps.push({ at: now(), usd });
    const { status, text } = await this.client.insist('POST', path, { max_usd: usd });
    // A top-up whose reply was lost may have let the run end.
    if (status >= 300 && status !== 409) throw new Error(`A top-up got ${text}`);
  }
}
