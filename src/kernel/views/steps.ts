import { sql } from 'kysely';
import { nanosToUsd } from '../../domain/money.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp } from '../../domain/scalars.js';
import type { Purpose, Step } from '../../domain/step.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { titleOfStep } from '../journal/keyed-calls.js';
import { wholeResultOf } from '../journal/long-results.js';
import { findRun } from '../journal/runs.js';
import { findStep, shownStatusOf } from '../journal/steps.js';
import { withRunsBefore } from '../journal/tree.js';
import { rehearsedVerdictOf } from '../rehearsal/recorded-calls.js';
import { placeOf } from '../rehearsal/terms.js';

export async function listSteps(
  db: Db,
  tenant: string,
  runId: string,
  { limit, cursor }: OrdinalPageQuery,
): Promise<Page<Step>> {
  await findRun(db, tenant, runId);
  const rows = await db
    .selectFrom('steps')
    .select(['step', 'kind', 'name', 'status', 'epoch', 'reused', 'purpose', 'started_at', 'ended_at'])
    .select(['reply', 'error', 'arguments', 'result', 'idempotency_key', 'workspace'])
    .select(['pauses', 'child_run_id', 'caller_step', 'call_key', 'asked', 'counterpart', 'rehearsed'])
    .select((eb) => [
      eb(eb.fn.coalesce('whole_blob', 'whole_result'), 'is not', null).as('is_cut'),
      eb
        .selectFrom('ledger')
        .select(sql<number | null>`cast(sum(nanos) as bigint)`.as('nanos'))
        .whereRef('ledger.run_id', '=', 'steps.run_id')
        .whereRef('ledger.step', '=', 'steps.step')
        .where('state', '!=', 'held')
        .as('nanos'),
      eb
        .selectFrom('ledger')
        .select((charges) => charges.fn.max<number | null>('unpriced').as('unpriced'))
        .whereRef('ledger.run_id', '=', 'steps.run_id')
        .whereRef('ledger.step', '=', 'steps.step')
        .as('unpriced'),
    ])
    .where('run_id', '=', runId)
    .where('step', '>', cursor)
    .orderBy('step')
    .limit(limit + 1)
    .execute();
  const messages = await db
    .selectFrom('messages')
    .select(['step', 'kind', 'text'])
    .where('run_id', '=', runId)
    .where('step', '>', cursor)
    .where('step', '<=', rows.at(-1)?.step ?? 0)
    .orderBy('position')
    .execute();

  const steps = rows.map((row): Step => {
    const common = {
      name: unpack(row.name),
      // Between claims, a call that waits for its sub-agent or its own calls is still under way.
      status: row.status === 'pending' && row.pauses > 0 ? ('running' as const) : shownStatusOf(row),
      attempts: Math.max(row.epoch - row.pauses, Math.min(row.epoch, 1)),
      reused: row.reused === 1,
      original: row.counterpart === null ? null : placeOf(row.counterpart),
      started_at: timestamp(row.started_at),
      ended_at: timestamp(row.ended_at),
    };
    if (row.kind === 'tool') {
      const call = {
        arguments: unpack(row.arguments ?? row.asked),
        result: unpack(row.result),
        result_cut: Boolean(row.is_cut),
      };
      return {
        step: row.step,
        kind: 'tool',
        ...common,
        ...call,
        snapshot: unpack(row.workspace)?.tree ?? null,
        idempotency_key: row.idempotency_key,
        child_run_id: row.child_run_id,
        caller_step: row.caller_step,
        key: row.caller_step === null ? unpack(row.call_key) : null,
        title: titleOfStep(row),
        verdict: rehearsedVerdictOf(row) ?? null,
        verdict_reason: unpack(row.rehearsed)?.reason ?? null,
      };
    }
    const reply = unpack(row.reply);
    const read = messages.filter(({ step }) => step === row.step);
    return {
      step: row.step,
      kind: 'model',
      ...common,
      purpose: row.purpose as Purpose,
      caller_step: row.caller_step,
      messages: read.filter(({ kind }) => kind !== 'status').map(({ text }) => unpack(text)),
      status_text: unpack(read.findLast(({ kind }) => kind === 'status')?.text ?? null),
      text: reply?.text ?? null,
      reply: reply && { ...reply },
      error: unpack(row.error),
      cost_usd: nanosToUsd(row.nanos ?? 0),
      unpriced: row.unpriced === 1,
    };
  });
  return pageOf(steps, limit, (last) => last.step);
}

/** A tool's result before it was cut for the model. */
export async function getWholeResult(
  { db, blobs }: Store,
  tenant: string,
  runId: string,
  step: number,
): Promise<string> {
  await findRun(db, tenant, runId);
  const row = await findStep(db, runId, step);
  const result = row && (await wholeResultOf(blobs, row));
  if (typeof result !== 'string')
    throw new Refusal('not_found', `Step ${step} of ${runId} has no tool result.`);
  return result;
}

/** For `read_result`. A run may read the results of itself, and of the runs that it continues, replays or rehearses. */
export async function findWholeResult(
  { db, blobs }: Store,
  readerId: string,
  id: string,
): Promise<string | undefined> {
  const [, runId, step] = /^(run_[0-9a-f]{32})-(\d{1,9})$/.exec(id) ?? [];
  const reader = db.selectFrom('runs').select('original_id').where('id', '=', readerId);
  const readable = await withRunsBefore(db, readerId);
  const originalId = (await reader.executeTakeFirst())?.original_id;
  if (originalId) readable.push(...(await withRunsBefore(db, originalId)));
  if (!runId || !readable.includes(runId)) return undefined;
  const row = await findStep(db, runId, Number(step));
  return (row && (await wholeResultOf(blobs, row))) ?? undefined;
}
