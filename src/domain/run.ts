import { z } from 'zod';
import { Budget } from './budget.js';
import { Overrides } from './definition.js';
import { Mode } from './environment.js';
import { JsonObject } from './json.js';
import { Failure, Name, PageLimit, Timestamp, idOf } from './scalars.js';
import { OnBusy } from './thread.js';
import { RunWait, WaitReason } from './wait.js';
import { FileInfo } from './workspace.js';

export const RunStatus = z.enum(['queued', 'running', 'waiting', 'completed', 'failed', 'cancelled']);
export type RunStatus = z.infer<typeof RunStatus>;

export const LIVE_STATUSES: RunStatus[] = ['queued', 'running', 'waiting'];

export function hasEnded(run: { status: RunStatus }): boolean {
  return !LIVE_STATUSES.includes(run.status);
}

const MAX_LABELS = 32;

const Labels = z
  .record(Name, z.union([z.string().max(256), z.number(), z.boolean()]))
  .refine((labels) => Object.keys(labels).length <= MAX_LABELS, `at most ${MAX_LABELS} labels`);
export type Labels = z.infer<typeof Labels>;

const Input = z.string().regex(/\S/, 'must not be blank');

export const Submission = z.strictObject({
  agent: z.string().min(1).max(256),
  input: Input.describe('The task'),
  thread_id: z.string().max(256).optional().describe('Continues that thread’s transcript and workspace'),
  on_busy: OnBusy.optional().describe('If the thread has a live run. Default: `enqueue`'),
  start_at: z.iso
    .datetime({ offset: true, error: 'expected a time with its zone, such as 2030-01-31T09:00:00Z' })
    .optional()
    .describe('The run stays `queued` until then, at most a year from now'),
  ...Overrides.shape,
  mode: Mode.optional().describe('No looser than the agent’s. Default: the thread’s, or else the agent’s'),
  files: z.record(z.string(), z.string()).optional().describe('Text to put in the workspace, by path'),
  images: z
    .array(z.string())
    .max(20)
    .optional()
    .describe('Shown to the model: each a `data:` URL, or the path of a file in the workspace'),
  context: JsonObject.optional().describe('Reaches tools and replays, never the model'),
  metadata: Labels.optional().describe('Labels to filter runs by'),
});
export type Submission = z.infer<typeof Submission>;

export const Message = z.strictObject({ input: Input.describe('The model sees it at its next turn') });

export const Effects = z
  .enum(['ask', 'reuse', 'repeat'])
  .describe(
    'For an `external` call that the original, or another replay of it, has already made. Default: `ask`',
  );
export type Effects = z.infer<typeof Effects>;

export const ReplayRequest = z.strictObject({
  agent: Submission.shape.agent.optional().describe('In place of the original’s, as after a rename'),
  effects: Effects.optional(),
  from_step: z.int().min(1).optional().describe('The first step to do again; default: the first unfinished'),
  input: Input.optional().describe('A message for the first new model call'),
  model: Overrides.shape.model,
  budget: Overrides.shape.budget,
  mode: Submission.shape.mode,
});
export type ReplayRequest = z.infer<typeof ReplayRequest>;

export const Run = z.object({
  id: z.string(),
  agent: z.string(),
  task: z.string().describe('The first 200 characters of its input'),
  model: z.string(),
  thread_id: z.string(),
  mode: Mode,
  status: RunStatus,
  waiting_for: z.array(WaitReason),
  waits: z.array(RunWait).describe('Everything that holds it up, in its sub-agents too'),
  pending_approvals: z.array(z.string()),
  budget_shortfall: z.object({ limit: z.string(), message: z.string() }).nullable(),
  output: z
    .unknown()
    .describe('Text, or the value that `output_schema` describes; null until the run has completed'),
  error: Failure.nullable(),
  retrying: Failure.nullable().describe(
    'The latest failure of the model, a tool or storage, while the run is riding it out',
  ),
  usage: z.object({
    input_tokens: z.int(),
    output_tokens: z.int(),
    model_calls: z.int(),
    cost_usd: z.number(),
    turns: z.int(),
    working_seconds: z.number(),
    estimated: z.boolean().describe('Some call was charged an upper bound, as its usage is not known'),
    unpriced: z.boolean().describe('Some call’s cost is not in `cost_usd`, as its model has no price'),
  }),
  artifacts: z
    .array(FileInfo)
    .describe('Once the run has ended: the first 100 files that it created or changed'),
  budget: Budget,
  metadata: Labels,
  parent_run_id: z.string().nullable(),
  root_run_id: z.string().describe('The run that was submitted: this one, unless it is a sub-agent'),
  agent_version: z.int().nullable().describe('Of an agent that was made through the API'),
  replay_of: z.string().nullable(),
  replayed_by: z.array(z.string()),
  last_event_id: z.int(),
  created_at: Timestamp,
  started_at: Timestamp.nullable(),
  ended_at: Timestamp.nullable(),
});
export type Run = z.infer<typeof Run>;

const Instant = z.union(
  [z.iso.datetime({ offset: true }), z.iso.date()],
  'expected a date such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z (write the + of an offset as %2B)',
);

export const RunQuery = z.strictObject({
  status: RunStatus.optional(),
  agent: Name.optional(),
  thread_id: idOf('thr').optional(),
  parent_run_id: idOf('run').optional().describe('Lists its sub-agents, which are otherwise left out'),
  replay_of: idOf('run').optional(),
  error_code: Name.optional(),
  created_after: Instant.optional(),
  created_before: Instant.optional(),
  metadata: z.record(Name, z.string()).optional().describe('Written as `metadata.KEY=VALUE`'),
  limit: PageLimit,
  cursor: idOf('run').optional(),
});
export type RunQuery = z.infer<typeof RunQuery>;

export const BulkReplay = z.strictObject({
  failed_after: Instant.optional(),
  failed_before: Instant.optional(),
  error_code: z.union([Name, z.array(Name).min(1).max(50)]).optional(),
  agent: Name.optional(),
  metadata: RunQuery.shape.metadata,
  model: ReplayRequest.shape.model,
  budget: ReplayRequest.shape.budget,
  effects: ReplayRequest.shape.effects,
  dry_run: z.boolean().default(false),
  per_minute: z.number().min(1).max(60_000).default(60).describe('How fast the replays start'),
  limit: z.int().min(1).max(1000).default(100),
  cursor: idOf('run').optional(),
});
export type BulkReplay = z.infer<typeof BulkReplay>;

export const Replayed = z.object({
  run_id: z.string(),
  agent: z.string(),
  error: Failure,
  failed_at: Timestamp.nullable(),
  replay_id: z.string().nullable().describe('Null in a dry run, and if it was refused'),
  starts_at: Timestamp.nullable(),
  refusal: Failure.nullable(),
});
export type Replayed = z.infer<typeof Replayed>;

/** A run's own span. It is stored, since the run outlasts any process, and is only exported at its end. */
export interface Trace {
  traceId: string;
  spanId: string;
  traceFlags: number;
  parentSpanId?: string;
}
