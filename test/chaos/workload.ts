// The submitter: sends each job, sees to its approvals, top-ups and naps, and replays or rehearses it if the plan says so.
import { ENDED } from '../support/service-process.js';
import { rootOf } from './books.js';
import type { Client } from './client.js';
import { DELEGATES, TIGHT_USD } from './config.js';
import {
  type Ask,
  type Ledger,
  type Order,
  type Stop,
  type ToolCall,
  now,
  replyOf,
  termsOf,
} from './ledger.js';
import type { Operator } from './operator.js';
import { type Job, NAP_SECONDS, isWaiting } from './plan.js';
import type { Provider } from './provider.js';
import { endOf, noteApprovals, outlastStragglers, readSurroundings } from './rehearsals.js';
import type { Senders } from './senders.js';
import type { ToolEffect } from './tools.js';
import type { Traps } from './traps.js';

const [ROOMY_USD, TOP_UP_USD] = [5, 0.03];
const AGENTS: Partial<Record<Job['shape'], string>> = {
  pipeline: 'line',
  planner: 'planner',
  tight_budget: 'thrifty',
  long_talk: 'talker',
  attachment: 'reader',
};
/** The waits of calls that a planned cancel is aimed at. */
const PARKED = ['time', 'signal', 'callback', 'outage'];

/** What is done to a run while it is seen through. */
type Handling = Pick<Job, 'shape'> & Partial<Job>;

const today = () => new Date().toISOString().slice(0, 10);

export class Workload {
  readonly #firstDay = today();
  #submitKey: Promise<string> | undefined;

  constructor(
    private readonly client: Client,
    private readonly provider: Provider,
    private readonly operator: Operator,
    private readonly senders: Senders,
    private readonly toolTraps: Traps<ToolCall, ToolEffect>,
    private readonly ledger: Ledger,
  ) {}

