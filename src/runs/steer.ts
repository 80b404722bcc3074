import { type BudgetChange, limitsAbove } from '../domain/budget.js';
import { isDirected } from '../domain/definition.js';
import { nanosToUsd, usdToNanos } from '../domain/money.js';
import { Refusal } from '../domain/refusal.js';
import { hasEnded } from '../domain/run.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { requirePrices } from '../config/config.js';
import { allotTopUp } from '../schedules/total.js';
import { audit } from '../tenants/audit.js';
import { definitionOf } from './definitions.js';
import { usedBy } from './funds.js';
import { wakeMoneyLine } from './money-line.js';
import { reasonToStop, refreshWaiting } from './progress.js';
import { findRun } from './read/runs.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import type { Services } from './services.js';
import { cutMiddle } from '../domain/text.js';
import { addMessage } from './messages.js';
import { lockLiveRunsBelow, stopRun, stopRunsBelow } from './tree.js';
import { ceilingOf, requireWithin } from './ceiling.js';

export async function cancelRun({ store }: Services, caller: Caller, runId: string): Promise<void> {
  await findRun(store.db, caller.tenant, runId);
  await store.changeRun(runId, async (change) => {
    if (change.run.status === 'cancelled') return;
    requireLive(change.run);
    await requestCancel(change, caller);
  });
}

export async function requestCancel(change: RunChange, by: Caller): Promise<void> {
  if (change.run.cancel_requested_at !== null) return;
  await stopRun(change);
  await stopRunsBelow(change);
  await audit(change.db, { ...change.owner, type: 'run.cancelled', by, data: {} });
}

export async function changeBudget(
  { store, config }: Services,
  caller: Caller,
  runId: string,
  limits: BudgetChange,
): Promise<void> {
  await findRun(store.db, caller.tenant, runId);
  await store.changeRun(runId, async (change) => {
    requireLive(change.run);
    const budget = { ...unpack(change.run.budget), ...limits };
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

    await allotTopUp(change, limits.max_usd);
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
      await paused.tellWorkflow({ kind: 'budget' });
    }
    await wakeMoneyLine(change.root);
  });
}

/** It is only stored: the run reads it at its next model call, and does not end while one is unread. */
export async function sendMessage(
  { store }: Services,
  caller: Caller,
  runId: string,
  input: string,
): Promise<void> {
  await findRun(store.db, caller.tenant, runId);
  await store.changeRun(runId, async (change) => {
    if (change.run.answer_step !== null || reasonToStop(change.run)) {
      throw new Refusal(
        'run_ended',
        `${runId} will make no more model calls. Submit a run with its thread_id instead.`,
      );
    }
    await deliver(change, input);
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

/** A directed run has no model of its own to read it, so its sub-agents do. */
async function deliver(change: RunChange, input: string): Promise<void> {
  await addMessage(change, 'input', input);
  change.emit('message.received', { preview: cutMiddle(input, 200) });
  if (!isDirected(await definitionOf(change.db, change.run))) return;
  for (const child of await lockLiveRunsBelow(change))
    if (child.parent === change && child.run.answer_step === null) await deliver(child, input);
}

function requireLive(run: RunRow): void {
  if (hasEnded(run))
    throw new Refusal('run_ended', `${run.id} has ended as "${run.status}". Replay it to go on from there.`);
}
