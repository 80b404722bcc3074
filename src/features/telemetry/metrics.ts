import { sql } from 'kysely';
import { Counter, Gauge, Histogram, Registry, collectDefaultMetrics } from 'prom-client';
import { nanosToUsd } from '../../domain/money.js';
import { LIVE_STATUSES } from '../../domain/run.js';
import { WaitReason } from '../../domain/wait.js';
import { countOutages } from '../../kernel/index.js';
import { type Db, unpack } from '../../platform/store/tables.js';

const QUICK = [0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 120, 600];
const SLOW = [1, 10, 60, 300, 1800, 7200, 28_800, 86_400, 604_800];

/** What this process has done. */
export class Metrics {
  readonly registry = new Registry();
  readonly runs = this.#counter('runs_ended_total', 'Runs that have ended', [
    'agent',
    'status',
    'error_code',
    'level',
  ]);
  readonly steps = this.#counter('step_attempts_total', 'Attempts at a model call or a tool call', [
    'kind',
    'name',
    'outcome',
  ]);
  readonly stepSeconds = this.#histogram('step_duration_seconds', 'Of one attempt', ['kind'], QUICK);
  readonly taskDelay = this.#histogram(
    'task_queue_delay_seconds',
    'From when a step was due until a worker took it',
    ['pool'],
    QUICK,
  );
  readonly startDelay = this.#histogram(
    'run_queue_delay_seconds',
    'From submission to start',
    [],
    [...QUICK, 3600],
  );
  readonly approvalSeconds = this.#histogram(
    'approval_wait_seconds',
    'From the request until it closed',
    ['status'],
    SLOW,
  );
  readonly requests = this.#histogram(
    'http_request_duration_seconds',
    'Of API requests',
    ['method', 'route', 'status'],
    QUICK,
  );
  #hasDefaults = false;

  /** With `db`, also what is true of the whole installation. */
  async render(db: Db | undefined): Promise<string> {
    // Default metrics start at the first scrape, since watching the event loop is not free.
    if (!this.#hasDefaults) collectDefaultMetrics({ register: this.registry });
    this.#hasDefaults = true;
    return Registry.merge([this.registry, ...(db ? [await installationMetrics(db)] : [])]).metrics();
  }

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ name: `perdure_${name}`, help, labelNames, registers: [this.registry] });
  }

  #histogram<Label extends string>(
    name: string,
    help: string,
    labelNames: Label[],
    buckets: number[],
  ): Histogram<Label> {
    return new Histogram({ name: `perdure_${name}`, help, labelNames, buckets, registers: [this.registry] });
  }
}

async function installationMetrics(db: Db): Promise<Registry> {
  const registry = new Registry();
  const of = (name: string, help: string, labelNames: string[] = []) => ({
    name: `perdure_${name}`,
    help,
    labelNames,
    registers: [registry],
  });
  const gauge = (name: string, help: string, value: number) => new Gauge(of(name, help)).set(value);
  const count = sql<number>`count(*)`.as('count');
  const ageOf = (time: number | null) => (time === null ? 0 : Math.max(0, Date.now() - time) / 1000);
  const oldest = sql<number | null>`min(created_at)`.as('oldest');

  const runs = await db
    .selectFrom('runs')
    .select([
      'status',
      'waiting_for',
      count,
      sql<number | null>`min(coalesce(not_before, created_at))`.as('oldest'),
    ])
    .where('ended_at', 'is', null)
    .where('parent_run_id', 'is', null)
    .where('rehearsal', 'is', null)
    .groupBy(['status', 'waiting_for'])
    .execute();
  const live = new Gauge(of('runs_live', 'Submitted runs that have not ended', ['status']));
  for (const status of LIVE_STATUSES) live.set({ status }, 0);
  for (const { status, count } of runs) live.inc({ status }, count);
  // A run that waits for its time or for the end of a pause is no sign of a backlog.
  const queued = runs.find(
    ({ status, waiting_for }) => status === 'queued' && unpack(waiting_for).length === 0,
  );
  gauge('oldest_queued_run_seconds', 'How long it has been due', ageOf(queued?.oldest ?? null));

  const approvals = await db
    .selectFrom('approvals')
    .select([count, oldest])
    .where('status', '=', sql.lit('pending'))
    .executeTakeFirstOrThrow();
  gauge('approvals_pending', 'Approvals that wait for a decision', approvals.count);
  gauge('oldest_approval_seconds', 'The age of the oldest that is pending', ageOf(approvals.oldest));
  const backtests = await db
    .selectFrom('backtests')
    .select(count)
    .where('ended_at', 'is', null)
    .executeTakeFirstOrThrow();
  gauge('backtests_live', 'Backtests that have not ended', backtests.count);
  const pauses = await db.selectFrom('pauses').select(count).executeTakeFirstOrThrow();
  gauge('pauses', 'Pauses that have not been lifted', pauses.count);
  gauge(
    'endpoints_down',
    'Tools’ endpoints that runs wait for, counted once for each tenant',
    await countOutages(db),
  );
  const waiting = new Gauge(
    of('runs_waiting', 'Submitted runs, under each thing that they wait for', ['for']),
  );
  for (const reason of WaitReason.options) waiting.set({ for: reason }, 0);
  for (const row of runs)
    for (const reason of unpack(row.waiting_for)) waiting.inc({ for: reason }, row.count);
  const outbox = await db.selectFrom('outbox').select(count).executeTakeFirstOrThrow();
  gauge('outbox_messages', 'What Temporal has yet to be told', outbox.count);

  const sums = (['nanos', 'input_tokens', 'output_tokens'] as const).map((column) =>
    sql<number>`cast(sum(${sql.ref(column)}) as bigint)`.as(column),
  );
  const cost = new Counter(of('cost_usd_total', 'All that has been charged', ['tenant', 'agent', 'model']));
  const tokens = new Counter(
    of('tokens_total', 'All that have been charged', ['tenant', 'agent', 'model', 'type']),
  );
  const rehearsed = new Counter(
    of('rehearsal_cost_usd_total', 'The part of all that has been charged that rehearsals have cost', [
      'tenant',
    ]),
  );
  const ofRehearsals = db
    .selectFrom('usage')
    .select(['tenant', ...sums])
    .where('is_rehearsal', '=', 1);
  for (const { tenant, nanos } of await ofRehearsals.groupBy('tenant').execute())
    rehearsed.inc({ tenant }, nanosToUsd(nanos));
  for (const row of await db
    .selectFrom('usage')
    .select(['tenant', 'agent', 'model', ...sums])
    .groupBy(['tenant', 'agent', 'model'])
    .execute()) {
    const labels = { tenant: row.tenant, agent: row.agent, model: unpack(row.model) };
    cost.inc(labels, nanosToUsd(row.nanos));
    tokens.inc({ ...labels, type: 'input' }, row.input_tokens);
    tokens.inc({ ...labels, type: 'output' }, row.output_tokens);
  }
  return registry;
}
