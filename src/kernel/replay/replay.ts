import { sql } from 'kysely';
import { isDirected } from '../../domain/definition.js';
import type { Mode } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import type { Effects, ReplayRequest } from '../../domain/run.js';
import { isFinished } from '../../domain/step.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type Db, type RunRow, pack, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { type StepOutline, copySteps } from '../journal/copies.js';
import { definitionOf } from '../journal/definitions.js';
import { inheritFailures } from '../journal/failures.js';
import { addMessage, messagesOf } from '../journal/messages.js';
import { familyOf, findRun, workspaceAt } from '../journal/runs.js';
import { lastStepOf, openCall, openStep } from '../journal/steps.js';
import { createRun, findEarlierRun, idempotencyOf } from '../lifecycle/create.js';
import type { Freezer } from '../lifecycle/freeze.js';
import type { LifecyclePlugin } from '../lifecycle/plugin.js';
import { ceilingOf, keptWithin } from '../money/ceiling.js';
import { audit } from '../tenants/audit.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import { lockThread } from '../threads/find.js';
import { createThread } from '../threads/lifecycle.js';
import { stateAt } from '../threads/state.js';
import { type ReplayPlan, planReplay } from './plan.js';

interface InBulk {
  notBefore: number;
  /** Where the sub-agent of `from_step` starts from, as `planReplay` takes it. */
  within?: number[];
}

/** Starts new runs from the steps of stored ones. */
export class Replays {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly freezer: Freezer,
    private readonly plugins: readonly LifecyclePlugin[],
  ) {}

  /** Makes a new run from a stored one, under today's definition of its agent. Returns its id. */
  async replay(
    caller: Caller,
    request: ReplayRequest & { runId: string; idempotencyKey?: string; inBulk?: InBulk },
  ): Promise<string> {
    const { store } = this;
    const config = this.live.current;
    const { tenant, keyId } = caller;
    const { runId, idempotencyKey, inBulk, ...body } = request;
    const found = await findRun(store.db, tenant, runId);
    const { thread_id: threadId, agent: named, root_run_id: root } = found;
    const agent = body.agent ?? named;
    if (root !== null)
      throw new Refusal(
        'sub_agent',
        `${runId} is a sub-agent, and has no authority or budget without ${root}. Replay that.`,
      );
    const isRehearsal = body.rehearse ?? found.rehearsal !== null;
    if (found.rehearsal !== null && !isRehearsal)
      throw Refusal.ofField(
        'rehearse',
        `${runId} is a rehearsal. Its held calls were never made, so no real run can go on from it`,
      );
    const idempotency = idempotencyOf(idempotencyKey, { replay_of: runId, ...body });
    const repeated = await findEarlierRun({ db: store.db }, tenant, idempotency);
    if (repeated) return repeated;
    const submitted = await store.db
      .selectFrom('run_requests')
      .selectAll()
      .where('run_id', '=', runId)
      .executeTakeFirstOrThrow();
    const asked = unpack(submitted.overrides);
    // What an admin allowed the original is not this key's to allow again.
    const ceiling = mayLoosenTerms(caller) ? {} : ((await ceilingOf(store.db, config, tenant, agent)) ?? {});
    const overrides = {
      ...asked,
      model: body.model ?? asked.model,
      budget: { ...keptWithin(asked.budget ?? {}, ceiling), ...body.budget },
    };
    const frozen = await this.freezer.freeze({
      tenant,
      by: caller,
      agent,
      overrides,
      context: unpack(submitted.context),
    });

    return store.transact(async (tx) => {
      const twin = await findEarlierRun(tx, tenant, idempotency);
      if (twin) return twin;
      const { thread: home } = await lockThread(tx, tenant, threadId);
      const replayed = await tx.lockRun(runId);
      const original = replayed.run;
      if (inBulk && original.was_replayed)
        throw new Refusal('already_replayed', `${runId} has been replayed.`);
      // The rehearsal of a real run leaves that run to be replayed for real.
      if (!isRehearsal || original.rehearsal !== null) replayed.update({ was_replayed: 1 });
      if (original.in_line)
        throw new Refusal(
          'run_not_started',
          `${runId} has not had its turn in its thread, so it has nothing to replay. Submit it again.`,
        );
      if (body.agent && isDirected(await definitionOf(tx.db, original)) !== isDirected(frozen.definition))
        throw Refusal.ofField(
          'agent',
          `"${agent}" has the strategy "${frozen.definition.strategy}", which cannot go on from this run’s steps`,
        );
      const plan = await planReplay(tx.db, original, body.from_step, inBulk?.within);
      const isLatest = home.latest_run_id === runId;
      const thread =
        isLatest && body.from_step === undefined && !isRehearsal
          ? home
          : await createThread(tx.db, tenant, {
              belongs: home,
              isRehearsal,
              mode: isLatest ? home.mode : await narrowedMode(tx.db, original),
              after: original.previous_run_id,
              state: await stateAt(tx.db, runId, plan.resumesAt),
            });

      const change = await createRun(tx, config, {
        ...frozen,
        metadata: unpack(original.metadata),
        idempotency,
        thread,
        mode: body.mode,
        replayOf: runId,
        ...(isRehearsal && { rehearsal: { fromStep: plan.resumesAt }, originalId: runId }),
        submitters: [...unpack(submitted.submitters), keyId],
      });
      change.update({
        in_line: 0,
        first_original_id: familyOf(replayed),
        effects: effectsOf(original, body.effects),
        not_before: inBulk?.notBefore ?? null,
        previous_run_id: thread === home ? original.previous_run_id : thread.hasInherited ? thread.id : null,
      });
      await tx.db
        .updateTable('threads')
        .set({ latest_run_id: change.run.id, mode: body.mode ?? thread.mode, starts_from: null })
        .where('id', '=', thread.id)
        .execute();
      for (const plugin of isRehearsal ? [] : this.plugins) await plugin.onReplay?.(change);
      await copyHistory(change, original, plan);

      if (body.input !== undefined) await addMessage(change, 'input', body.input);
      const data = {
        replay: change.run.id,
        from_step: body.from_step,
        model: body.model,
        budget: body.budget,
        agent: body.agent,
        effects: body.effects,
        rehearsal: isRehearsal || undefined,
      };
      await audit(tx.db, { tenant, run_id: runId, type: 'run.replayed', by: caller, data });
      await change.tellWorkflow({ kind: 'start' });
      return change.run.id;
    });
  }
}

