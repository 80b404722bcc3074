// A trial is one run's part in a backtest: its rehearsal, then any control and judge, then the comparison.
import { Injectable } from '@nestjs/common';
import type { Updateable } from 'kysely';
import { isOutside } from '../../domain/definition.js';
import type { BacktestVerdict, Tally } from '../../domain/backtest.js';
import { GOOD_SCORE } from '../../domain/feedback.js';
import { Refusal } from '../../domain/refusal.js';
import type { RehearsalTerms } from '../../domain/rehearsal.js';
import { hasEnded } from '../../domain/run.js';
import { type Frozen, Rehearsals, definitionOf, readRuns } from '../../kernel/index.js';
import { Store, type Transaction } from '../../platform/store/store.js';
import {
  type BacktestRow,
  type BacktestRunRow,
  type RunRow,
  type Tables,
  pack,
  unpack,
} from '../../platform/store/tables.js';
import { answerOf, compare, textOfAnswer } from './compare.js';
import { isLikelyFree } from './estimate.js';
import { createJudgeRun, readJudgement } from './judge.js';
import { type Experiment, Preparer } from './prepare.js';

export const CANCELLED = 'The backtest was cancelled.';
const OUT_OF_MONEY = 'The backtest’s cap was reached before its turn.';
const COULD_NOT_PAY = 'The backtest could not pay for it';

export const isLackOfMoney = (reason: string) => reason === OUT_OF_MONEY || reason.startsWith(COULD_NOT_PAY);

type Part = 'rehearsal_id' | 'control_id' | 'judge_id';
/** Stores a run, and returns its id. */
type Creator = (tx: Transaction) => Promise<string>;

export interface Trial extends Experiment {
  backtest: BacktestRow;
  row: BacktestRunRow;
}

/** The group in which a backtest's controls draw on allowances, apart from its other rehearsals. */
export const controlsOf = (backtestId: string) => `controls of ${backtestId}`;

@Injectable()
export class Trials {
  constructor(
    private readonly store: Store,
    private readonly rehearsals: Rehearsals,
    private readonly preparer: Preparer,
  ) {}

  /** Takes a trial as far as it can go without waiting. Returns whether it is done. It is safe to repeat. */
  async advance(trial: Trial): Promise<boolean> {
    const [original] = await readRuns(this.store.db, [trial.row.run_id]);
    // Its row has been deleted with it.
    if (!original) return true;
    try {
      const rehearsal = await this.#runOf(trial, 'rehearsal_id', () => this.#rehearse(trial, original));
      if (rehearsal && !hasEnded(rehearsal)) return false;
      requireComparable(trial, rehearsal);
      const control = await this.#runOf(trial, 'control_id', () => this.#control(trial, original, rehearsal));
      const judged = await this.#runOf(trial, 'judge_id', () => this.#judge(trial, original, rehearsal));
      if ([control, judged].some((run) => run && !hasEnded(run))) return false;
      await this.#conclude(trial, { original, rehearsal, control, judged });
    } catch (error) {
      if (!(error instanceof Refusal) || error.status >= 500) throw error;
      await this.giveUp(trial, error.message);
    }
    return true;
  }

  giveUp(trial: Trial, reason: string): Promise<void> {
    return this.#finish(trial, { verdict: 'not_run', reason: pack(reason) });
  }

