import { z } from 'zod';
import { AGENT_HASH_CHARS, AgentVersion } from './agent.js';
import { Budget } from './budget.js';
import { Overrides } from './definition.js';
import { Mode } from './environment.js';
import { JsonObject } from './json.js';
import { Failure, Name, PageLimit, Timestamp, idOf, toIsoTime } from './scalars.js';
import { RunStatus } from './status.js';
import { OnBusy } from './thread.js';
import { SubjectName } from './token.js';
import { RunWait, WaitReason } from './wait.js';
import { FileInfo } from './workspace.js';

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
  agent: z.string().min(1).max(256).describe('The name of the agent that does the task'),
  input: Input.describe('The task'),
  thread_id: z.string().max(256).optional().describe('Continues that thread’s transcript and workspace'),
  on_busy: OnBusy.optional().describe('If the thread has a live run. Default: `enqueue`'),
  chat: z
    .boolean()
    .optional()
    .describe(
      'Lists its thread as a chat, and takes the settings that it leaves out from the thread’s newest run',
    ),
  start_at: z
    .string()
    .overwrite(toIsoTime)
    .check(
      z.iso.datetime({
        offset: true,
        error: 'expected a real date and time with its zone, such as 2030-01-31T09:00:00Z',
      }),
    )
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
  rehearse: z
    .boolean()
    .optional()
    .describe('The run changes nothing outside itself, and has a thread of its own'),
  context: JsonObject.optional().describe('Reaches tools and replays, never the model'),
  metadata: Labels.optional().describe('Labels to filter runs by'),
});
export type Submission = z.infer<typeof Submission>;

export const Message = z.strictObject({ input: Input.describe('The model sees it at its next turn') });

export const RunInput = z.object({
  text: z.string(),
  files: z.array(z.string()).describe('The paths of the first 100 files that came with it'),
  images: z.int().describe('How many the model was shown with it'),
  step: z.int().nullable().describe('The model step that first read it'),
});
export type RunInput = z.infer<typeof RunInput>;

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
  rehearse: Submission.shape.rehearse,
});
export type ReplayRequest = z.infer<typeof ReplayRequest>;

export const Run = z.object({
  id: z.string(),
  agent: z.string(),
  task: z.string().describe('The first 200 characters of its input, or the title that a strategy gave it'),
  model: z.string(),
  thread_id: z.string(),
  subject: z.string().nullable().describe('The user whose token began its thread'),
  mode: Mode,
  status: RunStatus,
  waiting_for: z.array(WaitReason),
  waiting_since: Timestamp.nullable().describe('Since when `waiting_for` has not been empty'),
  waits: z.array(RunWait).describe('Everything that holds it up, in its sub-agents too'),
  pending_approvals: z.array(z.string()),
  granted: z
    .array(z.string())
    .describe('On a root run: the tools that an approver has allowed for the rest of it'),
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
    .describe(
      'Once the run has ended: the first 100 files that it created or changed, but for ignored ones and nested repositories',
    ),
  budget: Budget,
  metadata: Labels,
  parent_run_id: z.string().nullable(),
  root_run_id: z.string().describe('The run that was submitted: this one, unless it is a sub-agent'),
  agent_version: AgentVersion.nullable(),
  replay_of: z.string().nullable(),
  replayed_by: z.array(z.string()).describe('Not counting rehearsals'),
  rehearsal: z.boolean().describe('It changes nothing outside itself'),
  rehearsal_of: z.string().nullable().describe('The run whose recorded results it may reuse'),
  score: z.number().nullable().describe('The mean of its feedback'),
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

export const ToolName = z.string().min(1).max(128);

const VERSION_HINT = `expected a version’s number, or its hash of ${AGENT_HASH_CHARS} characters`;

/** Which runs are meant, in a list or in a request about many. A run must match every field that is given. */
export const RunFilter = z.strictObject({
  q: Input.max(256).optional().describe('Words that are all in the task or the answer, in any order'),
  status: RunStatus.optional(),
  waiting_for: WaitReason.optional(),
  agent: Name.optional(),
  agent_version: z
    .union(
      [
        z.int().min(1).max(999_999_999),
        z.string().regex(new RegExp(`^(\\d{1,9}|[0-9a-f]{${AGENT_HASH_CHARS}})$`), VERSION_HINT),
      ],
      VERSION_HINT,
    )
    .optional(),
  thread_id: idOf('thr').optional(),
  subject: SubjectName.optional(),
  parent_run_id: idOf('run').optional().describe('Its sub-agents, which are otherwise left out'),
  replay_of: idOf('run').optional(),
  rehearsal: z
    .union([z.boolean(), z.stringbool()], 'expected true or false')
    .optional()
    .describe('Only rehearsals, which are otherwise left out'),
  feedback: z
    .enum(['good', 'bad', 'any', 'none'])
    .optional()
    .describe('`good` is a mean score of 0.5 or more'),
  corrected: z
    .enum(['denied', 'edited', 'any'])
    .optional()
    .describe('An approver denied or edited a call of the run or of a sub-agent'),
  error_code: z.union([Name, z.array(Name).min(1).max(50)]).optional(),
  failed_tool: ToolName.optional().describe(
    'A call of it failed in the run or a sub-agent, or its outage failed the run',
  ),
  failed_after: Instant.optional().describe('When the run failed, or with `failed_tool`, the call'),
  failed_before: Instant.optional(),
  created_after: Instant.optional(),
  created_before: Instant.optional(),
  metadata: z.record(Name, z.string()).optional().describe('In a query, written as `metadata.KEY=VALUE`'),
});
export type RunFilter = z.infer<typeof RunFilter>;

export const RunQuery = RunFilter.extend({ limit: PageLimit, cursor: idOf('run').optional() });
export type RunQuery = z.infer<typeof RunQuery>;

/** A run's own span. It is stored, since the run outlasts any process, and is only exported at its end. */
export interface Trace {
  traceId: string;
  spanId: string;
  traceFlags: number;
  parentSpanId?: string;
}
