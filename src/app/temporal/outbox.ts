import { Injectable } from '@nestjs/common';
import { type Client, WorkflowExecutionAlreadyStartedError, WorkflowNotFoundError } from '@temporalio/client';
import { Semaphore } from 'async-mutex';
import { LRUCache } from 'lru-cache';
import {
  DECIDE_SIGNAL,
  DELIVERY_WORKFLOW,
  type DeliveryRef,
  INNER_CALLS_SIGNAL,
  RUN_ENDED_SIGNAL,
  WAKE_SIGNAL,
  WORKFLOW_TYPE,
  taskQueueOf,
} from '../../domain/control.js';
import { messageOf } from '../../domain/text.js';
import { RESTORED } from '../../features/backup/restore.js';
import { Finalizer, workflowInputOf } from '../../kernel/index.js';
import { describeNetworkError } from '../../platform/net/dispatcher.js';
import { Log } from '../../platform/service/log.js';
import { PACED, Store } from '../../platform/store/store.js';
import { type OutboxMessage, unpack } from '../../platform/store/tables.js';
import { TemporalAccess } from '../../platform/temporal/link.js';
import { Reconciler } from './lost-workflows.js';

const RUNS_PER_SWEEP = 100;
const RETRY_AFTER_MS = 2000;
/**
 * A workflow that starts while its worker has room is handed to it at once, which costs Temporal far less than
 * queueing it. So a burst is sent a few at a time. Each tenant has its own line, so that a flood holds up no other.
 */
const STARTS_AT_ONCE = 4;
/** For a backtest's rehearsals. Temporal's levels go from 1 to 5, and 3 is the default. */
const LOWEST_PRIORITY = 5;

