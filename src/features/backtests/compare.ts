// Sets a rehearsal beside its original.
import { isDeepStrictEqual } from 'node:util';
import { type MadeAction, diffActions } from '../../domain/actions.js';
import type { Action, BacktestVerdict, Comparison } from '../../domain/backtest.js';
import { nanosToUsd } from '../../domain/money.js';
import { ORIGINAL_CANCELLED } from '../../domain/rehearsal.js';
import { cutMiddle } from '../../domain/text.js';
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

export async function compare(
  store: Store,
  config: Config,
  { original, rehearsal, ignore }: { original: RunRow; rehearsal: RunRow; ignore: string[] },
): Promise<Compared> {
  const { db } = store;
  const [before, after] = [
    await loadCalls(db, config, original.id),
    await loadCalls(db, config, rehearsal.id),
  ];
  const actions = diffActions(actionsIn(before), actionsIn(after), ignore);
  const verdicts = changedVerdicts(before, after);
  const answers = await compareAnswers(db, original, rehearsal);
  const { error_code: code } = rehearsal;
  const endsAlike =
    rehearsal.status === 'completed'
      ? original.status === 'completed'
      : code === (original.status === 'cancelled' ? ORIGINAL_CANCELLED : original.error_code);
  const hasFailed = rehearsal.status !== 'completed' && !endsAlike;
  const differences = actions.added.length + actions.removed.length + verdicts.length;
  const hasChanged = !endsAlike || differences > 0 || (answers.differ && answers.is_structured);

  const comparison: Comparison = {
    actions: { added: actions.added.slice(0, MAX_LISTED), removed: actions.removed.slice(0, MAX_LISTED) },
    verdicts: verdicts.slice(0, MAX_LISTED),
    status: { before: original.status, after: rehearsal.status },
    error: code === null ? null : { code, message: unpack(rehearsal.error_message) ?? '' },
    answers,
    files: await compareFiles(store, original, rehearsal),
    turns: {
      before: await countTurns(db, original),
      after: rehearsal.turns,
      reused: await countTurns(db, rehearsal, 1),
    },
    cost_usd: { before: nanosToUsd(original.cost_nanos), after: nanosToUsd(rehearsal.cost_nanos) },
    correction: correctionOf(before, after, { ...actions, hasFailed }),
  };
  return { verdict: hasFailed ? 'failed' : hasChanged ? 'changed' : 'same', comparison };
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
  const byId = new Map(before.map((call) => [call.id, call]));
  return after.flatMap(({ counterpart, verdict, tool, proposed, reason }) => {
    const was = byId.get(counterpart ?? '')?.verdict;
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

/** A replay's own count leaves out the turns that it took over, so the steps are counted. */
async function countTurns(db: Db, run: RunRow, reused?: 1): Promise<number> {
  const { turns } = await db
    .selectFrom('steps')
    .select((eb) => eb.fn.countAll<number>().as('turns'))
    .where((eb) => eb.and({ run_id: run.id, kind: 'model', status: 'completed', reused }))
    .where('purpose', 'in', ['turn', 'cli'])
    .where((eb) => eb('epoch', '>', 0).or('reused', '=', 1))
    .executeTakeFirstOrThrow();
  return turns;
}

/**
 * The candidate gets a run right if it does not propose what an approver denied or edited, or its policy now denies
 * that, and if it does with those tools exactly what the original did in the end.
 */
function correctionOf(
  before: RecordedCall[],
  after: RecordedCall[],
  { added, removed, hasFailed }: { added: Action[]; removed: Action[]; hasFailed: boolean },
): Comparison['correction'] {
  const corrected = before.filter(({ correction }) => correction !== null);
  if (corrected.length === 0) return null;
  const isRepeated = (wrong: RecordedCall) =>
    after.some(
      ({ tool, proposed, verdict }) =>
        tool === wrong.tool && verdict !== 'deny' && isDeepStrictEqual(proposed, wrong.proposed),
    );
  const differs = ({ tool }: RecordedCall) => [...added, ...removed].some((action) => action.tool === tool);
  return hasFailed || corrected.some((wrong) => isRepeated(wrong) || differs(wrong))
    ? 'still_wrong'
    : 'now_right';
}
