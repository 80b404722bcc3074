import { z } from 'zod';
import { JsonObject } from './json.js';
import { Failure, Timestamp } from './scalars.js';

/** A longer result of a tool loses its middle before the model sees it. */
export const MAX_RESULT_CHARS = 64_000;

/** `cancelled` is what an open step gets when its run ends. */
export const StepStatus = z.enum(['pending', 'running', 'completed', 'failed', 'denied', 'cancelled']);
export type StepStatus = z.infer<typeof StepStatus>;

/** A call that a rehearsal has held is stored as `completed`, since the run goes on as though it were. */
export const ShownStatus = z.enum([...StepStatus.options, 'held']);
export type ShownStatus = z.infer<typeof ShownStatus>;

export const VerdictKind = z.enum(['allow', 'ask', 'deny']);
export type VerdictKind = z.infer<typeof VerdictKind>;

/** Why a model step was made. */
export const Purpose = z.enum(['turn', 'summary', 'judge', 'cli']);
export type Purpose = z.infer<typeof Purpose>;

/** Whether the step has a result. A tool's error counts as one, since the model has read it. */
export function isFinished(step: { kind: 'model' | 'tool'; status: ShownStatus }): boolean {
  if (step.kind === 'model') return step.status === 'completed';
  return ['completed', 'failed', 'denied', 'held'].includes(step.status);
}

const common = {
  step: z.int(),
  name: z.string(),
  status: ShownStatus,
  attempts: z.int(),
  reused: z.boolean().describe('Taken from the original run: not executed or charged again'),
  original: z
    .object({ run_id: z.string(), step: z.int() })
    .nullable()
    .describe('In a rehearsal: the same step of the original, if that has one'),
  started_at: Timestamp.nullable(),
  ended_at: Timestamp.nullable(),
};

const ModelStep = z.object({
  kind: z.literal('model'),
  ...common,
  purpose: Purpose,
  caller_step: z.int().nullable().describe('The coding CLI’s session that made the call'),
  messages: z.array(z.string()).describe('The input and the notices that this call was the first to see'),
  status_text: z.string().nullable().describe('The status that came after them'),
  text: z.string().nullable(),
  reply: JsonObject.nullable().describe('All that the provider sent'),
  error: Failure.nullable(),
  cost_usd: z.number(),
  unpriced: z.boolean().describe('Its cost is not in `cost_usd`, as the model has no price'),
});

const ToolStep = z.object({
  kind: z.literal('tool'),
  ...common,
  arguments: JsonObject.nullable().describe('As sent, once the call is; null if they were not valid'),
  result: z.string().nullable().describe('As the model sees it'),
  snapshot: z.string().nullable().describe('The hash of the workspace after the call, if it used it'),
  result_cut: z.boolean().describe('The whole result is at `/v1/runs/{id}/steps/{step}/result`'),
  idempotency_key: z.string().nullable(),
  child_run_id: z.string().nullable().describe('The sub-agent that it started'),
  caller_step: z.int().nullable().describe('The script that made the call'),
  key: z.string().nullable().describe('What the run’s strategy calls this step'),
  title: z
    .string()
    .nullable()
    .describe('The strategy’s name for the sub-agent that it starts, such as its role and subtask'),
  verdict: VerdictKind.nullable().describe('In a rehearsal: what a real run would have done about the call'),
  verdict_reason: z.string().nullable(),
});

export const Step = z.discriminatedUnion('kind', [ModelStep, ToolStep]);
export type Step = z.infer<typeof Step>;

/** The `turn_step` of the calls that come before a run's first turn. */
export const OPENING_TURN = 0;

/** A number past any step's, and the most that a column holds. */
export const AFTER_EVERY_STEP = 2 ** 31 - 1;
