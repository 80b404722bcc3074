import { type BudgetChange, limitsAbove, requirePrices, withLimits } from '../../domain/budget.js';
import { isDirected } from '../../domain/definition.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { cutMiddle, knownNames } from '../../domain/text.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, pack, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { addMessage } from '../journal/messages.js';
import { reasonToStop, refreshWaiting } from '../journal/progress.js';
import { findRun } from '../journal/runs.js';
import { lockLiveRunsBelow, stopRun, stopRunsBelow } from '../journal/tree.js';
import { messagesTopicOf, wakeTopic } from '../journal/waits.js';
import { ceilingOf, requireWithin } from '../money/ceiling.js';
import { usedBy } from '../money/funds.js';
import { wakeMoneyLine } from '../money/ledger.js';
import { dropGrant, grantedTools } from '../policy/grants.js';
import { audit } from '../tenants/audit.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import { requireRootFor } from '../tenants/subjects.js';
import { hashOf } from './create.js';
import type { LifecyclePlugin } from './plugin.js';

/** What a caller can do to a live run. */
export class Steering {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly plugins: readonly LifecyclePlugin[],
  ) {}

  async cancel(caller: Caller, runId: string): Promise<void> {
    const { store } = this;
    requireRootFor(caller, await findRun(store.db, caller.tenant, runId));
    await store.changeRun(runId, async (change) => {
      if (change.run.status === 'cancelled') return;
      requireLive(change.run);
      await requestCancel(change, caller);
    });
  }

  async changeBudget(caller: Caller, runId: string, limits: BudgetChange): Promise<void> {
    const { store } = this;
    const config = this.live.current;
    await findRun(store.db, caller.tenant, runId);
    await store.changeRun(runId, async (change) => {
      requireLive(change.run);
      const budget = withLimits(unpack(change.run.budget), limits);
      const before = unpack(change.run.budget);
      if (!mayLoosenTerms(caller)) {
        const ceiling = (await ceilingOf(change.db, config, caller.tenant, change.run.agent)) ?? before;
        // A limit that an admin has raised may still be lowered.
        requireWithin(
          Object.fromEntries(limitsAbove(limits, before).map((limit) => [limit, limits[limit]])),
          ceiling,
        );
      }
      const tree = [change, ...(await lockLiveRunsBelow(change))];
      if (budget.max_usd !== null && before.max_usd === null)
        for (const { run } of tree) requirePrices(await definitionOf(change.db, run));

      // A cap below what is already gone would be a cap that has been passed.
      const used = usedBy(change.run);
      if (typeof limits.max_usd === 'number' && usdToNanos(limits.max_usd) < used.nanos) {
        throw Refusal.ofField(
          'max_usd',
          `$${nanosToUsd(used.nanos)} is already spent or reserved; the cap is the run's total`,
        );
      }
      if (typeof limits.max_tokens === 'number' && limits.max_tokens < used.tokens) {
        throw Refusal.ofField(
          'max_tokens',
          `${used.tokens} tokens are already used or reserved; the cap is the run's total`,
        );
      }

      for (const plugin of this.plugins) await plugin.onBudgetChange?.(change, limits);
      change.update({ budget: pack(budget) });
      change.emit('budget.changed', { budget });
      await audit(change.db, {
        ...change.owner,
        type: 'budget.changed',
        by: caller,
        data: { before, after: budget },
      });
      for (const paused of tree.filter(({ run }) => run.shortfall !== null)) {
        paused.update({ shortfall: null });
        await refreshWaiting(paused);
        await paused.wakeWorkflow();
      }
      await wakeMoneyLine(change.root);
    });
  }

  /** Takes back what was allowed for the rest of the run: one tool, or all. A call that has been claimed goes on. */
  async withdrawGrants(caller: Caller, runId: string, only?: string): Promise<void> {
    const { store } = this;
    await findRun(store.db, caller.tenant, runId);
    await store.changeRun(runId, async ({ root }) => {
      requireLive(root.run);
      const granted = grantedTools(root.run);
      if (only !== undefined && !granted.includes(only))
        throw Refusal.ofField(
          'tool',
          `"${only}" is not allowed for the rest of this run ${knownNames(granted)}`,
        );
      for (const tool of only === undefined ? granted : [only]) {
        dropGrant(root, tool);
        root.emit('grant.withdrawn', { tool });
        await audit(root.db, { ...root.owner, type: 'grant.withdrawn', by: caller, data: { tool } });
      }
    });
  }

  /** Stores the message. The run reads it at its next model call, and does not end while one is unread. */
  async sendMessage(caller: Caller, runId: string, input: string, idempotencyKey?: string): Promise<void> {
    const { store } = this;
    const senderKey = idempotencyKey && hashOf([caller.keyId, caller.token?.subject, idempotencyKey]);
    requireRootFor(caller, await findRun(store.db, caller.tenant, runId));
    await store.changeRun(runId, async (change) => {
      if (senderKey && (await wasDelivered(change, input, senderKey))) return;
      if (change.run.answer_step !== null || reasonToStop(change.run)) {
        throw new Refusal(
          'run_ended',
          `${runId} will make no more model calls. Submit a run with its thread_id instead.`,
        );
      }
      await deliver(change, input, senderKey);
      await wakeTopic(change.tx, messagesTopicOf(change));
      const rootId = change.root.run.id;
      // Whoever steers a run has asked for its calls as much as whoever submitted it.
      const request = await change.db
        .selectFrom('run_requests')
        .select('submitters')
        .where('run_id', '=', rootId)
        .executeTakeFirstOrThrow();
      const submitters = pack([...new Set([...unpack(request.submitters), caller.keyId])]);
      await change.db.updateTable('run_requests').set({ submitters }).where('run_id', '=', rootId).execute();
    });
  }
}

export async function requestCancel(change: RunChange, by: Caller): Promise<void> {
  if (change.run.cancel_requested_at !== null) return;
  await stopRun(change);
  await stopRunsBelow(change);
  await audit(change.db, { ...change.owner, type: 'run.cancelled', by, data: {} });
}

/** A directed run has no model of its own to read it, so its sub-agents do. */
async function deliver(change: RunChange, input: string, senderKey?: string): Promise<void> {
  await addMessage(change, 'input', input, [], { senderKey });
  change.emit('message.received', { preview: cutMiddle(input, 200) });
  if (!isDirected(await definitionOf(change.db, change.run))) return;
  for (const child of await lockLiveRunsBelow(change))
    if (child.parent === change && child.run.answer_step === null) await deliver(child, input);
}

async function wasDelivered({ db, run }: RunChange, input: string, sender_key: string): Promise<boolean> {
  const earlier = await db
    .selectFrom('messages')
    .select('text')
    .where((eb) => eb.and({ run_id: run.id, sender_key }))
    .executeTakeFirst();
  if (earlier && unpack(earlier.text) !== input)
    throw new Refusal(
      'idempotency_conflict',
      'This Idempotency-Key sent a different message. Use a new key.',
    );
  return earlier !== undefined;
}

function requireLive(run: RunRow): void {
  if (hasEnded(run))
    throw new Refusal('run_ended', `${run.id} has ended as "${run.status}". Replay it to go on from there.`);
}
