import { Refusal } from '../domain/refusal.js';
import type { Effects, ReplayRequest } from '../domain/run.js';
import { allotReplay } from '../schedules/total.js';
import { unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';
import { lockThread } from '../threads/find.js';
import { createThread } from '../threads/lifecycle.js';
import { stateAt } from '../threads/state.js';
import { createRun, findEarlierRun, idempotencyOf } from './create.js';
import { freezeRun } from './freeze.js';
import { addMessage } from './messages.js';
import { findRun } from './read/runs.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import { copyHistory } from './replay-copy.js';
import { planReplay } from './replay-plan.js';
import type { Services } from './services.js';
import type { Mode } from '../domain/environment.js';
import { definitionOf } from './definitions.js';
import { audit } from '../tenants/audit.js';
import { isDirected } from '../domain/definition.js';
import { ceilingOf, keptWithin } from './ceiling.js';

/** Makes a new run from a stored one, under today's definition of its agent. Returns its id. */
export async function replayRun(
  services: Services,
  caller: Caller,
  request: ReplayRequest & { runId: string; idempotencyKey?: string; inBulk?: { notBefore: number } },
): Promise<string> {
  const { store, config } = services;
  const { tenant, keyId } = caller;
  const { runId, idempotencyKey, inBulk, ...body } = request;
  const { thread_id: threadId, agent: named, root_run_id: root } = await findRun(store.db, tenant, runId);
  const agent = body.agent ?? named;
  if (root !== null)
    throw new Refusal(
      'sub_agent',
      `${runId} is a sub-agent, and has no authority or budget without ${root}. Replay that.`,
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
  const frozen = await freezeRun(services, {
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
    if (inBulk && original.was_replayed) throw new Refusal('already_replayed', `${runId} has been replayed.`);
    replayed.update({ was_replayed: 1 });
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
    const plan = await planReplay(tx.db, original, body.from_step);
    const isLatest = home.latest_run_id === runId;
    const thread =
      isLatest && body.from_step === undefined
        ? home
        : await createThread(tx.db, tenant, {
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
      submitters: [...unpack(submitted.submitters), keyId],
    });
    change.update({
      in_line: 0,
      effects: effectsOf(original, body.effects),
      not_before: inBulk?.notBefore ?? null,
      previous_run_id: thread === home ? original.previous_run_id : thread.hasInherited ? thread.id : null,
    });
    await tx.db
      .updateTable('threads')
      .set({ latest_run_id: change.run.id, mode: body.mode ?? thread.mode, starts_from: null })
      .where('id', '=', thread.id)
      .execute();
    await allotReplay(change);
    await copyHistory(change, original, plan);

    if (body.input !== undefined) await addMessage(change, 'input', body.input);
    const data = {
      replay: change.run.id,
      from_step: body.from_step,
      model: body.model,
      budget: body.budget,
      agent: body.agent,
      effects: body.effects,
    };
    await audit(tx.db, { tenant, run_id: runId, type: 'run.replayed', by: caller, data });
    await change.tellWorkflow({ kind: 'start' });
    return change.run.id;
  });
}

/** What a restored run did after its backup is not on record, for its replay or for a replay of that. */
function effectsOf({ error_code, effects }: RunRow, asked: Effects = 'ask'): RunRow['effects'] {
  const isRestored = error_code === 'restored' || effects === 'ask_always';
  return isRestored && asked !== 'repeat' ? 'ask_always' : asked;
}

/** The run's mode, if it was stricter than its agent's. */
async function narrowedMode(db: Db, run: RunRow): Promise<Mode | null> {
  return run.mode === (await definitionOf(db, run)).environment.mode ? null : run.mode;
}
