// A backtest's figures in sentences, for the command line and the console.
import { count, oneLine, percent, usd, usdLimit } from '../client/format.js';
import type { Backtest, BacktestInfo, BacktestRun } from '../client/index.js';

const SIGNIFICANT = 0.05;

export function describeTried({
  agent,
  model,
  instructions,
  has_candidate,
}: Omit<BacktestInfo, 'summary'>): string {
  const changes = [
    has_candidate && 'from a candidate config',
    model && `on ${model}`,
    instructions && `with "${oneLine(instructions, 40)}"`,
  ];
  return `${agent ?? 'each run’s agent'} ${changes.filter(Boolean).join(' ') || 'as deployed'}`;
}

export function describeJudgement({
  same_meaning,
  better,
  reason,
}: NonNullable<BacktestRun['judgement']>): string {
  const preferred = better === 'neither' ? 'neither is better' : `the ${better} is better`;
  return `Model-labelled: ${same_meaning ? 'the same' : 'another'} meaning, and ${preferred}. ${oneLine(reason, 300)}`;
}

/** The sentences under each heading. A heading with nothing to say has none. */
export function figuresOf(backtest: Backtest): Record<string, string[]> {
  return {
    People: describePeople(backtest),
    Control: describeControl(backtest),
    Judge: describeJudge(backtest),
    ...describeCosts(backtest),
  };
}

function describePeople({ people: { corrected, good, bad }, judge }: Backtest): string[] {
  const judged = judge?.runs ? `, and ${bad.judged_better} got a better answer (model-labelled)` : '';
  return [
    corrected.runs > 0 &&
      `Of ${count(corrected.runs, 'run')} that an approver corrected, it now gets ${corrected.now_right} right.`,
    good.runs > 0 && `Of ${count(good.runs, 'run')} rated good, ${good.changed} changed.`,
    bad.runs > 0 && `Of ${count(bad.runs, 'run')} rated bad, ${bad.changed} changed${judged}.`,
  ].filter((sentence) => sentence !== false);
}

function describeControl({ control }: Backtest): string[] {
  if (!control) return [];
  const { runs, candidate_rate, control_rate, p_value } = control;
  if (candidate_rate === null || control_rate === null)
    return [
      'No run was repeated with the unchanged agent. Only one whose rehearsal asked a model is, within the cap.',
    ];
  const p = p_value < 0.001 ? 'p < 0.001' : `p = ${Number(p_value.toPrecision(2))}`;
  return [
    `Over ${count(runs, 'run')}, the candidate differs from the original in ${percent(candidate_rate)}, and the unchanged agent in ${percent(control_rate)}.`,
    p_value < SIGNIFICANT ? `That gap is unlikely to be chance (${p}).` : `That could be chance (${p}).`,
  ];
}

function describeJudge({ judge, runs: all }: Backtest): string[] {
  if (!judge) return [];
  const { model, runs, unjudged, same_meaning, candidate_better, original_better } = judge;
  const cause = oneLine(all.find(({ judge_error }) => judge_error)?.judge_error ?? '', 300);
  return [
    `Model-labelled by ${model}, which compared ${count(runs, 'pair')} of answers that differ.`,
    ...(runs > 0
      ? [
          `Same meaning: ${same_meaning}. Candidate better: ${candidate_better}. Original better: ${original_better}.`,
        ]
      : []),
    ...(unjudged > 0 ? [`It failed to compare ${count(unjudged, 'pair')}. The first cause: ${cause}`] : []),
  ];
}

function describeCosts({ turns, run_cost_usd, cost_usd, budget }: Backtest): Record<string, string[]> {
  const [before, after, reused] = [turns.before, turns.after, turns.reused].map((each) =>
    each.toLocaleString('en'),
  );
  const spent = `The backtest cost ${usd(cost_usd)} of its ${usdLimit(budget.max_usd)}.`;
  if (turns.before + turns.after === 0) return { Cost: [spent] };
  return {
    Turns: [
      `${before} → ${after}${turns.reused > 0 ? `, of which ${reused} reused the original’s reply at no cost` : ''}`,
    ],
    Cost: [`${usd(run_cost_usd.before)} → ${usd(run_cost_usd.after)} for these runs. ${spent}`],
  };
}
