// Sees to live runs whose workflow has gone: with its whole Temporal, or by itself.
import { Injectable } from '@nestjs/common';
import { WorkflowNotFoundError } from '@temporalio/client';
import { WORKFLOW_TYPE } from '../../domain/control.js';
import { hasEnded } from '../../domain/run.js';
import { RESTORED } from '../../features/backup/restore.js';
import { Finalizer, lockLiveRunsBelow, recoveryOf, remember } from '../../kernel/index.js';
import { Log } from '../../platform/service/log.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { unpack } from '../../platform/store/tables.js';
import { TemporalAccess } from '../../platform/temporal/link.js';

const RENEW_EVERY_MS = 5000;
/** How long no worker must have reached a Temporal for it to count as gone. */
const GONE_AFTER_MS = 30_000;
const RUNS_PER_SWEEP = 100;

const leaseOf = (temporalId: string) => `temporal ${temporalId}`;

/**
 * Takes over the live runs of a Temporal that has gone, or has lost its state and so has a new id. Services on
 * different Temporals may share a database, so each keeps a lease on its own, and leaves the others' runs alone.
 */
@Injectable()
export class Adoption {
  #renewed = { id: '', at: 0 };
  /** Ids that this very address had before. */
  readonly #replaced = new Set<string>();
  /** Since when this process has found each other Temporal's lease run out. */
  readonly #missedSince = new Map<string, number>();

  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly log: Log,
  ) {}

  async sweep(): Promise<void> {
    await this.#renew();
    for (const home of await this.#otherHomes()) if (await this.#isGone(home)) await this.#adoptFrom(home);
  }

  /**
   * A Temporal that comes back may hold workflows of runs that another has taken over. They must not drive those runs
   * too, so this comes before a worker polls.
   */
  async endStaleWorkflows(): Promise<void> {
    const homes = await this.#otherHomes();
    if (homes.length === 0) return;
    const runs = await this.#liveRuns()
      .select(['id', 'recovery'])
      .where('temporal_id', 'in', homes)
      // A sub-agent's id is later than its parent's, whose end would otherwise cancel it.
      .orderBy('id', 'desc')
      .execute();
    // Any other may have its one true workflow here, started just as this server got a new id.
    for (const { id, recovery } of runs)
      if (unpack(recovery)?.formerTemporals?.includes(this.temporal.link.id)) await this.#terminate(id);
  }

  #liveRuns() {
    return this.store.db.selectFrom('runs').where('ended_at', 'is', null);
  }

  /** The other Temporals that have live runs. It skips through the index, where `distinct` would read every run. */
  async #otherHomes(): Promise<string[]> {
    const homes: string[] = [];
    for (;;) {
      const next = await this.#liveRuns()
        .select('temporal_id')
        .where('temporal_id', '>', homes.at(-1) ?? '')
        .orderBy('temporal_id')
        .limit(1)
        .executeTakeFirst();
      if (!next?.temporal_id)
        return homes.filter((home) => home !== this.temporal.link.id && home !== RESTORED);
      homes.push(next.temporal_id);
    }
  }

  async #terminate(runId: string): Promise<void> {
    await this.temporal.link
      .call((client) =>
        client.workflow.getHandle(runId).terminate('The run has moved to another Temporal server'),
      )
      .catch((error: unknown) => {
        if (!(error instanceof WorkflowNotFoundError)) throw error;
      });
  }

  async #renew(): Promise<void> {
    const { db } = this.store;
    await this.temporal.link.ping();
    const [{ id }, before, now] = [this.temporal.link, this.#renewed, Date.now()];
    if (id === before.id && now - before.at < RENEW_EVERY_MS) return;
    if (id !== before.id) this.#replaced.add(before.id);
    else if (now - before.at > GONE_AFTER_MS) await this.endStaleWorkflows();
    // A process that has the database to itself needs no lease.
    if (!this.store.isExclusive) {
      const until = now + 3 * RENEW_EVERY_MS;
      await db
        .insertInto('leases')
        .values({ name: leaseOf(id), holder: '', until, done_at: 0 })
        .onConflict((conflict) => conflict.column('name').doUpdateSet({ until }))
        .execute();
    }
    this.#renewed = { id, at: now };
  }

  async #isGone(home: string): Promise<boolean> {
    const { db, isExclusive } = this.store;
    if (isExclusive || this.#replaced.has(home)) return true;
    const lease = await db
      .selectFrom('leases')
      .select('until')
      .where('name', '=', leaseOf(home))
      .executeTakeFirst();
    const now = Date.now();
    if (lease && lease.until > now) this.#missedSince.delete(home);
    else if (!this.#missedSince.has(home)) this.#missedSince.set(home, now);
    return now - (this.#missedSince.get(home) ?? now) >= GONE_AFTER_MS;
  }

  async #adoptFrom(home: string): Promise<void> {
    const { store, log } = this;
    const roots = this.#liveRuns()
      .select('id')
      .where('temporal_id', '=', home)
      .where('parent_run_id', 'is', null);
    for (let runs; (runs = await roots.orderBy('id').limit(RUNS_PER_SWEEP).execute()).length > 0;) {
      for (const { id } of runs)
        await store.changeRun(id, async (change) => {
          if (change.run.temporal_id === home && !hasEnded(change.run))
            await restartWorkflow(change, this.temporal.link.id);
        });
      log.warn({ runs: runs.map(({ id }) => id) }, 'these runs’ Temporal is gone; they go on from the store');
    }
  }
}