/** What a restored run did after its backup is not on record, for its replay or for a replay of that. */
function effectsOf({ error_code, effects }: RunRow, asked: Effects = 'ask'): RunRow['effects'] {
  const isRestored = error_code === 'restored' || effects === 'ask_always';
  return isRestored && asked !== 'repeat' ? 'ask_always' : asked;
}

/** The run's mode, if it was stricter than its agent's. */
export async function narrowedMode(db: Db, run: RunRow): Promise<Mode | null> {
  return run.mode === (await definitionOf(db, run)).environment.mode ? null : run.mode;
}

/** Gives a new run the steps, messages and files that it starts from. */
export async function copyHistory(change: RunChange, original: RunRow, plan: ReplayPlan): Promise<void> {
  const { db, run } = change;
  await copySteps(change, original.id, plan.reused);
  await inheritFailures(change);
  for (const call of plan.openCalls)
    await openCall(change, { ...(await reopen(change, original.id, call, plan)), status: 'pending' });
  for (const call of plan.leftCalls) {
    const left = await reopen(change, original.id, call, plan);
    await openStep(change, { ...left, status: 'cancelled', ended_at: change.now, reused: 1 });
  }
  await copyMessages(change, original.id, plan);
  change.update({ task: original.task, base_workspace: original.base_workspace, first_step: plan.firstStep });
  change.update({ workspace: pack(await workspaceAt(db, run, await lastStepOf(db, run.id))) });
}

/** A call that may have gone out is still that same call: its key, its arguments and its doubt. */
async function reopen(change: RunChange, originalId: string, call: StepOutline, { descent }: ReplayPlan) {
  // A rehearsal sends nothing, so it takes nothing over, and the call stays for a real replay to take up.
  const isReal = change.run.rehearsal === null;
  const wasSent = isReal && call.in_doubt !== null;
  const isTakenOver = isReal && (!isFinished(call) || wasSent);
  const hasRival = isTakenOver && (await isHeldByLaterRun(change, originalId, call));
  // A strategy's sub-agent that failed goes on from its last step. Any other that ended is asked for anew.
  const goesOn = !isFinished(call) || wasSent || call.call_key !== null;
  const from = call.step === descent?.step &&
    call.child_run_id !== null && { runId: call.child_run_id, path: descent.path };
  return {
    ...call,
    taken_over: isTakenOver ? (1 as const) : (0 as const),
    in_doubt: wasSent ? call.in_doubt : hasRival ? ('idempotent' as const) : null,
    idempotency_key: isTakenOver ? call.idempotency_key : null,
    child_run_id: goesOn || from ? call.child_run_id : null,
    child_from: from ? pack(from) : call.child_from,
    arguments: wasSent ? call.arguments : null,
    given: wasSent ? call.given : null,
    memo: wasSent && !isFinished(call) ? call.memo : null,
    drawn: wasSent ? call.drawn : null,
    edited: wasSent ? call.edited : (0 as const),
  };
}

/** An earlier replay of the same run has this call too, and has sent it or still may. */
async function isHeldByLaterRun(
  { db, run: { id: ownId } }: RunChange,
  originalId: string,
  call: StepOutline,
): Promise<boolean> {
  const rival = await db
    .selectFrom('steps')
    .select('run_id')
    .where('taken_over', '=', sql.lit(1))
    .where('idempotency_key', '=', call.idempotency_key)
    .where('run_id', '>', originalId)
    .where('run_id', '!=', ownId)
    .limit(1)
    .executeTakeFirst();
  return rival !== undefined;
}

async function copyMessages(change: RunChange, originalId: string, plan: ReplayPlan): Promise<void> {
  for (const message of await messagesOf(change.db, originalId)) {
    const reader = message.step ?? Infinity;
    if (reader > plan.lastReader) break;
    const step = reader < plan.nextModelStep ? reader : null;
    // A call that is made again gets today's.
    if (step === null && message.kind === 'status') continue;
    await change.db
      .insertInto('messages')
      .values({ ...message, ...change.owner, step })
      .execute();
  }
}
