import { sql } from 'kysely';
import { isFinished } from '../domain/step.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { lastStepOf } from './journal.js';
import { messagesOf } from './messages.js';
import { workspaceAt } from './read/files.js';
import { OUTLINE, type ReplayPlan, type StepOutline } from './replay-plan.js';
import { idempotencyKeyOf } from './turn.js';

/** Keeps a statement under both databases' limits on parameters. */
const STEPS_PER_COPY = 5000;

/** Gives a new run the steps, messages and files that it starts from. */
export async function copyHistory(change: RunChange, original: RunRow, plan: ReplayPlan): Promise<void> {
  const { db, run } = change;
  await copySteps(change, original.id, plan.reused);
  for (const call of plan.openCalls) {
    const reopened = await reopen(change, original.id, call);
    await db
      .insertInto('steps')
      .values({
        ...reopened,
        status: 'pending',
        idempotency_key: reopened.idempotency_key ?? idempotencyKeyOf(run.id, call.step),
      })
      .execute();
  }
  for (const call of plan.leftCalls) {
    const left = {
      ...(await reopen(change, original.id, call)),
      status: 'cancelled' as const,
      ended_at: change.now,
    };
    await db
      .insertInto('steps')
      .values({ ...left, reused: 1 })
      .execute();
  }
  await copyMessages(change, original.id, plan);
  change.update({ task: original.task, base_workspace: original.base_workspace, first_step: plan.firstStep });
  change.update({ workspace: pack(await workspaceAt(db, run, await lastStepOf(db, run.id))) });
}

async function copySteps({ db, run }: RunChange, originalId: string, steps: number[]): Promise<void> {
  const kept = [
    ...OUTLINE,
    ...['tenant', 'started_at', 'ended_at', 'workspace', 'state', 'compacted'],
    ...['output', 'images', 'reply', 'result', 'whole_result', 'whole_blob'],
  ] as const;
  for (let from = 0; from < steps.length; from += STEPS_PER_COPY) {
    const finished = db
      .selectFrom('steps')
      .select([sql.val(run.id).as('run_id'), sql.lit(1).as('reused'), ...kept])
      .where('run_id', '=', originalId)
      .where('step', 'in', steps.slice(from, from + STEPS_PER_COPY));
    await db
      .insertInto('steps')
      .columns(['run_id', 'reused', ...kept])
      .expression(finished)
      .execute();
  }
}

/** A call that may have gone out is still that same call: its key, its arguments and its doubt. */
async function reopen(change: RunChange, originalId: string, call: StepOutline) {
  const wasSent = call.in_doubt !== null;
  const isTakenOver = !isFinished(call) || wasSent;
  const hasRival = isTakenOver && (await isHeldByLaterRun(change, originalId, call));
  // A strategy's sub-agent that failed goes on from its last step. Any other that ended is asked for anew.
  const keepsChild = isTakenOver || call.call_key !== null;
  return {
    ...call,
    ...change.owner,
    taken_over: isTakenOver ? (1 as const) : (0 as const),
    in_doubt: call.in_doubt ?? (hasRival ? ('idempotent' as const) : null),
    idempotency_key: isTakenOver ? call.idempotency_key : null,
    child_run_id: keepsChild ? call.child_run_id : null,
    arguments: wasSent ? call.arguments : null,
    given: wasSent ? call.given : null,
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
