// The journal of a run's steps. Nothing outside this folder writes the table `steps`.
import type { Insertable, Updateable } from 'kysely';
import { type Effect, isOutside } from '../../domain/definition.js';
import { MAX_RESULT_CHARS, type ShownStatus, type StepStatus } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import { type Image, readMoreHint } from '../../domain/transcript.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import type { Blob } from '../../platform/store/blobs.js';
import { Statement, insertAndRead, updateRows } from '../../platform/store/statements.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type StepRow, type Tables, pack, unpack } from '../../platform/store/tables.js';
import { recordFailure } from './failures.js';

const PREVIEW_CHARS = 200;

/** A step that is cut off this often is most likely what brings its worker down. */
export const MAX_CLAIMS = 20;

export const NO_WAIT = { wait: null, wait_topic: null };

/** One attempt's right to work on a step and to record what came of it. */
export interface Claim {
  runId: string;
  step: number;
  epoch: number;
}

type StepPatch = Updateable<Tables['steps']>;
type NewStep = Omit<Insertable<Tables['steps']>, 'run_id' | 'tenant' | 'status'> & { status?: StepStatus };

export const STEP = new Statement((db, runId: string, step: number) =>
  db.selectFrom('steps').selectAll().where('run_id', '=', runId).where('step', '=', step),
);

export function findStep(db: Db, runId: string, step: number): Promise<StepRow | undefined> {
  return STEP.first(db, runId, step);
}

export async function getStep(change: RunChange, step: number): Promise<StepRow> {
  const row = await findStep(change.db, change.run.id, step);
  if (!row) throw new Error(`${change.run.id} has no step ${step}`);
  return row;
}

export async function lastStepOf(db: Db, runId: string): Promise<number> {
  const { last } = await db
    .selectFrom('steps')
    .select((eb) => eb.fn.max<number | null>('step').as('last'))
    .where('run_id', '=', runId)
    .executeTakeFirstOrThrow();
  return last ?? 0;
}

/** Adds a step, which is `pending` unless `values` say otherwise. */
export function openStep(change: RunChange, values: NewStep): Promise<StepRow> {
  const row = { status: 'pending' as const, ...values, ...change.owner };
  return insertAndRead(change.db, 'steps', row);
}

/** Adds a tool step. It gets a new idempotency key, unless it takes over an earlier call with that call's key. */
export function openCall(change: RunChange, values: Omit<NewStep, 'kind'>): Promise<StepRow> {
  const idempotency_key = values.idempotency_key ?? `${change.run.id}-${values.step}`;
  return openStep(change, { ...values, kind: 'tool', idempotency_key });
}

/** A timed-out attempt may still be running, so only the newest claim may write. */
export function holdsClaim(row: Pick<StepRow, 'epoch' | 'status'>, claim: Claim): boolean {
  return row.epoch === claim.epoch && row.status === 'running';
}

export async function claimStep(change: RunChange, row: StepRow, patch: StepPatch): Promise<Claim> {
  const epoch = row.epoch + 1;
  await writeStep(change, row, {
    ...patch,
    epoch,
    status: 'running',
    started_at: row.started_at ?? change.now,
  });
  row.status = 'running';
  countWork(change, 1);
  return { runId: row.run_id, step: row.step, epoch };
}

/** Ends whatever attempt the step has, and counts the time that the run has worked. */
export async function releaseStep(
  change: RunChange,
  row: StepRow,
  patch: StepPatch & { status: StepStatus },
): Promise<void> {
  const ended_at = patch.status === 'pending' ? null : change.now;
  await writeStep(change, row, { ...patch, ...NO_WAIT, ended_at });
  if (row.status === 'running') countWork(change, -1);
  row.status = patch.status;
}

/** Ends the step's claim so that it can wait, holding nothing. That claim does not count as an attempt. */
export function parkStep(
  change: RunChange,
  row: StepRow,
  patch: Pick<StepPatch, 'in_doubt' | 'child_run_id' | 'memo'>,
): Promise<void> {
  return releaseStep(change, row, { ...patch, status: 'pending', pauses: row.pauses + 1 });
}

/** A step has one approval for each epoch, so this makes way for another. It does not count as an attempt. */
export async function skipEpoch(change: RunChange, row: StepRow, more: Partial<StepRow> = {}): Promise<void> {
  const patch = { ...more, epoch: row.epoch + 1, pauses: row.pauses + 1 };
  await writeStep(change, row, patch);
  Object.assign(row, patch);
}

/** A run works while any step of it, or of a run below it, is running. */
function countWork(change: RunChange, steps: 1 | -1): void {
  for (const each of change.chain) {
    const { working_ms, working_since, working_steps } = each.run;
    // Time is counted only when a step ends. Until then, its worker may as well have been dead.
    const since = steps === 1 ? (working_since ?? change.now) : change.now;
    each.update({
      working_steps: working_steps + steps,
      working_ms: working_ms + Math.max(0, since - (working_since ?? since)),
      working_since: working_steps + steps > 0 ? since : null,
    });
  }
}

/** Releases a step that is found running. Nobody knows when its attempt died, so the time is not counted. */
export async function dropCutOffAttempt(change: RunChange, row: StepRow): Promise<void> {
  if (row.status !== 'running') return;
  for (const each of change.chain) each.update({ working_since: change.now });
  await releaseStep(change, row, { status: 'pending' });
}

