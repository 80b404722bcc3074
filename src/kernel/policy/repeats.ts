// A replay comes to calls that its original, or another replay, has made. None is made twice on its own.
import { isDeepStrictEqual } from 'node:util';
import { sql } from 'kysely';
import type { AlreadyMade } from '../../domain/approval.js';
import type { Effect, ToolSpec } from '../../domain/definition.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { workspaceAt } from '../journal/runs.js';
import { MAY_HAVE_ACTED, copyResult, findStep } from '../journal/steps.js';
import { grantToRepeat } from './grants.js';

export type Made = AlreadyMade & { count: number };
type Wanted = Accepted & { tool: ToolSpec; effect: Effect };

/** Why a person must be asked about a call, whatever the policy. */
export interface Repeat {
  reason: string;
  /** The reason in plain words. */
  why: string;
  made?: Made;
}

export async function findRepeat(change: RunChange, row: StepRow, call: Wanted): Promise<Repeat | undefined> {
  const { effects, granted } = change.root.run;
  if (call.effect !== 'external' || call.tool.isOwnWork) return undefined;
  if (unpack(granted)?.includes(grantToRepeat(call.tool.name))) return undefined;
  const earlier = await findSameCalls(change, row, call);
  const done = earlier.filter(({ status }) => status === 'completed');
  const shown = done.find(({ step }) => step === row.step) ?? done[0] ?? earlier[0];
  if (shown) {
    const { run_id, step, status } = shown;
    const reason = `${run_id} ${status === 'completed' ? 'has already made' : 'may have made'} this same call, at step ${step}`;
    const why = `A related run ${status === 'completed' ? 'has already made' : 'may have made'} this same call, so it could happen twice.`;
    return { reason, why, made: { run_id, step, count: earlier.length } };
  }
  return effects === 'ask_always'
    ? {
        reason: 'the original was restored from a backup, and may have made this call after that was taken',
        why: 'The run that this one replays was restored from a backup, and may have made this call since that was taken.',
      }
    : undefined;
}

/** Whether the approval told its decider of every earlier call that is known now. */
export function wasToldOf(approval: ApprovalRow | undefined, { made }: Repeat): boolean {
  return approval !== undefined && (unpack(approval.already_made)?.count ?? 0) >= (made?.count ?? 0);
}

/** An `idempotent` call is only safe to repeat under its first key. Each key is taken once, as each was one call. */
export async function findKeyToReuse(
  change: RunChange,
  row: StepRow,
  call: Wanted,
): Promise<string | undefined> {
  if (call.effect !== 'idempotent' || row.epoch > 0 || row.taken_over) return undefined;
  const keys = (await findSameCalls(change, row, call)).flatMap(({ idempotency_key: key }) => key ?? []);
  if (keys.length === 0) return undefined;
  const taken = await change.db
    .selectFrom('steps')
    .select('idempotency_key')
    .where('run_id', '=', row.run_id)
    .where('idempotency_key', 'in', keys)
    .execute();
  return keys.find((key) => !taken.some(({ idempotency_key }) => idempotency_key === key));
}

/**
 * Gives the step the result of the call that was made. Returns false if that has none, or changed files that are no
 * longer as it found them.
 */
export async function reuseResult(
  change: RunChange,
  row: StepRow,
  { run_id, step }: AlreadyMade,
): Promise<boolean> {
  const made = await findStep(change.db, run_id, step);
  if (made?.status !== 'completed') return false;
  const after = unpack(made.workspace)?.tree;
  const before = after && (await treeBefore(change, made));
  const hasChangedFiles = after !== undefined && after !== before;
  if (hasChangedFiles && before !== unpack(change.run.workspace).tree) return false;
  await copyResult(change, row, made, hasChangedFiles ? { workspace: { tree: after, volatile: [] } } : {});
  return true;
}

async function treeBefore({ db }: RunChange, { run_id, step }: StepRow): Promise<string> {
  const run = await db.selectFrom('runs').selectAll().where('id', '=', run_id).executeTakeFirstOrThrow();
  return (await workspaceAt(db, run, step - 1)).tree;
}

/** The calls with this tool and these arguments that related runs, or their sub-agents, have made or may have made. */
async function findSameCalls(change: RunChange, row: StepRow, call: Wanted) {
  const { db, root } = change;
  if (root.run.effects === 'repeat' || (root.run.replay_of === null && !root.run.was_replayed)) return [];
  // Two replays hold no row in common, and could otherwise each find that the other has not sent it.
  await change.lockName(`repeats ${root.run.tenant}`);
  const related = await findRelatedRuns(change);
  if (related.length === 0) return [];
  const runs = db
    .selectFrom('runs')
    .select('id')
    .where('id', 'in', related)
    .unionAll(db.selectFrom('runs').select('id').where('root_run_id', 'in', related));
  const given = call.given ?? call.arguments;
  const lengthOf = (value: object) => [...pack(value)].length;
  const rows = await db
    .selectFrom('steps')
    .select(['run_id', 'step', 'status', 'arguments', 'given', 'idempotency_key', 'ended_at'])
    .where('run_id', 'in', runs)
    .where('name', '=', row.name)
    // It was claimed in its own run, and is no copy. A claim that ended in a wait may have sent it too.
    .where(sql<boolean>`(epoch > pauses or (started_at is not null and reused = 0))`)
    .where(
      sql<boolean>`(status = 'completed' or in_doubt in ('idempotent', 'external') or result like ${`%${MAY_HAVE_ACTED}%`})`,
    )
    // The order of keys may differ, and the length cannot.
    .where(
      sql<boolean>`(length(arguments) = ${lengthOf(call.arguments)} or length(coalesce(given, arguments)) = ${lengthOf(given)})`,
    )
    .orderBy('run_id')
    .orderBy('step')
    .execute();
  // The doubt about a call that this step took over has an approval of its own.
  const wasTakenOver = (other: (typeof rows)[number]) =>
    other.status !== 'completed' &&
    other.idempotency_key === row.idempotency_key &&
    (other.ended_at ?? Infinity) <= root.run.created_at;
  return rows.filter(
    (other) =>
      !wasTakenOver(other) &&
      // A default may be a random id, so calls that were given alike are the same too.
      (isDeepStrictEqual(unpack(other.arguments), call.arguments) ||
        isDeepStrictEqual(unpack(other.given ?? other.arguments), given)),
  );
}

/** The first original of the root run, and every replay that comes of it, without the root itself. */
async function findRelatedRuns({ db, root: { run } }: RunChange): Promise<string[]> {
  const found = new Set([run.id, run.replay_of ?? run.id]);
  for (let fresh = [...found]; fresh.length > 0;) {
    const runs = db
      .selectFrom('runs')
      .select(['id', 'replay_of'])
      .where('tenant', '=', run.tenant)
      .where('rehearsal', 'is', null);
    const rows = await runs
      .where('id', 'in', fresh)
      .unionAll(runs.where('replay_of', 'in', fresh))
      .execute();
    fresh = [...new Set(rows.flatMap(({ id, replay_of }) => [id, replay_of ?? id]))].filter(
      (id) => !found.has(id),
    );
    for (const id of fresh) found.add(id);
  }
  found.delete(run.id);
  return [...found];
}
