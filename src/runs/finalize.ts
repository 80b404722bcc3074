import type { Outcome } from '../domain/control.js';
import { hasEnded } from '../domain/run.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { lockThreadName } from '../threads/find.js';
import { wakeNext } from '../threads/line.js';
import { closeApproval } from './approvals.js';
import { dropCutOffAttempt, getStep, outputOf, recordResult, releaseStep } from './journal.js';
import { chargeCutOffCalls } from './ledger.js';
import { leaveMoneyLine } from './money-line.js';
import { doom, refreshWaiting } from './progress.js';
import type { Services } from './services.js';
import type { FileInfo } from '../domain/workspace.js';
import type { Store } from '../store/store.js';
import { artifactsOf } from '../workspace/describe.js';
import { Snapshot } from '../workspace/snapshot.js';
import { wakeQueued } from '../tenants/quotas.js';
import { liveRunsBelow, stopRunsBelow } from './tree.js';

const MAX_ARTIFACTS = 100;

/** Every run ends here, however it ends. A second call changes nothing. */
export async function finalize(services: Services, runId: string, outcome: Outcome): Promise<void> {
  const { store, log, workspaces, config, memory } = services;
  const found = await store.db.selectFrom('runs').selectAll().where('id', '=', runId).executeTakeFirst();
  if (!found || hasEnded(found)) return;
  // Outside the transaction, since it reads blobs. Their loss must not keep a run from ending.
  const artifacts = await findArtifacts(store, found).catch((error: unknown) => {
    log.error({ err: error, run_id: runId }, 'could not list the run’s artifacts');
    return [];
  });
  const ending = await store.transact(async (tx) => {
    await lockThreadName(tx, found.thread_id);
    const change = await tx.lockRun(runId);
    if (hasEnded(change.run)) return undefined;
    const below = await liveRunsBelow(tx.db, found).select('id').orderBy('id', 'desc').execute();
    if (below.length > 0) {
      await stopRunsBelow(change);
      return below;
    }
    await leaveMoneyLine(change);
    await chargeCutOffCalls(change);
    await cancelApprovals(change);
    await cancelOpenSteps(change);
    change.update({
      status: outcome.status,
      ended_at: change.now,
      waiting_for: pack([]),
      shortfall: null,
      retrying: null,
    });
    change.update({ artifacts: pack(artifacts) });
    await recordOutcome(change, outcome);
    await memory.runEnding(change);
    change.halt();
    await wakeNext(tx, change);
    await change.flush();
    if (change.parent) await refreshWaiting(change.parent);
    return change.run;
  });
  if (Array.isArray(ending)) {
    // Their workflows may never have started, or may have been ended with this one.
    for (const { id } of ending) await finalize(services, id, { status: 'cancelled' });
    return finalize(services, runId, outcome);
  }
  const run = ending;
  if (!run) return;
  if (run.parent_run_id !== null) return workspaces.forget(run.thread_id);
  await wakeQueued(store, run.tenant, config.quotasOf(run.tenant));
  if (!run.in_line) workspaces.runEnded(run.thread_id, run.status === 'completed');
  memory.runEnded(run);
  log.info({ run_id: runId, status: run.status, error_code: run.error_code ?? undefined }, 'run ended');
}

async function findArtifacts({ blobs }: Store, run: RunRow): Promise<FileInfo[]> {
  const [start, end] = [
    new Snapshot(blobs, unpack(run.base_workspace).tree),
    new Snapshot(blobs, unpack(run.workspace).tree),
  ];
  const artifacts: FileInfo[] = [];
  for await (const file of artifactsOf(start, end)) if (artifacts.push(file) === MAX_ARTIFACTS) break;
  return artifacts;
}

async function cancelApprovals(change: RunChange): Promise<void> {
  const pending = await change.db
    .selectFrom('approvals')
    .select('id')
    .where('run_id', '=', change.run.id)
    .where('status', '=', 'pending')
    .execute();
  for (const { id } of pending) await closeApproval(change, id, 'cancelled');
}

/** A call without a result would make the transcript invalid for whatever continues it. */
async function cancelOpenSteps(change: RunChange): Promise<void> {
  const open = await change.db
    .selectFrom('steps')
    .selectAll()
    .where('run_id', '=', change.run.id)
    .where('status', 'in', ['pending', 'running'])
    .orderBy('step')
    .execute();
  for (const row of open) {
    await dropCutOffAttempt(change, row);
    if (row.kind === 'model') {
      await releaseStep(change, row, { status: 'cancelled' });
    } else {
      const text = 'The run ended before this call finished.';
      await recordResult(change, row, { status: 'cancelled', text, doubt: row.in_doubt });
    }
  }
}

async function recordOutcome(change: RunChange, outcome: Outcome): Promise<void> {
  if (outcome.status === 'failed') {
    const { error_code: code, error_message: message } = change.run;
    const stored = code === null ? undefined : { code, message: unpack(message) ?? '' };
    const error = stored ??
      outcome.error ?? { code: 'internal_error', message: 'The run failed for no recorded reason.' };
    doom(change, error);
    change.emit('run.failed', { error });
    return;
  }
  change.update({ error_code: null, error_message: null });
  if (outcome.status === 'cancelled') return change.emit('run.cancelled', {});
  const answer = await getStep(change, outcome.step);
  change.update({ answer_step: outcome.step });
  change.emit('run.completed', { output: outputOf(answer) });
}