export function outputOf(answer: Pick<StepRow, 'reply' | 'output'>): unknown {
  return answer.output === null ? unpack(answer.reply)?.text : unpack(answer.output);
}

export const MAY_HAVE_ACTED = 'It may or may not have taken effect.';

export interface ToolResult {
  status: Exclude<StepStatus, 'pending' | 'running'>;
  text: string;
  /** What a failure is grouped under. Default: `tool_error`. */
  code?: string;
  /** The blob with all of it, if `text` may be less. */
  whole?: Blob;
  /** The effect that some attempt at the call may have had. */
  doubt?: Effect | null;
  /** Recorded in the same commit as the result, which is what makes a change to the files apply once. */
  workspace?: WorkspaceState;
  images?: Image[];
  /** A sub-agent's, if it is more than text. */
  output?: { value: unknown };
  /** Whether the agent has a tool that reads the rest of a cut result. */
  canReadMore?: boolean;
  /** No middleware has changed the text. */
  isVerbatim?: boolean;
}

/** What a rehearsal writes on a step with its result. */
type Noted = Partial<Pick<StepRow, 'counterpart' | 'rehearsed'>>;

export function shownStatusOf({ status, rehearsed = null }: Noted & { status: StepStatus }): ShownStatus {
  return status === 'completed' && unpack(rehearsed)?.isHeld ? 'held' : status;
}

const prefaceOfEdit = (row: StepRow) => `[The approver changed the arguments to ${row.arguments}]\n`;

export async function recordResult(
  change: RunChange,
  row: StepRow,
  ending: ToolResult,
  noted: Noted = {},
): Promise<void> {
  const { status, doubt } = ending;
  // A model that reads a clean failure makes the call again, under a new key.
  const mayHaveActed = status !== 'completed' && isOutside(doubt);
  const text = mayHaveActed ? `${ending.text}\n${MAY_HAVE_ACTED}` : ending.text;
  // The transcript shows the call as the model made it, so the result must own up to an edit.
  // Code reads its results whole and exact.
  const preface = row.edited && row.call_key === null ? prefaceOfEdit(row) : '';
  const isCut = ending.whole !== undefined || preface.length + text.length > MAX_RESULT_CHARS;
  const hint = isCut && ending.canReadMore ? readMoreHint(`${row.run_id}-${row.step}`) : '';
  const result = cutMiddle(preface + text, MAX_RESULT_CHARS - hint.length) + hint;
  const workspace = ending.workspace && pack(ending.workspace);
  if (workspace) change.update({ workspace });
  await releaseStep(change, row, {
    ...noted,
    status,
    workspace,
    result: pack(result),
    is_verbatim: ending.isVerbatim && result === ending.text ? 1 : 0,
    whole_blob: ending.whole ? pack(ending.whole) : null,
    whole_result: isCut && !ending.whole ? pack(text) : null,
    output: ending.output ? pack(ending.output.value) : null,
    images: ending.images?.length ? pack(ending.images) : null,
    // A made-up result settles nothing: a replay must still know that the call may have gone out.
    // Nor does a failure that a replay may take up again.
    in_doubt: status === 'cancelled' ? row.in_doubt : mayHaveActed && row.call_key !== null ? doubt : null,
  });
  if (status === 'failed') {
    const { code = 'tool_error', text: message } = ending;
    await recordFailure(change, { kind: 'call', code, tool: unpack(row.name), message });
  }
  change.emit('tool.completed', {
    step: row.step,
    tool: unpack(row.name),
    status: shownStatusOf({ ...noted, status }),
    preview: cutMiddle(text, PREVIEW_CHARS),
  });
}

/** Gives a step the result of another run's call, which is not made again. With `workspace`, the run gets those files. */
export async function copyResult(
  change: RunChange,
  row: StepRow,
  from: StepRow,
  { workspace: files, ...noted }: Noted & { workspace?: WorkspaceState },
): Promise<void> {
  const { status, whole_blob, whole_result, output, images, is_verbatim } = from;
  const recorded = unpack(from.result) ?? '';
  // This run's model may have asked for the very arguments that the other's approver gave.
  const preface = from.edited && !row.edited ? prefaceOfEdit(from) : '';
  const text = recorded.startsWith(preface) ? recorded.slice(preface.length) : recorded;
  const workspace = files ? pack(files) : null;
  if (workspace) change.update({ workspace });
  const result = { result: pack(text), whole_blob, whole_result, output, images, is_verbatim };
  await releaseStep(change, row, { ...noted, ...result, status, workspace, reused: 1, in_doubt: null });
  change.emit('tool.completed', {
    step: row.step,
    tool: unpack(row.name),
    status: shownStatusOf({ ...noted, status }),
    preview: `The result of step ${from.step} of ${from.run_id} was reused.`,
  });
}

export async function writeStep(
  change: RunChange,
  { step }: { step: number },
  patch: StepPatch,
): Promise<void> {
  await updateRows(change.db, 'steps', { run_id: change.run.id, step }, patch);
}

/** The calls of a batch share one approval. */
export async function tieToApproval(change: RunChange, steps: number[], approval_id: string): Promise<void> {
  await change.db
    .updateTable('steps')
    .set({ approval_id })
    .where('run_id', '=', change.run.id)
    .where('step', 'in', steps)
    .execute();
}
