import { WorkflowNotFoundError } from '@temporalio/client';
import { RESTORED } from '../backup/restore.js';
import { hasEnded } from '../domain/run.js';
import { finalize } from '../runs/finalize.js';
import type { Services } from '../runs/services.js';
import type { TemporalLink } from './link.js';
import { restartWorkflow } from './restart.js';

const RUNS_PER_SWEEP = 50;

/** Finalizes runs whose workflow was ended from outside, as by `temporal workflow terminate`, and restarts those whose workflow is lost. */
export class Reconciler {
  #cursor = '';

  constructor(
    private readonly services: Services,
    private readonly link: TemporalLink,
  ) {}

  /** Looks at the next few live runs, and starts over after the last. */
  async sweep(): Promise<void> {
    const runs = await this.services.store.db
      .selectFrom('runs')
      .select('id')
      .where('ended_at', 'is', null)
      .where('temporal_id', '=', this.link.id)
      // A sub-agent's parent sees to it.
      .where('parent_run_id', 'is', null)
      .where('id', '>', this.#cursor)
      // Its workflow may simply not have been started yet.
      .where((eb) =>
        eb.not(
          eb.exists(eb.selectFrom('outbox').select('outbox.id').whereRef('outbox.run_id', '=', 'runs.id')),
        ),
      )
      .orderBy('id')
      .limit(RUNS_PER_SWEEP)
      .execute();
    this.#cursor = runs[RUNS_PER_SWEEP - 1]?.id ?? '';
    for (const { id } of runs) await this.#reconcile(id);
  }

  /** A backup holds no workflows, and the runs that were live in it may have gone further since. */
  async endRestoredRuns(): Promise<void> {
    const { db } = this.services.store;
    const runs = db
      .selectFrom('runs')
      .select('id')
      .where('ended_at', 'is', null)
      .where('parent_run_id', 'is', null);
    const message =
      'The run was live in the backup that has been restored. Replay it to go on from its last step there.';
    for (const { id } of await runs.where('temporal_id', '=', RESTORED).orderBy('id', 'desc').execute())
      await finalize(this.services, id, { status: 'failed', error: { code: 'restored', message } });
  }

  async #reconcile(runId: string): Promise<void> {
    const { store, log } = this.services;
    const home = this.link.id;
    const status = await this.link
      .call(async (client) => (await client.workflow.getHandle(runId).describe()).status.name)
      .catch((error: unknown) => {
        if (!(error instanceof WorkflowNotFoundError)) throw error;
      });
    if (status === 'RUNNING' || status === 'CONTINUED_AS_NEW' || status === 'PAUSED') return;
    if (status) {
      const message = `The run's workflow was ended from outside (${status}). Replay the run to go on from its last step.`;
      return finalize(this.services, runId, { status: 'failed', error: { code: 'workflow_ended', message } });
    }
    await store.changeRun(runId, async (change) => {
      if (hasEnded(change.run) || change.run.temporal_id !== home) return;
      log.warn({ run_id: runId }, 'Temporal has lost the run’s workflow; it goes on from the store');
      await restartWorkflow(change, home);
    });
  }
}
