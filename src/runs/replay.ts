import { sql } from 'kysely';
import { Refusal } from '../domain/refusal.js';
import { type ReplayRequest, hasEnded } from '../domain/run.js';
import { isFinished } from '../domain/step.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { Db, RunRow, StepRow } from '../store/tables.js';
import { lockThread } from '../threads/find.js';
import { createThread } from '../threads/lifecycle.js';
import { stateAt } from '../threads/state.js';
import { createRun, findEarlierRun, idempotencyOf } from './create.js';
import { freezeRun } from './freeze.js';
import { addMessage } from './messages.js';
import { findRun } from './read/runs.js';
import type { Caller } from '../tenants/caller.js';
import type { Services } from './services.js';
import { idempotencyKeyOf } from './turn.js';
import type { Mode } from '../domain/environment.js';
import { definitionOf } from './definitions.js';
import { workspaceAt } from './read/files.js';
import { audit } from '../tenants/audit.js';

const OUTLINE = [
  'step',
  'kind',
  'purpose',
  'status',
  'turn_step',
  'name',
  'in_doubt',
  'idempotency_key',
  'edited',
  'arguments',
] as const;
type StepOutline = Pick<StepRow, (typeof OUTLINE)[number]>;

interface Plan {
  stepCount: number;
  /** Finished steps before this one are reused. */
  fromStep: number;
  /** The calls of the last reused turn that need a result. */
  openCalls: StepOutline[];
  /** The model step that the workflow starts at. If it is a reused one, the journal answers for it. */
  firstStep: number;
  /** The first model step that is not reused. */
  nextModelStep: number;
}

/** Makes a new run from a stored one, under today's definition of its agent. Returns its id. */
export async function replayRun(
  services: Services,
  caller: Caller,
  request: ReplayRequest & { runId: string; idempotencyKey?: string },
): Promise<string> {
  const { store, config } = services;
  const { tenant, keyId } = caller;
  const { runId, idempotencyKey, ...body } = request;
  const { thread_id: threadId, agent } = await findRun(store.db, tenant, runId);
  const idempotency = idempotencyOf(idempotencyKey, { replay_of: runId, ...body });
  const repeated = await findEarlierRun({ db: store.db }, tenant, idempotency);
  if (repeated) return repeated;
  const submitted = await store.db
    .selectFrom('run_requests')
    .selectAll()
    .where('run_id', '=', runId)
    .executeTakeFirstOrThrow();
  const asked = unpack(submitted.overrides);
  const overrides = {
    ...asked,
    model: body.model ?? asked.model,
    budget: { ...asked.budget, ...body.budget },
  };
  const frozen = await freezeRun(services, { tenant, agent, overrides, context: unpack(submitted.context) });

  return store.transact(async (tx) => {
    const twin = await findEarlierRun(tx, tenant, idempotency);
    if (twin) return twin;
    const { thread: home } = await lockThread(tx, tenant, threadId);
    const { run: original } = await tx.lockRun(runId);
    if (original.in_line)
      throw new Refusal(
        'run_not_started',
        `${runId} has not had its turn in its thread, so it has nothing to replay. Submit it again.`,
      );
    const plan = await planReplay(tx.db, original, body.from_step);
    const isLatest = home.latest_run_id === runId;
    const thread =
      isLatest && body.from_step === undefined
        ? home
        : await createThread(tx.db, tenant, {
            mode: isLatest ? home.mode : await narrowedMode(tx.db, original),
            after: original.previous_run_id,
            state: await stateAt(tx.db, runId, Math.min(plan.fromStep, plan.nextModelStep)),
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
      previous_run_id: thread === home ? original.previous_run_id : thread.hasInherited ? thread.id : null,
    });
    await tx.db
      .updateTable('threads')
      .set({ latest_run_id: change.run.id, mode: body.mode ?? thread.mode, starts_from: null })
      .where('id', '=', thread.id)
      .execute();
    await copyFinishedSteps(change, runId, plan);
    await reopenCalls(change, runId, plan.openCalls);
    await copyMessages(change, runId, plan);
    const workspace = await workspaceAt(tx.db, original, Math.min(plan.fromStep, plan.nextModelStep) - 1);
    change.update({ base_workspace: original.base_workspace, workspace: pack(workspace) });

    if (body.input !== undefined) await addMessage(change, 'input', body.input);
    const data = { replay: change.run.id, from_step: body.from_step, model: body.model, budget: body.budget };
    await audit(tx.db, { tenant, run_id: runId, type: 'run.replayed', by: caller, data });
    await change.tellWorkflow({ kind: 'start', step: plan.firstStep });
    return change.run.id;
  });
}

