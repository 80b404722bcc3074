// Sets a rehearsal beside its original.
import { isDeepStrictEqual } from 'node:util';
import { type MadeAction, diffActions } from '../../domain/actions.js';
import type { BacktestVerdict, Comparison } from '../../domain/backtest.js';
import { nanosToUsd } from '../../domain/money.js';
import { ORIGINAL_CANCELLED } from '../../domain/rehearsal.js';
import { cutMiddle } from '../../domain/text.js';
import type { WaitReason } from '../../domain/wait.js';
import { type Config, type RecordedCall, findStep, loadCalls, outputOf } from '../../kernel/index.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';

const MAX_LISTED = 100;
const MAX_ANSWER_CHARS = 2000;

export interface Compared {
  verdict: Exclude<BacktestVerdict, 'not_run'>;
  comparison: Comparison;
}

/** A run's answer, as a value if it has an output schema or a strategy that returns one. */
export async function answerOf(
  db: Db,
  run: RunRow,
): Promise<{ value: unknown; isStructured: boolean } | undefined> {
  const step = run.status === 'completed' && (await findStep(db, run.id, run.answer_step ?? 0));
  return step ? { value: outputOf(step), isStructured: step.output !== null } : undefined;
}

export function textOfAnswer({ value }: { value: unknown }): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

interface Pair {
  original: RunRow;
  rehearsal: RunRow;
  ignore: string[];
  /** Tools whose calls are actions on both sides, though the original may have taken them for reads. */
  outside: string[];
}

export async function compare(
  store: Store,
  config: Config,
  { original, rehearsal, ignore, outside }: Pair,
): Promise<Compared> {
  const { db } = store;
  const before = (await loadCalls(db, config, original.id)).map((call) =>
    call.isMade && outside.includes(call.tool) ? { ...call, isAction: true } : call,
  );
  const after = await loadCalls(db, config, rehearsal.id);
  const actions = diffActions(actionsIn(before), actionsIn(after), ignore);
  const verdicts = changedVerdicts(before, after);
  const answers = await compareAnswers(db, original, rehearsal);
  const { error_code: code } = rehearsal;
  const endsAlike =
    rehearsal.status === 'completed'
      ? original.status === 'completed'
      : (await codesLike(db, original)).includes(code);
  const hasFailed = rehearsal.status !== 'completed' && !endsAlike;
  const differences = actions.added.length + actions.removed.length + verdicts.length;
  const hasChanged = !endsAlike || differences > 0 || (answers.differ && answers.is_structured);
  const turns = await countTurns(db, rehearsal);

  const comparison: Comparison = {
    actions: { added: actions.added.slice(0, MAX_LISTED), removed: actions.removed.slice(0, MAX_LISTED) },
    verdicts: verdicts.slice(0, MAX_LISTED),
    status: { before: original.status, after: rehearsal.status },
    error: code === null ? null : { code, message: unpack(rehearsal.error_message) ?? '' },
    answers,
    files: await compareFiles(store, original, rehearsal),
    turns: { before: (await countTurns(db, original)).all, after: turns.all, reused: turns.reused },
    cost_usd: { before: nanosToUsd(original.cost_nanos), after: nanosToUsd(rehearsal.cost_nanos) },
    correction: correctionOf(before, after, { ignore, hasFailed }),
  };
  return { verdict: hasFailed ? 'failed' : hasChanged ? 'changed' : 'same', comparison };
}

/** The errors with which a rehearsal stops as its original did. A rehearsal fails where a real run waits for money. */
async function codesLike(db: Db, original: RunRow): Promise<(string | null)[]> {
  if (original.status !== 'cancelled') return [original.error_code];
  const lastWait = await db
    .selectFrom('events')
    .select('data')
    .where('run_id', '=', original.id)
    .where('type', 'in', ['run.waiting', 'run.resumed'])
    .orderBy('id', 'desc')
    .limit(1)
    .executeTakeFirst();
  const { waiting_for = [] }: { waiting_for?: WaitReason[] } = unpack(lastWait?.data ?? null) ?? {};
  return waiting_for.includes('budget') ? [ORIGINAL_CANCELLED, 'budget_exceeded'] : [ORIGINAL_CANCELLED];
}

function actionsIn(calls: RecordedCall[]): MadeAction[] {
  return calls
    .filter(({ isAction }) => isAction)
    .map(({ tool, arguments: args, proposed, isEdited }) => ({
      tool,
      arguments: args ?? {},
      given: isEdited ? null : proposed,
    }));
}

