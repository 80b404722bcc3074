import { sql } from 'kysely';
import { nanosToUsd } from '../../domain/money.js';
import { type Page, pageOf } from '../../domain/page.js';
import type { Run, RunQuery } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { TokenTerms } from '../../domain/token.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import { grantedTools } from '../policy/grants.js';
import { statusOf } from '../../platform/store/wakeups.js';
import { findRun, waitOnRun } from '../journal/runs.js';
import { outputOf } from '../journal/steps.js';
import { findRunIds, readRuns } from './filter.js';
import { findHoldups } from './waits.js';

/** Holds for up to `waitMs` while the run is queued or running. */
export async function getRun(
  store: Store,
  tenant: string,
  id: string,
  wait?: { waitMs: number; signal: AbortSignal },
): Promise<Run> {
  const read = () => findRun(store.db, tenant, id);
  const until = ({ status }: RunRow) => status !== 'queued' && status !== 'running';
  const row = wait?.waitMs
    ? await waitOnRun(store, id, {
        topic: statusOf,
        read,
        until,
        timeoutMs: wait.waitMs,
        signal: wait.signal,
      })
    : await read();
  return viewRun(row, await relatedTo(store.db, tenant, [row]));
}

/** Newest first. With a token, only its own. */
export async function listRuns(
  store: Store,
  tenant: string,
  query: RunQuery,
  token?: TokenTerms,
): Promise<Page<Run>> {
  const { limit, cursor } = query;
  const where =
    token && sql<boolean>`runs.subject = ${token.subject} and runs.subject_agent = ${token.agent}`;
  const ids = await findRunIds(store, tenant, query, { order: 'desc', cursor, limit: limit + 1, where });
  const page = pageOf(ids, limit, (id) => id);
  const rows = await readRuns(store.db, page.data);
  if (rows.length === 0) return { ...page, data: [] };
  const related = await relatedTo(store.db, tenant, rows);
  return { ...page, data: rows.map((row) => viewRun(row, related)) };
}

async function relatedTo(db: Db, tenant: string, runs: RunRow[]) {
  const ids = runs.map(({ id }) => id);
  const [answers, waits, replays] = await Promise.all([
    db
      .selectFrom('runs')
      .innerJoin('steps', (join) =>
        join.onRef('steps.run_id', '=', 'runs.id').onRef('steps.step', '=', 'runs.answer_step'),
      )
      .select(['runs.id', 'steps.reply', 'steps.output'])
      .where('runs.id', 'in', ids)
      .execute(),
    findHoldups(db, runs),
    db
      .selectFrom('runs')
      .select(['replay_of as of', 'id'])
      .where('tenant', '=', tenant)
      .where('replay_of', 'in', ids)
      .where('rehearsal', 'is', null)
      .orderBy('id')
      .execute(),
  ]);
  return {
    outputs: new Map(answers.map((answer) => [answer.id, outputOf(answer)])),
    waits,
    replays: idsByOwner(replays),
  };
}

function idsByOwner(rows: { of: string | null; id: string }[]): Map<string | null, string[]> {
  const groups = new Map<string | null, string[]>(rows.map(({ of }) => [of, []]));
  for (const { of, id } of rows) groups.get(of)?.push(id);
  return groups;
}

function viewRun(row: RunRow, related: Awaited<ReturnType<typeof relatedTo>>): Run {
  const hasFailed = row.status === 'failed';
  const waits = related.waits.filter(({ holdsUp }) => holdsUp.includes(row.id));
  return {
    id: row.id,
    agent: row.agent,
    task: unpack(row.task) ?? '',
    model: unpack(row.model),
    thread_id: row.thread_id,
    subject: row.subject,
    mode: row.mode,
    status: row.status,
    waiting_for: unpack(row.waiting_for),
    waiting_since: timestamp(row.waiting_since),
    waits: waits.map(({ wait }) => wait),
    pending_approvals: waits.flatMap(({ approvalId }) => approvalId ?? []),
    granted: grantedTools(row),
    budget_shortfall: unpack(row.shortfall) ?? waits.find(({ shortfall }) => shortfall)?.shortfall ?? null,
    output: row.status === 'completed' ? (related.outputs.get(row.id) ?? null) : null,
    error: hasFailed ? { code: row.error_code ?? '', message: unpack(row.error_message) ?? '' } : null,
    retrying: unpack(row.retrying) ?? waits.find(({ retrying }) => retrying)?.retrying ?? null,
    usage: {
      input_tokens: row.input_tokens,
      output_tokens: row.output_tokens,
      model_calls: row.model_calls,
      cost_usd: nanosToUsd(row.cost_nanos),
      turns: row.turns,
      working_seconds: row.working_ms / 1000,
      estimated: row.estimated === 1,
      unpriced: row.unpriced === 1,
    },
    artifacts: unpack(row.artifacts) ?? [],
    budget: unpack(row.budget),
    metadata: unpack(row.metadata),
    parent_run_id: row.parent_run_id,
    root_run_id: row.root_run_id ?? row.id,
    agent_version: row.agent_version ?? row.agent_hash,
    replay_of: row.replay_of,
    replayed_by: related.replays.get(row.id) ?? [],
    rehearsal: row.rehearsal !== null,
    rehearsal_of: row.original_id,
    score: row.score,
    last_event_id: row.last_event_id,
    created_at: timestamp(row.created_at),
    started_at: timestamp(row.started_at),
    ended_at: timestamp(row.ended_at),
  };
}