  /** The run that plays this part, as it stands once it can go no further by itself. `plan` may say to make none. */
  async #runOf(
    trial: Trial,
    part: Part,
    plan: () => Promise<Creator | undefined>,
  ): Promise<RunRow | undefined> {
    const { backtest, row } = trial;
    const create = row[part] === null && !backtest.is_cancelled && (await plan());
    const id = create ? await this.store.transact((tx) => createOnce(tx, trial, part, create)) : row[part];
    if (id === null) return undefined;
    let [run] = await readRuns(this.store.db, [id]);
    if (run && !hasEnded(run) && !unpack(run.recovery)?.hasWorkflow) {
      await this.rehearsals.advance(id);
      [run] = await readRuns(this.store.db, [id]);
    }
    if (run) await this.#noteMoney(backtest, run);
    return run;
  }

  async #noteMoney(backtest: BacktestRow, run: RunRow): Promise<void> {
    const { db } = this.store;
    if (backtest.is_out_of_money || !unpack(run.recovery)?.purseFault) return;
    // A model with no price is refused by the purse however much is left.
    if (!(await definitionOf(db, run)).model.price) return;
    backtest.is_out_of_money = 1;
    await db.updateTable('backtests').set({ is_out_of_money: 1 }).where('id', '=', backtest.id).execute();
  }

  async #rehearse(trial: Trial, original: RunRow) {
    const { backtest, config } = trial;
    const frozen = await this.preparer.candidateFor(trial, original);
    const before = await definitionOf(this.store.db, original);
    if (backtest.is_out_of_money && !isLikelyFree(config, before, frozen.definition))
      throw new Refusal('invalid_request', OUT_OF_MONEY);
    await this.preparer.requireBlobs(original);
    const candidate = backtest.candidate === null ? undefined : backtest.id;
    return this.#creator(trial, original, frozen, {
      reusesReplies: true,
      allowanceGroup: backtest.id,
      candidate,
    });
  }

  /** A rehearsal that has asked no model has left nothing to chance. */
  async #control(trial: Trial, original: RunRow, rehearsal: RunRow) {
    const { backtest, settings } = trial;
    if (!settings.control || rehearsal.model_calls === 0 || backtest.is_out_of_money) return undefined;
    const frozen = await this.preparer.controlFor(trial, original).catch((error: unknown) => {
      if (!(error instanceof Refusal)) throw error;
    });
    if (!frozen) return undefined;
    // If the candidate says that a deployed read changes something, the control must not make it either.
    const outside = outsideToolsOf(trial);
    const tools = frozen.definition.tools.map((tool) =>
      tool.effect === 'read' && outside.includes(tool.name) ? { ...tool, effect: 'external' as const } : tool,
    );
    const held = { ...frozen, definition: { ...frozen.definition, tools } };
    return this.#creator(trial, original, held, { allowanceGroup: controlsOf(backtest.id) });
  }

  #creator({ backtest, settings }: Trial, original: RunRow, frozen: Frozen, own: RehearsalTerms) {
    const terms = {
      ...own,
      playsOutVerdicts: settings.play_out,
      hasOnlyRecordedReads: settings.reads === 'recorded',
    };
    return (tx: Transaction) => this.rehearsals.create(tx, original, { frozen, terms, purseId: backtest.id });
  }

  async #judge({ backtest, settings: { judge }, config }: Trial, original: RunRow, rehearsal: RunRow) {
    const { db } = this.store;
    if (!judge || backtest.is_out_of_money) return undefined;
    const [before, after] = [await answerOf(db, original), await answerOf(db, rehearsal)];
    const answers = before && after && { before: textOfAnswer(before), after: textOfAnswer(after) };
    if (!answers || answers.before === answers.after) return undefined;
    return (tx: Transaction) =>
      createJudgeRun(tx, config, { judge, original, answers, purseId: backtest.id });
  }

  async #conclude(
    trial: Trial,
    runs: { original: RunRow; rehearsal: RunRow; control: RunRow | undefined; judged: RunRow | undefined },
  ): Promise<void> {
    const { store } = this;
    const { config, settings } = trial;
    const { original, rehearsal, control, judged } = runs;
    const outside = outsideToolsOf(trial);
    const beside = (run: RunRow) =>
      compare(store, config, { original, rehearsal: run, ignore: settings.ignore, outside });
    const { verdict, comparison } = await beside(rehearsal);
    let controlVerdict: BacktestVerdict | undefined;
    if (control)
      controlVerdict = whyNotComparable(trial, control) ? 'not_run' : (await beside(control)).verdict;
    const model = settings.judge?.model ?? '';
    const judgement = judged && (await readJudgement(store.db, { judged, original, model }));
    const { before = null, after = null, differ } = comparison.answers ?? {};
    const isUnjudged = settings.judge && !judgement && differ && before !== null && after !== null;
    const tally: Tally = {
      isUnjudged: isUnjudged || undefined,
      correction: comparison.correction,
      feedback: original.score === null ? null : original.score >= GOOD_SCORE ? 'good' : 'bad',
      same_meaning: judgement?.same_meaning,
      better: judgement?.better,
    };
    await this.#finish(trial, {
      verdict,
      control_verdict: controlVerdict,
      comparison: pack(comparison),
      judgement: isUnjudged ? pack(whyUnjudged(trial, judged)) : judgement && pack(judgement),
      tally: pack(tally),
      turns_before: comparison.turns?.before,
      turns_after: comparison.turns?.after,
      turns_reused: comparison.turns?.reused,
      nanos_before: original.cost_nanos,
      nanos_after: rehearsal.cost_nanos,
    });
  }

  #finish({ row }: Trial, outcome: Updateable<Tables['backtest_runs']>): Promise<void> {
    return update(this.store, row, { ...outcome, stage: 'done' });
  }
}

