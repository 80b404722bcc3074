import { sql } from 'kysely';
import type { RunError, Stopped } from '../../domain/control.js';
import type { Recovery } from '../../domain/recovery.js';
import { hasEnded } from '../../domain/run.js';
import { WaitReason } from '../../domain/wait.js';
import type { RunChange } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { liveRunsBelow } from './tree.js';

/** Why no more work may start on this run, if that is so. */
export function reasonToStop(
  run: Pick<RunRow, 'status' | 'error_code' | 'cancel_requested_at'>,
): Stopped | undefined {
  if (run.error_code !== null) return { kind: 'stopped', outcome: { status: 'failed' } };
  if (run.cancel_requested_at !== null || hasEnded(run))
    return { kind: 'stopped', outcome: { status: 'cancelled' } };
  return undefined;
}

export function markStarted(change: RunChange): void {
  if (change.run.status !== 'queued') return;
  change.update({ status: 'running', started_at: change.now });
  change.emit('run.started', { agent: change.run.agent, replay_of: change.run.replay_of });
}

/** Marks the run as failing. The error is stored for `finalize`, so that a provider's words never pass through Temporal. */
export function failRun(change: RunChange, error: RunError): Stopped {
  change.update({ error_code: error.code, error_message: pack(error.message) });
  return { kind: 'stopped', outcome: { status: 'failed' } };
}

/** Call after any wait of the run begins or ends. A run also waits for whatever one below it does. */
export async function refreshWaiting(change: RunChange): Promise<void> {
  const { db, run, parent } = change;
  if (hasEnded(run)) return;
  const pending = await db
    .selectFrom('approvals')
    .select('id')
    .where('run_id', '=', run.id)
    .where('status', '=', sql.lit('pending'))
    .limit(1)
    .executeTakeFirst();
  const calls = await db
    .selectFrom('steps')
    .select('wait')
    .where('run_id', '=', run.id)
    .where('wait', 'is not', null)
    .execute();
  const children = await liveRunsBelow(db, run)
    .select('waiting_for')
    .where('parent_run_id', '=', run.id)
    .execute();
  const kinds = new Set([
    pending && 'approval',
    run.shortfall !== null && 'budget',
    ...[run, ...calls].map(({ wait }) => unpack(wait)?.kind),
    ...children.flatMap(({ waiting_for }) => unpack(waiting_for)),
  ]);
  const reasons = WaitReason.options.filter((reason) => kinds.has(reason));
  if (pack(reasons) === run.waiting_for) return;
  const waiting_since = reasons.length > 0 ? (run.waiting_since ?? change.now) : null;
  change.update({ waiting_for: pack(reasons), waiting_since });
  // A run that has not started stays queued, whatever it waits for.
  if (run.status !== 'queued') change.update({ status: reasons.length > 0 ? 'waiting' : 'running' });
  if (reasons.length > 0) change.emit('run.waiting', { waiting_for: reasons });
  else change.emit('run.resumed', {});
  if (!parent) return;
  await change.flush();
  await refreshWaiting(parent);
}

export function recoveryOf(change: RunChange): Recovery {
  return unpack(change.run.recovery) ?? {};
}

/** Keeps something in mind for the run's later steps. */
export function remember(change: RunChange, lesson: Recovery): void {
  const recovery = pack({ ...recoveryOf(change), ...lesson });
  if (recovery !== (change.run.recovery ?? '{}')) change.update({ recovery });
}

/** Counts one more of the same mistake by the model in a row, and returns how many that makes. */
export function countMistake(change: RunChange, kind: NonNullable<Recovery['slips']>['kind']): number {
  const { slips } = recoveryOf(change);
  const count = (slips?.kind === kind ? slips.count : 0) + 1;
  remember(change, { slips: { kind, count } });
  return count;
}