async function planReplay(db: Db, original: RunRow, requestedStep: number | undefined): Promise<Plan> {
  const steps = await db
    .selectFrom('steps')
    .select(OUTLINE)
    .where('run_id', '=', original.id)
    .orderBy('step')
    .execute();
  const fromStep = requestedStep ?? steps.length + 1;
  if (fromStep > steps.length + 1)
    throw Refusal.ofField('from_step', `${original.id} has ${steps.length} steps`);

  const lastTurn =
    steps.findLast(
      (row) => row.kind === 'model' && row.purpose !== 'judge' && row.step < fromStep && isFinished(row),
    )?.step ?? 0;
  const calls = steps.filter((row) => row.kind === 'tool' && row.turn_step === lastTurn);
  const openCalls = calls.filter((row) => row.step >= fromStep || !isFinished(row));
  // Two live runs must not both own an unfinished call.
  if (!hasEnded(original) && (requestedStep === undefined || !calls.every(isFinished))) {
    const cure = 'Cancel it first, or give a from_step that leaves it no unfinished call to take over.';
    throw new Refusal('run_live', `${original.id} is still ${original.status}. ${cure}`);
  }

  // Its ratings are not inherited, but it keeps its place among the steps.
  const isJudged = steps.some(
    (row) => row.purpose === 'judge' && row.turn_step === lastTurn && row.step < fromStep && isFinished(row),
  );
  const nextModelStep = lastTurn + calls.length + (isJudged ? 2 : 1);
  const mayBeAnswer = lastTurn > 0 && calls.length === 0;
  return {
    stepCount: steps.length,
    fromStep,
    openCalls,
    nextModelStep,
    firstStep: openCalls.length > 0 || mayBeAnswer ? lastTurn : nextModelStep,
  };
}

/** The run's mode, if it was stricter than its agent's. */
async function narrowedMode(db: Db, run: RunRow): Promise<Mode | null> {
  return run.mode === (await definitionOf(db, run)).environment.mode ? null : run.mode;
}

async function copyFinishedSteps(change: RunChange, originalId: string, plan: Plan): Promise<void> {
  const kept = [
    ...OUTLINE,
    'tenant',
    'started_at',
    'ended_at',
    'workspace',
    'state',
    'compacted',
    'output',
    'images',
    'reply',
    'result',
    'whole_result',
  ] as const;
  const finished = change.db
    .selectFrom('steps')
    .select([sql.val(change.run.id).as('run_id'), sql.lit(1).as('reused'), ...kept])
    .where('run_id', '=', originalId)
    .where('step', '<', Math.min(plan.fromStep, plan.nextModelStep))
    .where('status', 'in', ['completed', 'failed', 'denied']);
  await change.db
    .insertInto('steps')
    .columns(['run_id', 'reused', ...kept])
    .expression(finished)
    .execute();
}

async function reopenCalls(change: RunChange, originalId: string, calls: StepOutline[]): Promise<void> {
  for (const call of calls) {
    // A call that may have gone out is still that same call: its key, its arguments and its doubt.
    const wasSent = call.in_doubt !== null;
    const isTakenOver = !isFinished(call);
    const hasRival = isTakenOver && (await isHeldByLaterRun(change.db, originalId, call));
    await change.db
      .insertInto('steps')
      .values({
        ...call,
        ...change.owner,
        status: 'pending',
        taken_over: isTakenOver ? 1 : 0,
        in_doubt: call.in_doubt ?? (hasRival ? 'idempotent' : null),
        idempotency_key: isTakenOver ? call.idempotency_key : idempotencyKeyOf(change.run.id, call.step),
        arguments: wasSent ? call.arguments : null,
        edited: wasSent ? call.edited : 0,
      })
      .execute();
  }
}

/** An earlier replay of the same run has this call too, and has sent it or still may. */
async function isHeldByLaterRun(db: Db, originalId: string, call: StepOutline): Promise<boolean> {
  const rival = await db
    .selectFrom('steps')
    .select('run_id')
    .where('taken_over', '=', sql.lit(1))
    .where('idempotency_key', '=', call.idempotency_key)
    .where('run_id', '>', originalId)
    .limit(1)
    .executeTakeFirst();
  return rival !== undefined;
}

async function copyMessages(change: RunChange, originalId: string, plan: Plan): Promise<void> {
  const messages = await change.db
    .selectFrom('messages')
    .selectAll()
    .where('run_id', '=', originalId)
    .orderBy('position')
    .execute();
  for (const message of messages) {
    const reader = message.step ?? plan.stepCount + 1;
    if (reader > Math.max(plan.fromStep, plan.nextModelStep)) break;
    const step = reader < plan.nextModelStep ? reader : null;
    // A call that is made again gets today's.
    if (step === null && message.kind === 'status') continue;
    await change.db
      .insertInto('messages')
      .values({ ...message, ...change.owner, step })
      .execute();
  }
}
