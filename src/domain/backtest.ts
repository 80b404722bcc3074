// A backtest rehearses many runs under a changed agent, and compares each rehearsal with its original.
import { z } from 'zod';
import { hasFilter } from './bulk.js';
import { Budget } from './budget.js';
import { JsonObject } from './json.js';
import { Candidate } from './rehearsal.js';
import { RunFilter, Submission } from './run.js';
import { RunStatus } from './status.js';
import { Failure, Name, PageLimit, Timestamp, idOf } from './scalars.js';
import { VerdictKind } from './step.js';

export const MAX_BACKTESTED = 10_000;

const CAP_HINT = 'required: the most that the whole backtest may spend, such as { "max_usd": 5 }';

export const NewBacktest = RunFilter.omit({ parent_run_id: true, rehearsal: true, agent: true })
  .extend({
    run_ids: z
      .array(z.string().max(256))
      .min(1)
      .max(MAX_BACKTESTED)
      .optional()
      .describe('In place of filters'),
    from_agent: Name.optional().describe('Only the runs of this agent. Default with filters: `agent`'),
    limit: z.int().min(1).max(MAX_BACKTESTED).default(100).describe('With filters: how many of the newest'),

    agent: Submission.shape.agent
      .optional()
      .describe('The agent to try. Default: each run’s own, as it is today'),
    model: Submission.shape.model,
    instructions: Submission.shape.instructions,
    candidate: Candidate.optional().describe('For an operator: parts of a config that is not deployed'),
    budget: z.strictObject({ max_usd: Budget.shape.max_usd.unwrap() }, CAP_HINT),

    reads: z
      .enum(['live', 'recorded'])
      .default('live')
      .describe('Whether a read that the original did not make is really made'),
    play_out: z
      .boolean()
      .default(false)
      .describe('Asks the model what it would do about a call that is newly denied, or no longer denied'),
    ignore: z
      .array(
        z.string().regex(/^[\w-]+(\.[^.]+)*$/, 'expected a tool, or a tool and its argument: "send.body"'),
      )
      .max(100)
      .default([])
      .describe('Tools and arguments that may differ without a run counting as changed'),
    control: z
      .boolean()
      .default(false)
      .describe('Also reruns the unchanged agent, to tell a change from chance'),
    judge: z
      .strictObject({
        model: Submission.shape.model.unwrap(),
        rubric: z.string().max(20_000).optional().describe('What makes one answer better than another'),
      })
      .optional()
      .describe('A model that compares answers which differ'),
    dry_run: z.boolean().default(false).describe('Only estimates the cost'),
  })
  .refine(
    ({ run_ids, from_agent, agent: _tried, ...filter }) => !run_ids || !(from_agent ?? hasFilter(filter)),
    'give run_ids or filters, and not both',
  );
export type NewBacktest = z.infer<typeof NewBacktest>;
/** A backtest as a client writes it. */
export type NewBacktestInput = z.input<typeof NewBacktest>;

/** What a backtest keeps of its request, once its runs have been chosen. */
export type BacktestSettings = Pick<
  NewBacktest,
  'agent' | 'model' | 'instructions' | 'reads' | 'play_out' | 'ignore' | 'control' | 'judge'
> & {
  /** What a run that asks a model is likely to cost, with its control and its judge. */
  expectedNanos?: number;
};

export const BacktestEstimate = z.object({
  runs: z.int().describe('How many runs would be rehearsed'),
  free_runs: z.int().describe('Those in which the model would be asked what it was asked before'),
  not_run: z.int().describe('Further runs that match, and are already known not to be rehearsable'),
  cost_usd: z.number().describe('If each other run takes as many tokens as its original did'),
  unpriced: z.boolean().describe('Some run needs a model with no price, and so would not be rehearsed'),
  warnings: z
    .array(z.string())
    .describe('What of the request would have no effect, or is not in the estimate'),
});
export type BacktestEstimate = z.infer<typeof BacktestEstimate>;

export const BacktestVerdict = z.enum(['same', 'changed', 'failed', 'not_run']);
export type BacktestVerdict = z.infer<typeof BacktestVerdict>;

export const Action = z.object({ tool: z.string(), arguments: JsonObject });
export type Action = z.infer<typeof Action>;

const beforeAndAfter = <Value extends z.ZodType>(value: Value) => z.object({ before: value, after: value });

export const Judgement = z.object({
  labelled_by: z.literal('model'),
  model: z.string(),
  same_meaning: z.boolean(),
  better: z.enum(['original', 'candidate', 'neither']),
  reason: z.string(),
});
export type Judgement = z.infer<typeof Judgement>;