  async run(job: Job): Promise<void> {
    const { name, shape, turns, replayFrom, startAfterMs, isRehearsal } = job;
    const input = this.provider.expect(name, turns);
    const order = this.#open(job, name);
    if (startAfterMs) order.startsAt = now() + startAfterMs;
    if (isRehearsal) order.rehearsal = { runIds: [], approvals: 0 };
    if (shape === 'doubted') this.#cutPayment(order);
    const request = {
      ...(isRehearsal && { rehearse: true }),
      agent: order.agents[0],
      input,
      ...(startAfterMs && { start_at: new Date(Date.now() + startAfterMs).toISOString() }),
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
    if (order.end?.status !== 'completed' || isRehearsal) return;
    await this.#rehearseAfter(job, order, order.end.runId);
    if (replayFrom) await this.#replay(job, order, replayFrom);
    if (isWaiting(shape)) order.refunded = await this.#readUse('run', `?run_id=${order.ids[0]}`);
  }

  async readDaysUse(): Promise<void> {
    const used = await this.#readUse('day');
    if (today() === this.#firstDay) this.ledger.refundedToday = used;
  }

  async #readUse(period: string, query = ''): Promise<number> {
    const { data } = await this.client.json('GET', `/v1/allowances${query}`);
    return data.find((allowance: any) => allowance.period === period).used;
  }

  async #replay(job: Job, order: Order, { turn, step }: NonNullable<Job['replayFrom']>): Promise<void> {
    const { name, turns } = job;
    const path = `/v1/runs/${order.ids[0]}`;
    const { data: steps } = await this.client.json('GET', `${path}/steps?limit=1000`);
    const from_step = steps.filter(({ kind }: any) => kind === 'model')[turn].step + step;
    const again = this.#open(job, `${name}-again`);
    again.replay = {
      of: name,
      replies: turn + Math.min(step, 1),
      results: turns.slice(0, turn).flat().length + Math.max(step - 1, 0),
    };
    again.messages.push(now());
    // The original has used up its signals, so each wait that is made again needs a new one.
    const redone = steps.slice(from_step - 1, from_step + (turns[turn]?.length ?? 0) - step);
    for (const { name: tool, arguments: args } of step > 0 ? redone : [])
      if (tool === 'build') this.senders.signalLater(args.build);
    await this.#see(job, again, `${path}/replay`, {
      from_step,
      input: this.provider.expect(again.name, turns),
    });
  }

  async #rehearseAfter(job: Job, order: Order, runId: string): Promise<void> {
    const { name, turns, rehearsedFrom, rehearsedNext } = job;
    if (rehearsedFrom !== undefined) {
      const { data: steps } = await this.client.json('GET', `/v1/runs/${runId}/steps?limit=1000`);
      await this.#rehearseReplay(job, order, runId, steps[Math.floor(rehearsedFrom * steps.length)].step);
    }
    if (!rehearsedNext) return;
    const { thread_id } = await this.client.json('GET', `/v1/runs/${runId}`);
    const next = this.#open(job, `${name}-next`);
    // The thread's transcript holds the job's turns and its answer.
    const input = this.provider.expect(next.name, [...turns, [], ...rehearsedNext]);
    const request = { agent: next.agents[0], input, thread_id, budget: { max_usd: ROOMY_USD } };
    await this.#rehearse(job, next, { runId, path: '/v1/runs', request });
  }

  /** With no step, it goes on from where the run stopped. */
  async #rehearseReplay(job: Handling, order: Order, runId: string, from_step?: number): Promise<void> {
    await outlastStragglers(this.client, this.ledger);
    const earlier = this.ledger.orders.filter(({ rehearsal }) => rehearsal?.of === order.name);
    const again = this.#open(job, `${order.name}-rehearsed${earlier.length}`);
    const path = `/v1/runs/${runId}/replay`;
    await this.#rehearse(job, again, { of: order.name, runId, path, request: { from_step } });
    await outlastStragglers(this.client, this.ledger);
    again.rehearsal!.until = now();
  }

  /** Sees a rehearsal through, and notes how the real run `runId` and its thread stand before and after. */
  async #rehearse(
    { shape, isDoubled }: Handling,
    order: Order,
    { of, runId, path, request }: { of?: string; runId: string; path: string; request: object },
  ): Promise<void> {
    order.rehearsal = { of, runIds: [], approvals: 0 };
    order.rehearsal.before = await readSurroundings(this.client, runId);
    await this.#see({ shape, isDoubled }, order, path, { ...request, rehearse: true });
    order.rehearsal.after = await readSurroundings(this.client, runId);
  }

  /** The order's first payment goes through, and its answer is lost. */
  #cutPayment({ name }: Order): void {
    const isOwn = (ref: string) => rootOf(replyOf(this.ledger, ref)?.conversation ?? '') === name;
    this.toolTraps.followUp(({ tool, ref }) => (tool === 'pay' && isOwn(ref) ? { harm: 'cut' } : undefined));
  }

  #open({ shape }: Handling, name: string): Order {
    const caps = [{ at: 0, usd: shape === 'tight_budget' ? TIGHT_USD : ROOMY_USD }];
    const agent = AGENTS[shape] ?? (isWaiting(shape) ? 'waiter' : 'clerk');
    const order: Order = {
      name,
      at: now(),
      agents: [agent, DELEGATES[agent]],
      ids: [],
      caps,
      messages: [],
      stops: [],
    };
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

  async #see(job: Handling, order: Order, path: string, body: object): Promise<void> {
    const { isDoubled, cancelAfterMs, rehearsesStops } = job;
    const submit = async () => {
      const { id } = await this.client.json('POST', path, body, { 'idempotency-key': order.name });
      order.ids.push(id);
    };
    await Promise.all(isDoubled ? [submit(), submit()] : [submit()]);
    const id = order.ids[0]!;
    const [first] = await Promise.all([
      this.#attend(order, id, job),
      cancelAfterMs === undefined || this.#cancel(order, cancelAfterMs),
    ]);
    const runs = [first];
    for (
      let run = first;
      run.status === 'cancelled' || run.error?.code === 'tool_unavailable';
      runs.push(run)
    ) {
      const unavailable = /the tool (\w+)/i.exec(run.error?.message ?? '')?.[1];
      if (run.error) order.stops.push({ from: order.at, to: now(), unavailable: unavailable ?? 'no tool' });
      for (const stop of order.stops) stop.to = Math.min(stop.to, now());
      if (rehearsesStops && !order.replay) await this.#rehearseReplay(job, order, run.id);
      const key = { 'idempotency-key': `${run.id} resumed` };
      const replay = await this.client.json('POST', `/v1/runs/${run.id}/replay`, {}, key);
      run = await this.#attend(order, replay.id);
    }
    if (isDoubled) await submit();
    await this.#end(order, runs);
  }

  async #cancel(order: Order, afterMs: number): Promise<void> {
    await this.client.pause(afterMs);
    const stop: Stop = { from: now(), to: Infinity };
    order.stops.push(stop);
    const { status, text } = await this.client.insist('POST', `/v1/runs/${order.ids[0]}/cancel`);
    if (status >= 300 && status !== 409) throw new Error(`A cancel got ${text}`);
    // The run had ended already.
    if (status === 409) stop.to = now();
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

  /** A real job lasts until its webhook has come, so one that never does shows as a run that was never heard of. */
  async #end(order: Order, runs: any[]): Promise<void> {
    const { runId, status } = (order.end = endOf(runs));
    if (order.rehearsal) return noteApprovals(this.client, order.rehearsal, runs);
    while (status === 'completed' && !this.ledger.notices.some((notice) => notice.runId === runId))
      await this.client.pause(100);
  }

  async #attend(order: Order, id: string, { shape, cancelAtWait }: Partial<Job> = {}): Promise<any> {
    const seen = new Set<string>();
    for (; ; await this.client.pause(700)) {
      const run = await this.client.json('GET', `/v1/runs/${id}?wait=30`);
      if (ENDED.includes(run.status)) return run;
      for (const { run_id, step, kind, until } of run.waits) {
        if (step === null || !PARKED.includes(kind) || seen.has(`${run_id} ${step}`)) continue;
        seen.add(`${run_id} ${step}`);
        const isNap = kind === 'time' && Date.parse(until) > Date.now() + (NAP_SECONDS / 2) * 1000;
        if (seen.size === cancelAtWait) await this.#cancel(order, 0);
        // Once only, since a second message would make up for a wake-up that was lost.
        else if (isNap) await this.#sendMessage(order, id);
      }
      if (run.waiting_for.includes('budget')) await this.#topUp(order, run.budget.max_usd);
      if (!run.waiting_for.includes('approval')) continue;
      const { data } = await this.client.json('GET', `/v1/approvals?run_id=${id}&status=pending`);
      const isInDoubt = data.some(({ kind }: any) => kind === 'unknown_outcome');
      if (shape === 'doubted' && isInDoubt) await this.#cancel(order, 0);
      else await Promise.all(data.map((approval: any) => this.operator.decide(order, approval)));
    }
  }

  async #sendMessage(order: Order, id: string): Promise<void> {
    order.messages.push(now());
    const { status, text } = await this.client.insist('POST', `/v1/runs/${id}/messages`, {
      input: 'Wake up.',
    });
    if (status >= 300 && status !== 409) throw new Error(`A message got ${text}`);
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
