import { z } from 'zod';
import { AgentDraft } from './agent.js';
import { Decision } from './approval.js';
import { Budget } from './budget.js';
import { Effect, Overrides } from './definition.js';
import { Mode } from './environment.js';
import { JsonObject } from './json.js';
import { OfferedTool } from './prompt.js';
import { RunStatus } from './status.js';
import { Failure, Name, Timestamp } from './scalars.js';
import { Stated } from './stated.js';
import { Purpose, StepStatus } from './step.js';
import { Image, MessageKind, ModelReply, TranscriptEntry } from './transcript.js';

export const RECORDING_FORMAT = 'perdure-recording/1';

/** What someone changed while the run was live. */
const Intervention = z.union([z.object({ budget: Budget }), z.object({ mode: Mode })]);
export type Intervention = z.infer<typeof Intervention>;

const Message = z.object({ kind: MessageKind, text: z.string(), images: z.array(Image).optional() });
export type RecordedMessage = z.infer<typeof Message>;

const common = {
  step: z.int(),
  name: z.string(),
  status: StepStatus,
  reused: z.boolean(),
  preceded_by: z.array(Intervention),
};

const RecordedModelStep = z.object({
  kind: z.literal('model'),
  ...common,
  purpose: Purpose,
  messages: z.array(Message).describe('Those that this call was the first to see'),
  without_tools: z.array(z.string()),
  refusals: z.array(Failure).describe('Of earlier attempts, where the request was changed in answer'),
  reply: ModelReply.nullable(),
  error: Failure.nullable(),
  compacted: z.array(TranscriptEntry).nullable(),
});
export type RecordedModelStep = z.infer<typeof RecordedModelStep>;

const RecordedCall = z.object({
  kind: z.literal('tool'),
  ...common,
  turn_step: z.int(),
  caller_step: z.int().nullable(),
  known_as: z.string().nullable().describe('By the script or the strategy that made it'),
  asked: JsonObject.nullable().describe('The arguments that the script or the strategy gave'),
  verdict: z.enum(['allow', 'ask', 'deny', 'invalid']).nullable(),
  approvers: z.array(z.string()).nullable(),
  over_allowances: z.array(z.string()).optional().describe('The allowances that it did not fit'),
  decision: z.union([Decision, z.literal('expired')]).nullable(),
  arguments: JsonObject.nullable(),
  given: JsonObject.optional().describe('What the tool’s schema parsed into `arguments`, if that differs'),
  was_sent: z.boolean(),
  result: z.string().nullable(),
  whole_result: z.string().nullable(),
  images: z.array(Image).nullable(),
  report: z.unknown(),
  child: z.string().nullable().describe('The id of its sub-agent’s run'),
  ended_at: Timestamp.nullable(),
});
export type RecordedCall = z.infer<typeof RecordedCall>;

export const RecordedRun = z.object({
  id: z.string(),
  agent: z.string(),
  is_directed: z.boolean(),
  mode: Mode.nullable().describe('If it began in a stricter one than its agent’s'),
  instructions: z.string(),
  tools: z.array(OfferedTool),
  stated: Stated.optional().describe('What is compared. Version 0.1 recorded only the text above'),
  model: z.string(),
  models: z.record(z.string(), JsonObject),
  remote_tools: z.array(OfferedTool.extend({ server: z.string(), effect: Effect })),
  inputs: z.array(Message),
  steps: z.array(z.discriminatedUnion('kind', [RecordedModelStep, RecordedCall])),
  last_changes: z.array(Intervention).describe('Those that no step of its own followed'),
  withdrawn: z.array(z.string()).optional().describe('Tools whose grant was taken back at some time'),
  status: RunStatus,
  is_cut_short: z.boolean().describe('It was live, or was ended by something that a recording does not hold'),
  output: z.unknown(),
  error: Failure.nullable(),
});
export type RecordedRun = z.infer<typeof RecordedRun>;

export const Recording = z.object({
  format: z.literal(RECORDING_FORMAT),
  tenant: Name,
  overrides: Overrides.extend({ call: z.string().optional() }),
  context: JsonObject,
  earlier: z.array(TranscriptEntry).describe('The thread before the run'),
  made_agents: z.array(z.object({ name: Name, version: z.int(), draft: AgentDraft })),
  runs: z.tuple([RecordedRun], RecordedRun).describe('The run, then its sub-agents'),
});
export type Recording = z.infer<typeof Recording>;
