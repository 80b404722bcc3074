import { WorkflowNotFoundError } from '@temporalio/client';
import { RESTORED } from '../backup/restore.js';
import type { Outcome } from '../domain/control.js';
import { finalize } from '../runs/finalize.js';
import type { Services } from '../runs/services.js';
import type { TemporalLink } from './link.js';

const RUNS_PER_SWEEP = 50;

/** Finalizes runs whose workflow was ended from outside, as by `temporal workflow terminate`. */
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
    for (const { id } of runs) {
      const outcome = await this.#endingOf(id);
      if (outcome) await finalize(this.services, id, outcome);
    }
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

  async warnOfForeignRuns(): Promise<void> {
    const { store, log } = this.services;
    const foreign = store.db
      .selectFrom('runs')
      .select('id')
      .where('ended_at', 'is', null)
      .where('temporal_id', '!=', this.link.id);
    const runs = (await foreign.limit(10).execute()).map(({ id }) => id);
    if (runs.length > 0)
      log.warn(
        { runs },
        'some live runs are on another Temporal server; if it is gone, cancel and replay them',
      );
  }

  async #endingOf(runId: string): Promise<Outcome | undefined> {
    const failed = (code: string, what: string): Outcome => ({
      status: 'failed',
      error: { code, message: `${what}. Replay the run to go on from its last step.` },
    });
    try {
      const { status } = await this.link.call((client) => client.workflow.getHandle(runId).describe());
      if (status.name === 'RUNNING' || status.name === 'CONTINUED_AS_NEW' || status.name === 'PAUSED')
        return undefined;
      return failed('workflow_ended', `The run's workflow was ended from outside (${status.name})`);
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
      return failed('workflow_lost', 'Temporal no longer has the run’s workflow');
    }
  }
}
