import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Worker } from '@temporalio/worker';
import { createActivities } from '../../activities/index.js';
import { cancelLeftTasks } from '../agents/remote/cancel.js';
import { durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import { keepHouse } from '../housekeeping/housekeeping.js';
import type { Services } from '../runs/services.js';
import { findTemporal } from '../temporal/binary.js';
import { DevServer } from '../temporal/dev-server.js';
import { TemporalLink, type TemporalTarget, installRuntime, targetFromEnv } from '../temporal/link.js';
import { Outbox } from '../temporal/outbox.js';
import { Reconciler } from '../temporal/reconciler.js';
import { failDeadAttempts } from '../temporal/recovery.js';
import { syncSchedules } from '../temporal/schedules.js';
import { createWorker } from '../temporal/worker.js';
import type { Teardown } from './teardown.js';
import { Adoption } from '../temporal/adoption.js';

const OUTBOX_SWEEP_MS = 500;
const RECONCILE_SWEEP_MS = 3000;
const SCHEDULE_SWEEP_MS = 1000;
const REMOTE_TASK_SWEEP_MS = 1000;
/** How often a worker looks whether a pass is due. */
const HOUSEKEEPING_LOOK_MS = 60_000;

export interface EngineOptions {
  dataDir: string;
  env: NodeJS.ProcessEnv;
  /** One worker for each. */
  pools: string[];
  drainMs: number;
  uiPort?: number;
}

/** The Temporal side of a service: the server if it is embedded, the worker, and the sweeps. */
export class Engine {
  target: TemporalTarget | undefined;
  link: TemporalLink | undefined;
  isRunning = false;

  constructor(
    private readonly services: Services,
    private readonly options: EngineOptions,
  ) {}

  /** Waits for as long as Temporal is down. Aborting `stop` with an error ends the service with it. */
  async start(teardown: Teardown, stop: AbortController): Promise<void> {
    const { store, log } = this.services;
    const { env, pools, drainMs } = this.options;
    const hasWorker = pools.length > 0;
    const isEmbedded = !env.TEMPORAL_ADDRESS;
    this.target = isEmbedded ? await this.#embed(teardown) : targetFromEnv(env);

    installRuntime(log);
    const link = await TemporalLink.connect(this.target, { storeId: store.id, log, signal: stop.signal });
    teardown.defer(() => link.connection.close());
    this.link = link;

    const reconciler = new Reconciler(this.services, link);
    const adoption = new Adoption(this.services, link);
    if (hasWorker) await reconciler.endRestoredRuns();
    if (hasWorker) await adoption.endStaleWorkflows();
    if (hasWorker && isEmbedded) await failDeadAttempts(link, store, log);
    const workers: { worker: Worker; running: Promise<void> }[] = [];
    const drained = new AbortController();
    // All at once, or each would drain only after the last.
    teardown.defer(() => {
      setTimeout(() => drained.abort(), drainMs).unref();
      for (const { worker } of workers) if (worker.getState() === 'RUNNING') worker.shutdown();
      return Promise.all(workers.map(({ running }) => running));
    });
    for (const pool of pools) {
      const activities = createActivities(this.services, pool, drained.signal);
      const worker = await createWorker(link, activities, { pool, drainMs });
      workers.push({ worker, running: worker.run().catch((error: unknown) => stop.abort(error)) });
    }

    const outbox = new Outbox(this.services, link);
    store.onMail((runId) => void outbox.deliver(runId));
    teardown.defer(() => store.onMail(undefined));
    void this.#repeat('outbox', OUTBOX_SWEEP_MS, stop.signal, () => outbox.sweep());
    // An API only has to notice that Temporal has a new id.
    void this.#repeat('adoption', RECONCILE_SWEEP_MS, stop.signal, () =>
      hasWorker ? adoption.sweep() : link.ping(),
    );
    if (hasWorker) void this.#repeat('reconciler', RECONCILE_SWEEP_MS, stop.signal, () => reconciler.sweep());
    if (hasWorker)
      void this.#repeat('housekeeping', HOUSEKEEPING_LOOK_MS, stop.signal, () =>
        this.#keepHouse(stop.signal),
      );
    if (hasWorker)
      void this.#repeat('schedules', SCHEDULE_SWEEP_MS, stop.signal, () => syncSchedules(store.db, link));
    if (hasWorker)
      void this.#repeat('remote tasks', REMOTE_TASK_SWEEP_MS, stop.signal, () =>
        cancelLeftTasks(this.services),
      );
    this.isRunning = true;
  }

  async #keepHouse(signal: AbortSignal): Promise<void> {
    await keepHouse(this.services, durationMs(this.services.config.file.housekeeping.every), signal);
  }

  async #embed(teardown: Teardown): Promise<TemporalTarget> {
    const { env, dataDir, uiPort } = this.options;
    const binary = await findTemporal({ env, progress: (message) => console.error(message) });
    const server = await DevServer.start({
      binary,
      dir: join(dataDir, 'temporal'),
      log: this.services.log,
      uiPort,
    });
    teardown.defer(() => server.stop());
    return { connection: { address: server.address }, namespace: 'default' };
  }

  /** A sweep is safe to cut off at any point, so a shutdown does not wait for one. */
  async #repeat(
    name: string,
    pauseMs: number,
    signal: AbortSignal,
    sweep: () => Promise<void>,
  ): Promise<void> {
    let wasFailing = false;
    while (!signal.aborted) {
      const cause = await sweep().catch(messageOf);
      if (cause && !wasFailing && !signal.aborted)
        this.services.log.warn({ sweep: name, cause }, 'a sweep is failing and will keep trying');
      wasFailing = Boolean(cause);
      await sleep(pauseMs, undefined, { ref: false });
    }
  }
}