/** How a rehearsal differs from its original. */
export const Comparison = z.object({
  actions: z
    .object({ added: z.array(Action), removed: z.array(Action) })
    .describe('Outside effects. One whose arguments have changed is in both lists. At most 100 each'),
  verdicts: z
    .array(Action.extend({ before: VerdictKind, after: VerdictKind, reason: z.string() }))
    .describe('The calls that both runs made, and that would now be allowed, asked about or denied instead'),
  status: beforeAndAfter(RunStatus)
    .nullable()
    .describe('Null until the rehearsal has ended, as are the rest'),
  error: Failure.nullable().describe('The rehearsal’s'),
  answers: beforeAndAfter(z.string().nullable())
    .extend({ differ: z.boolean(), is_structured: z.boolean() })
    .nullable()
    .describe('Each is cut to 2,000 characters. Only a structured one makes the run count as changed'),
  files: z
    .object({ added: z.array(z.string()), changed: z.array(z.string()), removed: z.array(z.string()) })
    .nullable()
    .describe('How the files at the end differ. At most 100 in all'),
  turns: beforeAndAfter(z.int()).extend({ reused: z.int() }).nullable(),
  cost_usd: beforeAndAfter(z.number()).nullable().describe('A reused reply costs nothing'),
  correction: z
    .enum(['now_right', 'still_wrong'])
    .nullable()
    .describe(
      'If an approver denied or edited a call of the original: whether the candidate needs no such help',
    ),
});
export type Comparison = z.infer<typeof Comparison>;

export const BacktestRun = z.object({
  run_id: z.string(),
  task: z.string(),
  rehearsal_id: z.string().nullable(),
  verdict: BacktestVerdict.nullable().describe('Null until it is known'),
  reason: z.string().nullable().describe('Why it was not run'),
  unpaid: z.boolean().describe('The reason is that the backtest could not pay for it'),
  ...Comparison.shape,
  score: z.number().nullable().describe('The mean of the original’s feedback'),
  control: z.object({ rehearsal_id: z.string(), verdict: BacktestVerdict.nullable() }).nullable(),
  judgement: Judgement.nullable(),
  judge_error: z.string().nullable().describe('Why answers that differ have no judgement'),
});
export type BacktestRun = z.infer<typeof BacktestRun>;

/** What the report counts a compared run by, beside its verdicts. */
export interface Tally extends Partial<Pick<Judgement, 'same_meaning' | 'better'>> {
  correction: Comparison['correction'];
  feedback: 'good' | 'bad' | null;
  isUnjudged?: true;
}

export const BacktestStatus = z.enum(['queued', 'running', 'completed', 'cancelled']);
export type BacktestStatus = z.infer<typeof BacktestStatus>;

export const BacktestInfo = z.object({
  id: z.string(),
  status: BacktestStatus,
  agent: z.string().nullable(),
  model: z.string().nullable(),
  instructions: z.string().nullable(),
  has_candidate: z.boolean(),
  key: z.string().describe('The name of the API key that started it'),
  budget: z.object({ max_usd: z.number() }),
  cost_usd: z.number().describe('With the control and the judge'),
  total: z.int().describe('How many runs it covers. It is done when `summary` adds up to this'),
  summary: z.object({ same: z.int(), changed: z.int(), failed: z.int(), not_run: z.int() }),
  turns: beforeAndAfter(z.int()).extend({ reused: z.int() }).describe('Of the runs that were compared'),
  run_cost_usd: beforeAndAfter(z.number()).describe('Of the runs that were compared'),
  control: z
    .object({
      runs: z.int().describe('Those for which both the candidate and the unchanged agent asked a model'),
      candidate_rate: z
        .number()
        .nullable()
        .describe('The share of them that the candidate changed or failed'),
      control_rate: z.number().nullable().describe('The share that the unchanged agent did'),
      p_value: z
        .number()
        .describe('How often chance alone would give a gap this wide (McNemar’s exact test)'),
    })
    .nullable(),
  judge: z
    .object({
      labelled_by: z.literal('model'),
      model: z.string(),
      runs: z.int().describe('Those whose answers differ, and that it has compared'),
      unjudged: z.int().describe('Those whose answers differ, and that it failed to compare'),
      same_meaning: z.int(),
      candidate_better: z.int(),
      original_better: z.int(),
    })
    .nullable(),
  people: z.object({
    corrected: z
      .object({ runs: z.int(), now_right: z.int() })
      .describe('Runs in which an approver denied or edited a call'),
    bad: z
      .object({ runs: z.int(), changed: z.int(), judged_better: z.int().nullable() })
      .describe('Runs with bad feedback. `judged_better` is model-labelled, and needs a judge'),
    good: z.object({ runs: z.int(), changed: z.int() }).describe('Runs with good feedback'),
  }),
  created_at: Timestamp,
  ended_at: Timestamp.nullable(),
});
export type BacktestInfo = z.infer<typeof BacktestInfo>;

export const Backtest = BacktestInfo.extend({
  runs: z.array(BacktestRun).describe('A page of them, oldest first'),
  next_cursor: z.string().nullable(),
});
export type Backtest = z.infer<typeof Backtest>;

export const BacktestQuery = z.strictObject({
  verdict: BacktestVerdict.optional().describe('Only these runs are listed'),
  run_id: idOf('run').optional().describe('Only this run is listed'),
  limit: z.coerce.number().int().min(0).max(1000).default(1000).describe('Of the runs that are listed'),
  cursor: idOf('run').optional(),
  wait: z.coerce.number().min(0).max(3600).default(0).describe('Seconds to hold while it has not ended'),
});
export type BacktestQuery = z.infer<typeof BacktestQuery>;

export const BacktestListQuery = z.strictObject({ limit: PageLimit, cursor: idOf('bkt').optional() });
export type BacktestListQuery = z.infer<typeof BacktestListQuery>;
