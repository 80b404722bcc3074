// The submitter's side of backtests, and what it notes of any rehearsal.
import { rootOf } from './books.js';
import type { Client } from './client.js';
import { NEW_INSTRUCTIONS } from './config.js';
import { type Backtest, type Ledger, type Order, type Rehearsal, now } from './ledger.js';
import type { BacktestKind, PlannedBacktest } from './plan.js';

/** A call costs a little over a cent, so the tight cap runs out while several rehearsals want one. */
const [ROOMY_USD, TIGHT_USD] = [5, 0.07];
/** How long a request may take to arrive once its worker is free to send it. */
const IN_FLIGHT_MS = 2000;

const CHANGES: Record<BacktestKind, object> = {
  unchanged: {},
  instructions: { instructions: NEW_INSTRUCTIONS },
  model: { model: 'other' },
  tight: { instructions: NEW_INSTRUCTIONS },
  cancelled: { model: 'other' },
  control: { instructions: NEW_INSTRUCTIONS, control: true },
};

/** Waits until no request of a run that has ended by now can still arrive, which a frozen worker may hold one for. */
export async function outlastStragglers(client: Client, { outages }: Ledger): Promise<void> {
  const freezes = outages.filter(({ kind, of }) => kind === 'frozen' && of.startsWith('worker'));
  while (freezes.some(({ to }) => to === Infinity)) await client.pause();
  await client.pause(IN_FLIGHT_MS);
}

/** All that the API shows of a real run's surroundings, and that a rehearsal which starts from it must leave alone. */
export async function readSurroundings(client: Client, runId: string): Promise<Record<string, unknown>> {
  const { thread_id, status, replayed_by } = await client.json('GET', `/v1/runs/${runId}`);
  const { data: allowances } = await client.json('GET', `/v1/allowances?run_id=${runId}`);
  return {
    run: { status, replayed_by },
    thread: await client.json('GET', `/v1/threads/${thread_id}`),
    messages: await client.json('GET', `/v1/threads/${thread_id}/messages`),
    allowance: allowances.find(({ period }: any) => period === 'run').used,
  };
}

/** The end of an order, from its first run and those that went on after a stop. */
export function endOf(runs: any[]): NonNullable<Order['end']> {
  const { id: runId, status, output, error } = runs.at(-1);
  return {
    at: now(),
    runId,
    status,
    costUsd: runs.reduce((sum, { usage }) => sum + usage.cost_usd, 0),
    output: typeof output === 'string' ? output : JSON.stringify(output ?? error),
  };
}

export async function noteApprovals(client: Client, rehearsal: Rehearsal, runs: any[]): Promise<void> {
  for (const { id } of runs) {
    rehearsal.runIds.push(id);
    rehearsal.approvals += (await client.json('GET', `/v1/approvals?run_id=${id}`)).data.length;
  }
}

/** Backtests jobs that are over, sees the backtest to its end, and writes down what it and its rehearsals say. */
export async function runBacktest(
  client: Client,
  ledger: Ledger,
  { name, kind, jobs }: PlannedBacktest,
): Promise<void> {
  await outlastStragglers(client, ledger);
  const originals = ledger.orders.filter((order) => jobs.includes(order.name) && order.end);
  const backtest: Backtest = {
    name,
    at: now(),
    capUsd: kind === 'tight' ? TIGHT_USD : ROOMY_USD,
    isTight: kind === 'tight',
    isUnchanged: kind === 'unchanged',
    ids: [],
    runs: [],
    isCancelled: false,
  };
  ledger.backtests.push(backtest);
  const parts: { runId: string; order: Order }[] = [];
  for (const [index, original] of originals.entries()) {
    // Of the jobs that were stopped, some give the run that stopped, and the rest the replay that completed.
    const first = await client.json('GET', `/v1/runs/${original.ids[0]}`);
    const { runId, status } =
      index % 2 === 0 && first.started_at !== null
        ? { runId: first.id, status: first.status }
        : original.end!;
    backtest.runs.push({ runId, order: original.name, status });
    const before = await readSurroundings(client, runId);
    for (const isControl of kind === 'control' ? [false, true] : [false])
      parts.push({ runId, order: openPart(ledger, original, { backtest: name, isControl, before }) });
  }

  const run_ids = backtest.runs.map(({ runId }) => runId);
  const request = { run_ids, ...CHANGES[kind], budget: { max_usd: backtest.capUsd } };
  const submit = () => client.json('POST', '/v1/backtests', request, { 'idempotency-key': name });
  backtest.ids = (await Promise.all([submit(), submit()])).map(({ id }) => id);
  const path = `/v1/backtests/${backtest.ids[0]}`;
  const orders = parts.map(({ order }) => order);
  if (kind === 'cancelled') backtest.isCancelled = await cancelAmidWork(client, ledger, path, orders);
  let report = await client.json('GET', path);
  while (report.ended_at === null) report = await client.json('GET', `${path}?wait=20`);

  for (const { runId, order } of parts) {
    const rehearsal = order.rehearsal!;
    rehearsal.after = await readSurroundings(client, runId);
    const row = report.runs.find(({ run_id }: any) => run_id === runId);
    const id = (rehearsal.isControl ? row?.control : row)?.rehearsal_id;
    if (!id) continue;
    const runs = [await client.json('GET', `/v1/runs/${id}`)];
    order.ids.push(id);
    order.end = endOf(runs);
    await noteApprovals(client, rehearsal, runs);
  }
  backtest.end = {
    at: now(),
    status: report.status,
    costUsd: report.cost_usd,
    summary: report.summary,
    runs: report.runs.map(({ run_id, verdict, reason }: any) => ({ runId: run_id, verdict, reason })),
  };
}

/** The order for a backtest's rehearsal of a job, or for its control. It has the last cap that the job had. */
function openPart(
  { orders }: Ledger,
  { name, agents, caps }: Order,
  part: Pick<Rehearsal, 'backtest' | 'isControl' | 'before'>,
): Order {
  const order: Order = {
    name: `${name}-${part.isControl ? 'control' : 'candidate'}`,
    at: now(),
    agents,
    ids: [],
    caps,
    messages: [],
    stops: [],
    rehearsal: { ...part, of: name, runIds: [], approvals: 0 },
  };
  orders.push(order);
  return order;
}

/** Cancels once one of its rehearsals has asked the model. Returns whether that was before the backtest had ended. */
async function cancelAmidWork(
  client: Client,
  ledger: Ledger,
  path: string,
  orders: Order[],
): Promise<boolean> {
  const hasBegun = () =>
    ledger.modelCalls.some(({ conversation }) => orders.some(({ name }) => name === rootOf(conversation)));
  while (!hasBegun() && (await client.json('GET', `${path}?limit=0`)).ended_at === null)
    await client.pause(700);
  for (const { stops } of orders) stops.push({ from: now(), to: Infinity });
  const { status, text } = await client.insist('POST', `${path}/cancel`);
  if (status >= 300 && status !== 409) throw new Error(`A backtest’s cancel got ${text}`);
  return status !== 409;
}
