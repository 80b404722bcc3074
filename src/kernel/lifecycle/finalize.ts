import type { Outcome } from '../../domain/control.js';
import { MAX_LISTED_FILES } from '../../domain/listed.js';
import { hasEnded } from '../../domain/run.js';
import type { FileInfo } from '../../domain/workspace.js';
import type { Log } from '../../platform/service/log.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { artifactsOf } from '../../platform/workspace/describe.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import { givenFiles } from '../../platform/workspace/work.js';
import type { Workspaces } from '../../platform/workspace/workspaces.js';
import { closeApproval } from '../approvals/approvals.js';
import type { LiveConfig } from '../config/config.js';
import { recordFailure } from '../journal/failures.js';
import { failRun, refreshWaiting } from '../journal/progress.js';
import {
  NO_WAIT,
  dropCutOffAttempt,
  getStep,
  outputOf,
  recordResult,
  releaseStep,
} from '../journal/steps.js';
import { liveRunsBelow, stopRunsBelow } from '../journal/tree.js';
import { dropRehearsedAccounts } from '../money/allowances.js';
import { chargeCutOffCalls, leaveMoneyLine } from '../money/ledger.js';
import { wakeQueued } from '../tenants/quotas.js';
import { lockThreadName } from '../threads/find.js';
import { wakeNext } from '../threads/line.js';
import { queueWords } from '../journal/words.js';
import type { LifecyclePlugin } from './plugin.js';

/** Every run ends here, however it ends. */
export class Finalizer {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly workspaces: Workspaces,
    private readonly plugins: readonly LifecyclePlugin[],
    private readonly log: Log,
  ) {}

  /** A second call changes nothing. */
  async finalize(runId: string, outcome: Outcome): Promise<void> {
    const { store, log, workspaces, plugins } = this;
    const config = this.live.current;
    const found = await store.db.selectFrom('runs').selectAll().where('id', '=', runId).executeTakeFirst();
    if (!found || hasEnded(found)) return;
    // This comes before the transaction, since it reads blobs. Their loss must not keep a run from ending.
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
      for (const plugin of plugins) await plugin.beforeRunEnd?.(change, outcome);
      change.update({
        status: outcome.status,
        ended_at: change.now,
        waiting_for: pack([]),
        waiting_since: null,
        ...NO_WAIT,
        shortfall: null,
        retrying: null,
      });
      change.update({ artifacts: pack(artifacts) });
      await recordOutcome(change, outcome);
      if (change.run.rehearsal !== null) await dropRehearsedAccounts(tx.db, runId);
      for (const plugin of plugins) await plugin.onRunEnd?.(change);
      change.halt();
      await wakeNext(tx, change);
      await change.flush();
      if (change.parent) await refreshWaiting(change.parent);
      return change.run;
    });
    if (Array.isArray(ending)) {
      // Their workflows may never have started, or may have been ended with this one.
      for (const { id } of ending) await this.finalize(id, { status: 'cancelled' });
      return this.finalize(runId, outcome);
    }
    const run = ending;
    if (!run) return;
    if (run.parent_run_id !== null) return workspaces.forget(run.thread_id);
    await wakeQueued(store, run.tenant, config.quotasOf(run.tenant));
    if (!run.in_line) workspaces.runEnded(run.thread_id, run.status === 'completed');
    log.info({ run_id: runId, status: run.status, error_code: run.error_code ?? undefined }, 'run ended');
  }
}

async function findArtifacts({ blobs }: Store, run: RunRow): Promise<FileInfo[]> {
  const start = unpack(run.base_workspace);
  const comparison = {
    earlier: new Snapshot(blobs, start.tree),
    later: new Snapshot(blobs, unpack(run.workspace).tree),
    given: givenFiles(blobs, start),
  };
  const artifacts: FileInfo[] = [];
  for await (const file of artifactsOf(comparison)) if (artifacts.push(file) === MAX_LISTED_FILES) break;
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
    failRun(change, error);
    change.emit('run.failed', { error });
    // A sub-agent's failure is that of the call that started it, or else of its root too.
    if (!change.parent) await recordFailure(change, { kind: 'run', tool: change.run.error_tool, ...error });
    return;
  }
  change.update({ error_code: null, error_message: null, error_tool: null });
  if (outcome.status === 'cancelled') return change.emit('run.cancelled', {});
  const answer = await getStep(change, outcome.step);
  change.update({ answer_step: outcome.step });
  await queueWords(change);
  change.emit('run.completed', { output: outputOf(answer) });
}