/** Passes on to Temporal what the store has promised. Each message is safe to send twice. */
@Injectable()
export class Outbox {
  readonly #deliveries = new Map<string, Promise<void>>();
  readonly #starting = new LRUCache<string, Semaphore>({
    max: 1000,
    memoMethod: () => new Semaphore(STARTS_AT_ONCE),
  });

  constructor(
    private readonly store: Store,
    private readonly temporal: TemporalAccess,
    private readonly finalizer: Finalizer,
    private readonly reconciler: Reconciler,
    private readonly log: Log,
  ) {}

  /** Sends a run's messages in order. It never rejects: what fails is left for the sweep. */
  deliver(runId: string): Promise<void> {
    const delivery = (this.#deliveries.get(runId) ?? Promise.resolve())
      .then(() => this.#sendAll(runId))
      .catch((error: unknown) => {
        const cause = `${messageOf(error)}: ${describeNetworkError(error)}`;
        this.log.warn({ run_id: runId, cause }, 'could not reach the run’s workflow; will try again');
      })
      .finally(() => {
        if (this.#deliveries.get(runId) === delivery) this.#deliveries.delete(runId);
      });
    this.#deliveries.set(runId, delivery);
    return delivery;
  }

  /** Picks up what a crash or an outage left, a batch at a time. */
  async sweep(): Promise<void> {
    const due = await this.store.db
      .selectFrom('outbox')
      .select('run_id')
      .where('due_at', '>', PACED)
      .where('due_at', '<=', Date.now())
      .orderBy('due_at')
      .limit(RUNS_PER_SWEEP)
      .execute();
    await this.deliverBatch(due);
  }

  /** Sends the messages of each row's run. It throws, and changes nothing, if Temporal is down. */
  async deliverBatch(rows: { run_id: string }[]): Promise<void> {
    const runIds = [...new Set(rows.map((row) => row.run_id))];
    if (runIds.length === 0) return;
    await this.temporal.link.ping();
    // They go to the back of the queue, so that one that keeps failing holds up no other.
    await this.store.db
      .updateTable('outbox')
      .set({ due_at: Date.now() + RETRY_AFTER_MS })
      .where('run_id', 'in', runIds)
      .execute();
    await Promise.all(runIds.map((runId) => this.deliver(runId)));
  }

  async #sendAll(runId: string): Promise<void> {
    const { db } = this.store;
    const rows = await db
      .selectFrom('outbox')
      .select(['id', 'tenant', 'message'])
      .where('run_id', '=', runId)
      .orderBy('id')
      .execute();
    if (rows.length === 0) return;
    const home = await this.#homeOf(runId);
    let isMissing = false;
    for (const { id, tenant, message: stored } of rows) {
      const message = unpack(stored);
      // A delivery is a workflow of its own, which any Temporal can run.
      if (home === this.temporal.link.id || message.kind === 'deliver') {
        const send = () => this.temporal.link.call((client) => this.#send(client, runId, message));
        const wasHeard = await (message.kind === 'start'
          ? this.#starting.memo(tenant).runExclusive(send)
          : send());
        isMissing ||= !wasHeard;
        // A workflow that is yet to start reads the store first, and so needs no wake-up.
        if (!wasHeard && message.kind !== 'wake' && (await this.#isYetToStart(runId))) continue;
        // The rest waits for a service on the run's own Temporal, and a restored run has none.
      } else if (home !== RESTORED) continue;
      await db.deleteFrom('outbox').where('id', '=', id).execute();
    }
    if (isMissing) await this.reconciler.check([runId]);
  }

  /** A run belongs to the first Temporal that is asked to start it, even if services on another share its database. */
  async #homeOf(runId: string): Promise<string | null> {
    const { store } = this;
    const found = await store.db
      .selectFrom('runs')
      .select(['temporal_id', 'cancel_requested_at'])
      .where('id', '=', runId)
      .executeTakeFirstOrThrow();
    const { temporal_id: home, cancel_requested_at } =
      found.temporal_id !== null
        ? found
        : await store.changeRun(runId, (change) => {
            if (change.run.temporal_id === null) change.update({ temporal_id: this.temporal.link.id });
            return Promise.resolve(change.run);
          });
    // That Temporal may be down, and a cancel need not wait for it.
    if (home !== this.temporal.link.id && cancel_requested_at !== null) {
      await this.finalizer.finalize(runId, { status: 'cancelled' });
    }
    return home;
  }

  /** After a restart from the store, a sub-agent has no workflow until its parent comes to it. */
  async #isYetToStart(runId: string): Promise<boolean> {
    const run = await this.store.db
      .selectFrom('runs')
      .select(['parent_run_id', 'ended_at'])
      .where('id', '=', runId)
      .executeTakeFirstOrThrow();
    return run.parent_run_id !== null && run.ended_at === null;
  }

  /** Returns false if there is no workflow to tell. */
  async #send(client: Client, runId: string, message: OutboxMessage): Promise<boolean> {
    const workflow = client.workflow.getHandle(runId);
    try {
      if (message.kind === 'start') await this.#start(client, runId, message);
      else if (message.kind === 'decision')
        await workflow.signal(DECIDE_SIGNAL, { approval_id: message.approvalId });
      else if (message.kind === 'wake') await workflow.signal(WAKE_SIGNAL, message.step ?? null);
      else if (message.kind === 'inner_calls')
        await workflow.signal(INNER_CALLS_SIGNAL, message.steps, message.tools);
      else if (message.kind === 'deliver') await this.#deliver(client, runId, message.delivery);
      else if (message.kind === 'ended')
        await client.workflow.getHandle(message.workflowId).signal(RUN_ENDED_SIGNAL);
      else await workflow.cancel();
    } catch (error) {
      if (error instanceof WorkflowNotFoundError) return false;
      if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    }
    return true;
  }

  async #deliver(client: Client, runId: string, delivery: DeliveryRef): Promise<void> {
    const run = this.store.db.selectFrom('runs').select('tenant').where('id', '=', runId);
    const { tenant } = await run.executeTakeFirstOrThrow();
    const options = {
      workflowId: `${delivery.id}-${delivery.round}`,
      taskQueue: this.temporal.link.taskQueue,
      priority: { fairnessKey: tenant },
      args: [delivery],
    };
    await client.workflow.start(DELIVERY_WORKFLOW, { ...options, workflowIdReusePolicy: 'REJECT_DUPLICATE' });
  }

  async #start(client: Client, runId: string, { isAgain }: { isAgain?: true }): Promise<void> {
    const { db } = this.store;
    const run = await db
      .selectFrom('runs')
      .select(['id', 'tenant', 'definition_hash', 'first_step', 'purse_id'])
      .where('id', '=', runId)
      .executeTakeFirstOrThrow();
    const input = await workflowInputOf(db, run);
    await client.workflow.start(WORKFLOW_TYPE, {
      workflowId: runId,
      workflowIdReusePolicy: isAgain ? 'ALLOW_DUPLICATE' : 'REJECT_DUPLICATE',
      taskQueue: taskQueueOf(this.temporal.link.taskQueue, input.pool),
      staticSummary: input.agent,
      // Its activities, its sub-agents and its later histories inherit the key.
      priority: { fairnessKey: run.tenant, ...(run.purse_id !== null && { priorityKey: LOWEST_PRIORITY }) },
      requestEagerStart: true,
      args: [input],
    });
  }
}