/** Each costs a request to Temporal, and this goes on for as long as any run is parked. */
const RUNS_PER_CHECK = 5;
/** Allows for Temporal's list being late, and for its clock. */
const LIST_OVERLAP_MS = 60_000;

/** Finalizes runs whose workflow was ended from outside, as by `temporal workflow terminate`, and restarts those whose workflow is lost. */
@Injectable()
export class Reconciler {
  #cursor = '';
  #listedAt = LIST_OVERLAP_MS;

  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly finalizer: Finalizer,
    private readonly log: Log,
  ) {}

  /**
   * Looks at the next few live runs, and starts over after the last. Workflows are seldom lost alone, so it goes
   * straight on for as long as it finds any.
   */
  async sweep(): Promise<void> {
    for (let hasFound = true; hasFound;) {
      const runs = await this.#started()
        .where('id', '>', this.#cursor)
        .orderBy('id')
        .limit(RUNS_PER_CHECK)
        .execute();
      this.#cursor = runs[RUNS_PER_CHECK - 1]?.id ?? '';
      hasFound = (await this.#reconcileEach(runs)) && this.#cursor !== '';
    }
  }

  /** Asks Temporal what has lately been terminated, since `sweep` takes hours to get round many parked runs. */
  async sweepTerminated(): Promise<void> {
    const { link } = this.temporal;
    const [now, since] = [Date.now(), new Date(this.#listedAt - LIST_OVERLAP_MS).toISOString()];
    const request = {
      namespace: link.namespace,
      query: `WorkflowType = '${WORKFLOW_TYPE}' and ExecutionStatus = 'Terminated' and CloseTime >= '${since}'`,
      pageSize: RUNS_PER_SWEEP,
    };
    let nextPageToken: Uint8Array | undefined;
    do {
      const page = await link.call((client) =>
        client.workflowService.listWorkflowExecutions({ ...request, nextPageToken }),
      );
      await this.check(page.executions.flatMap(({ execution }) => execution?.workflowId ?? []));
      ({ nextPageToken } = page);
    } while (nextPageToken.length > 0);
    this.#listedAt = now;
  }

  /** Looks at these runs now. It ignores any that has ended or is not this Temporal's. */
  async check(runIds: string[]): Promise<void> {
    if (runIds.length > 0)
      await this.#reconcileEach(await this.#started().where('id', 'in', runIds).execute());
  }

  /** The live runs that should have a workflow on this Temporal. */
  #started() {
    return (
      this.store.db
        .selectFrom('runs')
        .select('id')
        .where('ended_at', 'is', null)
        .where('temporal_id', '=', this.temporal.link.id)
        // A sub-agent's parent sees to it.
        .where('parent_run_id', 'is', null)
        // Its workflow may simply not have been started yet.
        .where((eb) =>
          eb.not(
            eb.exists(eb.selectFrom('outbox').select('outbox.id').whereRef('outbox.run_id', '=', 'runs.id')),
          ),
        )
    );
  }

  /** A backup holds no workflows, and the runs that were live in it may have gone further since. */
  async endRestoredRuns(): Promise<void> {
    const { db } = this.store;
    const runs = db
      .selectFrom('runs')
      .select('id')
      .where('ended_at', 'is', null)
      .where('parent_run_id', 'is', null);
    const message =
      'The run was live in the backup that has been restored. Replay it to go on from its last step there.';
    for (const { id } of await runs.where('temporal_id', '=', RESTORED).orderBy('id', 'desc').execute())
      await this.finalizer.finalize(id, { status: 'failed', error: { code: 'restored', message } });
  }

  /** Returns whether any of them had no running workflow. */
  async #reconcileEach(runs: { id: string }[]): Promise<boolean> {
    let hasFound = false;
    for (const { id } of runs) {
      const home = this.temporal.link.id;
      const status = await this.temporal.link
        .call(async (client) => (await client.workflow.getHandle(id).describe()).status.name)
        .catch((error: unknown) => {
          if (!(error instanceof WorkflowNotFoundError)) throw error;
        });
      if (status === 'RUNNING' || status === 'CONTINUED_AS_NEW' || status === 'PAUSED') continue;
      hasFound = true;
      await this.#repair(id, home, status ?? undefined);
    }
    return hasFound;
  }

  /** `status` is how its workflow ended, if the Temporal `home` still knows of one. */
  async #repair(runId: string, home: string, status: string | undefined): Promise<void> {
    const { store, log } = this;
    if (status) {
      const message = `The run's workflow was ended from outside (${status}). Replay the run to go on from its last step.`;
      return this.finalizer.finalize(runId, { status: 'failed', error: { code: 'workflow_ended', message } });
    }
    await store.changeRun(runId, async (change) => {
      if (hasEnded(change.run) || change.run.temporal_id !== home) return;
      log.warn({ run_id: runId }, 'Temporal has lost the run’s workflow; it goes on from the store');
      await restartWorkflow(change, home);
    });
  }
}

