import { sql } from 'kysely';
import type { RunError, Stopped } from '../domain/control.js';
import { type WaitReason, hasEnded } from '../domain/run.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';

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

/** Keeps the error for `finalize`, so that a provider's words never pass through Temporal. */
export function doom(change: RunChange, error: RunError): Stopped {
  change.update({ error_code: error.code, error_message: pack(error.message) });
  return { kind: 'stopped', outcome: { status: 'failed' } };
}

/** Call after an approval opens or closes, or the shortfall changes. */
export async function refreshWaiting(change: RunChange): Promise<void> {
  const pending = await change.db
    .selectFrom('approvals')
    .select('id')
    .where('run_id', '=', change.run.id)
    .where('status', '=', sql.lit('pending'))
    .limit(1)
    .executeTakeFirst();
  const reasons: WaitReason[] = [];
  if (pending) reasons.push('approval');
  if (change.run.shortfall !== null) reasons.push('budget');
  if (pack(reasons) === change.run.waiting_for) return;

  change.update({ waiting_for: pack(reasons), status: reasons.length > 0 ? 'waiting' : 'running' });
  if (reasons.length > 0) change.emit('run.waiting', { waiting_for: reasons });
  else change.emit('run.resumed', {});
}