/** Returns the id of the part's run, which another worker may have stored first. A cancelled backtest gets no more. */
async function createOnce(
  tx: Transaction,
  { backtest, row }: Trial,
  part: Part,
  create: Creator,
): Promise<string | null> {
  await tx.lockName(backtest.id);
  const stored = await tx.db
    .selectFrom('backtest_runs')
    .innerJoin('backtests', 'backtests.id', 'backtest_id')
    .select([part, 'stage', 'is_cancelled'])
    .where((eb) => eb.and({ backtest_id: backtest.id, run_id: row.run_id }))
    .executeTakeFirst();
  if (!stored) return null;
  backtest.is_cancelled = stored.is_cancelled;
  if (stored[part] !== null || stored.stage === 'done' || stored.is_cancelled) return stored[part];
  const id = await create(tx);
  await update(tx, row, { [part]: id, stage: 'live' });
  return id;
}

async function update(
  { db }: Pick<Transaction, 'db'>,
  { backtest_id, run_id }: BacktestRunRow,
  patch: Updateable<Tables['backtest_runs']>,
): Promise<void> {
  await db
    .updateTable('backtest_runs')
    .set(patch)
    .where((eb) => eb.and({ backtest_id, run_id }))
    .where('stage', '!=', 'done')
    .execute();
}

/** The tools that the candidate declares to have an outside effect. */
function outsideToolsOf({ backtest }: Trial): string[] {
  return Object.entries(unpack(backtest.candidate)?.tools ?? {}).flatMap(([name, { effect }]) =>
    isOutside(effect) ? name : [],
  );
}

function whyUnjudged({ backtest }: Trial, judged: RunRow | undefined): string {
  if (judged) return unpack(judged.error_message) ?? 'The judge gave no opinion.';
  return backtest.is_cancelled ? CANCELLED : OUT_OF_MONEY;
}

function requireComparable(trial: Trial, rehearsal: RunRow | undefined): asserts rehearsal {
  const reason = whyNotComparable(trial, rehearsal);
  if (reason) throw new Refusal('invalid_request', reason);
}

/** A rehearsal that was cut short says nothing of the candidate. */
function whyNotComparable({ backtest }: Trial, run: RunRow | undefined): string | undefined {
  if (!run || run.status === 'cancelled' || (backtest.is_cancelled && run.error_code === 'restored'))
    return backtest.is_cancelled ? CANCELLED : `Its rehearsal was ${run ? 'cancelled' : 'deleted'}.`;
  const fault = unpack(run.recovery)?.purseFault;
  return fault && `${COULD_NOT_PAY}: ${fault}.`;
}
