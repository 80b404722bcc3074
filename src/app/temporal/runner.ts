import { Inject, Injectable } from '@nestjs/common';
import type { Worker } from '@temporalio/worker';
import { RunActivities } from '../../../activities/index.js';
import type { WorkerPlugin } from '../../features/shared/feature.js';
import { OUTAGE_TICK_MS, wakeAfterOutages } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Log } from '../../platform/service/log.js';
import { ThisProcess } from '../../platform/service/process.js';
import type { Teardown } from '../../platform/service/teardown.js';
import { Store } from '../../platform/store/store.js';
import {
  TemporalAccess,
  TemporalLink,
  type TemporalTarget,
  installRuntime,
  targetFromEnv,
} from '../../platform/temporal/link.js';
import { PLUGINS } from '../features.js';
import { Adoption, Reconciler } from './lost-workflows.js';
import { Outbox } from './outbox.js';
import { Pacer } from './pacer.js';
import { createWorker, failDeadAttempts } from './worker.js';

const OUTBOX_SWEEP_MS = 500;
const RECONCILE_SWEEP_MS = 3000;

export interface RunnerOptions {
  /** One worker for each. An API has none. */
  pools: string[];
  drainMs: number;
  /** Waits for the embedded server, if the service has one. */
  embedded?: () => Promise<TemporalTarget>;
}

/** Starts the Temporal side of a service: the connection, the workers, and the chores. */
@Injectable()
export class Runner {
  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly activities: RunActivities,
    private readonly outbox: Outbox,
    private readonly pacer: Pacer,
    private readonly reconciler: Reconciler,
    private readonly adoption: Adoption,
    @Inject(PLUGINS) private readonly plugins: WorkerPlugin[],
    private readonly process: ThisProcess,
    private readonly log: Log,
  ) {}

  /** Waits for as long as Temporal is down. Aborting `stop` with an error ends the service with it. */
  async start(options: RunnerOptions, teardown: Teardown, stop: AbortController): Promise<void> {
    const { store, temporal, outbox, log } = this;
    const { env } = this.process;
    temporal.target = options.embedded ? await options.embedded() : targetFromEnv(env);
    installRuntime(log);
    const link = await TemporalLink.connect(temporal.target, { storeId: store.id, log, signal: stop.signal });
    teardown.defer(() => link.connection.close());
    temporal.connected = link;

    const hasWorker = options.pools.length > 0;
    if (hasWorker) {
      await this.reconciler.endRestoredRuns();
      await this.adoption.endStaleWorkflows();
      if (options.embedded) await failDeadAttempts(link, store, log);
      await this.#startWorkers(options, teardown, stop);
    }
    teardown.defer(store.listen({ onMail: (runId) => void outbox.deliver(runId) }));
    const chores = [
      new Chore('outbox', OUTBOX_SWEEP_MS, () => outbox.sweep()),
      new Chore('paced wake-ups', OUTBOX_SWEEP_MS, () => this.pacer.sweep()),
      // An API only has to notice that Temporal has a new id.
      new Chore('adoption', RECONCILE_SWEEP_MS, () => (hasWorker ? this.adoption.sweep() : link.ping())),
    ];
    if (hasWorker) {
      chores.push(new Chore('reconciler', RECONCILE_SWEEP_MS, () => this.reconciler.sweep()));
      chores.push(new Chore('terminated', RECONCILE_SWEEP_MS, () => this.reconciler.sweepTerminated()));
      chores.push(new Chore('outages', OUTAGE_TICK_MS, () => wakeAfterOutages(store)));
      chores.push(...this.plugins.flatMap((plugin) => plugin.chores ?? []));
    }
    for (const chore of chores) chore.start(log);
    // A shutdown does not wait for a pass, since any can be cut off.
    teardown.defer(() => chores.forEach((chore) => void chore.stop()));
    temporal.isRunning = true;
  }

  async #startWorkers(
    { pools, drainMs }: RunnerOptions,
    teardown: Teardown,
    stop: AbortController,
  ): Promise<void> {
    const workers: { worker: Worker; running: Promise<void> }[] = [];
    const drained = new AbortController();
    // All at once, or each would drain only after the last.
    teardown.defer(() => {
      setTimeout(() => drained.abort(), drainMs).unref();
      for (const { worker } of workers) if (worker.getState() === 'RUNNING') worker.shutdown();
      return Promise.all(workers.map(({ running }) => running));
    });
    for (const pool of pools) {
      const activities = this.activities.forWorker(this.plugins, pool, drained.signal);
      const worker = await createWorker(this.temporal.link, activities, { pool, drainMs });
      workers.push({ worker, running: worker.run().catch((error: unknown) => stop.abort(error)) });
    }
  }
}
