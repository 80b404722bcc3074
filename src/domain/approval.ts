import { z } from 'zod';
import { JsonObject } from './json.js';
import { PageLimit, Timestamp, idOf } from './scalars.js';

export const ApprovalKind = z.enum(['tool_call', 'question', 'unknown_outcome']);
export type ApprovalKind = z.infer<typeof ApprovalKind>;

export const ApprovalStatus = z.enum(['pending', 'decided', 'expired', 'cancelled']);
export type ApprovalStatus = z.infer<typeof ApprovalStatus>;

const common = {
  actor: z.string().min(1).max(256).optional().describe('Who decided; recorded beside the key'),
  reason: z.string().max(10_000).optional().describe('Why; the model reads it after `deny` and `abandon`'),
};

export const Decision = z.discriminatedUnion('decision', [
  z.strictObject({
    decision: z.literal('approve'),
    arguments: JsonObject.optional().describe('With `approve`: arguments to run the call with instead'),
    for_rest_of_run: z.boolean().optional().describe('Also allows this tool’s later calls'),
    ...common,
  }),
  z.strictObject({ decision: z.literal('deny'), ...common }),
  z.strictObject({
    decision: z.literal('answer'),
    answer: z.string().describe('With `answer`: the answer to the question'),
    ...common,
  }),
  z.strictObject({
    decision: z.literal('done'),
    result: z.unknown().optional().describe('With `done`: the result that the model is given'),
    ...common,
  }),
  z.strictObject({ decision: z.literal('retry'), ...common }),
  z.strictObject({ decision: z.literal('abandon'), ...common }),
]);
export type Decision = z.infer<typeof Decision>;

interface KindRules {
  decisions: Decision['decision'][];
  /** The decisions that it also takes if a related run has made the same call. */
  ifAlreadyMade?: Decision['decision'][];
  /** Whether it lets a call be sent, so that `separate_approver` applies. */
  isGate: boolean;
  /** What the model is told when it times out. A kind without this never does. */
  whenExpired?: string;
  /** What the model is told after a `done` that has no result. */
  whenDone?: string;
}

/** Everything that differs between the kinds of approval. */
export const APPROVAL_KINDS: Record<ApprovalKind, KindRules> = {
  tool_call: {
    decisions: ['approve', 'deny'],
    ifAlreadyMade: ['done'],
    isGate: true,
    whenExpired: 'Not run: nobody approved it in time.',
    whenDone: 'The call was made earlier, and a person confirmed that it took effect.',
  },
  question: { decisions: ['answer'], isGate: false, whenExpired: 'Nobody answered in time.' },
  // Waiting does not show whether a call went through, and a model might answer a denial by repeating it.
  unknown_outcome: {
    decisions: ['done', 'retry', 'abandon'],
    isGate: true,
    whenDone: 'The call was cut off, and a person confirmed that it took effect.',
  },
};

export const DecisionSource = z.enum(['api', 'slack', 'link', 'signal', 'late_result']);
export type DecisionSource = z.infer<typeof DecisionSource>;

export interface RecordedDecision {
  decision: Decision;
  via: DecisionSource;
  /** The name of the API key that sent it. */
  key: string | null;
  keyId?: string;
  /** The browser's token that sent it, which that key made. */
  token?: { id: string; subject: string };
  /** What the tool's schema parsed into the edited arguments, if that differs from them. */
  given?: JsonObject;
}

const Shown = JsonObject.nullable().describe('The bound values that the tool marks as shown, by name');
const Preview = z
  .string()
  .nullable()
  .describe('What the tool says that the call would do, or that it could not say. It is plain text');

const BatchedCall = z.object({
  step: z.int(),
  tool: z.string(),
  arguments: JsonObject,
  diff: z.string().nullable(),
  shown: Shown,
  preview: Preview,
});
export type BatchedCall = z.infer<typeof BatchedCall>;

export const AlreadyMade = z.object({ run_id: z.string(), step: z.int() });
export type AlreadyMade = z.infer<typeof AlreadyMade>;

export const Approval = z.object({
  id: z.string(),
  run_id: z.string(),
  step: z.int(),
  kind: ApprovalKind,
  status: ApprovalStatus,
  tool: z.string(),
  arguments: JsonObject.describe('As they were put to the approver'),
  agent: z.string().describe('The agent that made the call, which may be a sub-agent'),
  task: z.string().describe('The start of the root run’s input'),
  said: z.string().nullable().describe('What the model wrote in the reply that made the call'),
  why: z.string().describe('Why it is asked, in plain words'),
  detail: z.string().nullable().describe('Why it is asked, in the terms of the config'),
  shown: Shown,
  preview: Preview,
  diff: z.string().nullable().describe('What an edit would do to its file, or what a push would send'),
  calls: z.array(BatchedCall).nullable().describe('Of a batch'),
  already_made: AlreadyMade.nullable().describe(
    'The step of a related run that has made, or may have made, this same call',
  ),
  allowances: z.array(z.string()).nullable().describe('The allowances that have no room for the call'),
  may_decide: z
    .boolean()
    .optional()
    .describe('Whether the caller may decide it now. Events and webhooks do not have it'),
  parameters: JsonObject.optional().describe(
    'The JSON Schema of the tool’s arguments; only if the caller may approve it with an edit',
  ),
  signal_token: z
    .string()
    .optional()
    .describe(
      'Lets a Temporal signal decide it as the key that asked; only while it is pending, and only for a key that may',
    ),
  approvers: z.array(z.string()).nullable().describe('The only keys that may decide'),
  stored_decision: z
    .string()
    .nullable()
    .describe('While it is pending: a decision that stands, and that no worker has taken yet'),
  decision: z.string().nullable(),
  edited_arguments: JsonObject.nullable(),
  answer: z.string().nullable(),
  reason: z.string().nullable(),
  actor: z.string().nullable(),
  key: z.string().nullable(),
  via: DecisionSource.nullable(),
  created_at: Timestamp,
  expires_at: Timestamp.nullable(),
  decided_at: Timestamp.nullable(),
});
export type Approval = z.infer<typeof Approval>;

const ToolName = z.string().regex(/^[!-~]{1,128}$/, 'expected a tool’s name');

export const ApprovalQuery = z.strictObject({
  run_id: idOf('run').optional().describe('Only those of this run'),
  status: ApprovalStatus.optional(),
  kind: ApprovalKind.optional(),
  tool: ToolName.optional().describe('Only those about this tool'),
  ids: z
    .string()
    .regex(
      /^apr_\w{1,64}(,apr_\w{1,64}){0,99}$/,
      'expected up to 100 ids of approvals, with commas between them',
    )
    .optional()
    .describe('Up to 100 ids of approvals, with commas between them'),
  limit: PageLimit,
  cursor: idOf('apr').optional(),
});
export type ApprovalQuery = z.infer<typeof ApprovalQuery>;

export const ApprovalCounts = z.object({
  pending: z.int(),
  tools: z.array(z.object({ tool: z.string(), pending: z.int() })).describe('By name'),
});
export type ApprovalCounts = z.infer<typeof ApprovalCounts>;