function changedVerdicts(before: RecordedCall[], after: RecordedCall[]): Comparison['verdicts'] {
  const left = new Map(before.map((call) => [call.id, call]));
  const twins = new Map<RecordedCall, RecordedCall>();
  const pair = (call: RecordedCall, twin: RecordedCall | undefined) => {
    if (twin) twins.set(call, twin);
    if (twin) left.delete(twin.id);
  };
  for (const call of after) pair(call, left.get(call.counterpart ?? ''));
  // A call with other arguments stands for a call of its tool that is left over: if it can, one with its verdict.
  for (const needsSameVerdict of [true, false])
    for (const call of after.filter((each) => each.verdict && !twins.has(each))) {
      const fits = ({ tool, verdict }: RecordedCall) =>
        tool === call.tool && (needsSameVerdict ? verdict === call.verdict : verdict !== null);
      pair(call, [...left.values()].find(fits));
    }
  return after.flatMap((call) => {
    const { verdict, tool, proposed, reason } = call;
    const was = twins.get(call)?.verdict;
    return was && verdict && was !== verdict
      ? [{ tool, arguments: proposed ?? {}, before: was, after: verdict, reason }]
      : [];
  });
}

async function compareAnswers(db: Db, original: RunRow, rehearsal: RunRow) {
  const [before, after] = [await answerOf(db, original), await answerOf(db, rehearsal)];
  const shown = (answer: typeof before) =>
    answer ? cutMiddle(textOfAnswer(answer), MAX_ANSWER_CHARS) : null;
  return {
    before: shown(before),
    after: shown(after),
    differ: !isDeepStrictEqual(before?.value, after?.value),
    is_structured: before?.isStructured === true || after?.isStructured === true,
  };
}

async function compareFiles(
  { blobs }: Store,
  original: RunRow,
  rehearsal: RunRow,
): Promise<Comparison['files']> {
  const snapshotOf = ({ workspace }: RunRow) => new Snapshot(blobs, unpack(workspace).tree);
  const files = { added: [] as string[], changed: [] as string[], removed: [] as string[] };
  let count = 0;
  for await (const { names, before, after } of snapshotOf(original).differences(snapshotOf(rehearsal))) {
    // Two commits of the same files differ by their times.
    if ((after ?? before)?.kind === 'dir' || names.includes('.git')) continue;
    files[before && after ? 'changed' : after ? 'added' : 'removed'].push(names.join('/'));
    if (++count === MAX_LISTED) break;
  }
  return files;
}

/** With those of its sub-agents. A replay's own count leaves out the turns that it took over, so steps are counted. */
async function countTurns(db: Db, { id }: RunRow): Promise<{ all: number; reused: number }> {
  const runs = db.selectFrom('runs').select('id');
  const turns = await db
    .selectFrom('steps')
    .select('reused')
    .where('run_id', 'in', runs.where('id', '=', id).unionAll(runs.where('root_run_id', '=', id)))
    .where((eb) => eb.and({ kind: 'model', status: 'completed' }))
    .where('purpose', 'in', ['turn', 'cli'])
    .where((eb) => eb('epoch', '>', 0).or('reused', '=', 1))
    .execute();
  return { all: turns.length, reused: turns.filter(({ reused }) => reused).length };
}

/**
 * The candidate gets a run right if it does not propose what an approver denied or edited, or its policy now denies
 * that, and if it does with those tools exactly what the original did in the end. It must not act through a tool that
 * the original never called, which may be the same deed under another name.
 */
function correctionOf(
  before: RecordedCall[],
  after: RecordedCall[],
  { ignore, hasFailed }: { ignore: string[]; hasFailed: boolean },
): Comparison['correction'] {
  const corrected = before.filter(({ correction }) => correction !== null);
  if (corrected.length === 0) return null;
  const isRepeated = (wrong: RecordedCall) =>
    after.some(
      ({ tool, proposed, verdict }) =>
        tool === wrong.tool && verdict !== 'deny' && isDeepStrictEqual(proposed, wrong.proposed),
    );
  // What an approver has corrected counts here, whatever is ignored elsewhere.
  const isCorrected = (path: string) => {
    const [name, argument] = path.split('.');
    return corrected.some(
      ({ tool, isEdited, proposed, arguments: args }) =>
        tool === name &&
        (!argument || (isEdited && !isDeepStrictEqual(proposed?.[argument], args?.[argument]))),
    );
  };
  const stillIgnored = ignore.filter((path) => !isCorrected(path));
  const { added, removed } = diffActions(actionsIn(before), actionsIn(after), stillIgnored);
  const differs = ({ tool }: RecordedCall) => [...added, ...removed].some((action) => action.tool === tool);
  const usesNewTool = added.some((action) => !before.some(({ tool }) => tool === action.tool));
  return hasFailed || usesNewTool || corrected.some((wrong) => isRepeated(wrong) || differs(wrong))
    ? 'still_wrong'
    : 'now_right';
}