/**
 * Gives a live run a new workflow on the Temporal `home`. A workflow holds nothing that the store does not, so the new
 * one goes on from the last turn. It starts the run's sub-agents again when it comes to them.
 */
async function restartWorkflow(root: RunChange, home: string): Promise<void> {
  await root.tellWorkflow({ kind: 'start', isAgain: true });
  for (const change of [root, ...(await lockLiveRunsBelow(root))]) {
    const { temporal_id: former } = change.run;
    if (former && former !== home)
      remember(change, { formerTemporals: [...(recoveryOf(change).formerTemporals ?? []), former] });
    change.update({
      temporal_id: home,
      first_step: Math.max(change.run.first_step, await lastTurnOf(change)),
    });
    await repeatSignals(change);
  }
}

async function lastTurnOf({ db, run }: RunChange): Promise<number> {
  const { last } = await db
    .selectFrom('steps')
    .select((eb) => eb.fn.max<number | null>('step').as('last'))
    .where('run_id', '=', run.id)
    .where('kind', '=', 'model')
    .where('purpose', 'in', ['turn', 'summary'])
    .where('reused', '=', 0)
    .executeTakeFirstOrThrow();
  return last ?? 0;
}

/** What the lost workflow had been told and had not yet acted on. */
async function repeatSignals(change: RunChange): Promise<void> {
  const { db, run } = change;
  const decided = await db
    .selectFrom('approvals')
    .select('id')
    .where((eb) => eb.and({ run_id: run.id, status: 'pending' }))
    .where('decision', 'is not', null)
    .execute();
  for (const { id } of decided) await change.tellWorkflow({ kind: 'decision', approvalId: id });
  const inner = await db
    .selectFrom('steps')
    .select('step')
    .where((eb) => eb.and({ run_id: run.id, kind: 'tool' }))
    .where('caller_step', 'is not', null)
    .where('ended_at', 'is', null)
    .execute();
  if (inner.length > 0)
    await change.tellWorkflow({ kind: 'inner_calls', steps: inner.map(({ step }) => step) });
}
