// Requests that do one thing to many runs. They all take the filters of the list of runs.
import { z } from 'zod';
import { ApprovalKind, ApprovalStatus, Decision } from './approval.js';
import { ReplayRequest, Run, RunFilter, ToolName } from './run.js';
import { Failure, Timestamp, idOf } from './scalars.js';

const MAX_CANCELLED = 10_000;
const MAX_DECIDED = 1000;

const dry_run = z.boolean().default(false).describe('Only lists them');
const run_ids = z
  .array(idOf('run'))
  .min(1)
  .max(MAX_CANCELLED)
  .optional()
  .describe('Only these among the runs that match, such as those that a dry run listed');
const refusal = Failure.nullable().describe('What a request for this one alone would have been told');

/** Whether a request names any runs in particular. */
export function hasFilter(request: RunFilter): boolean {
  return RunFilter.keyof().options.some((name) =>
    name === 'metadata' ? Object.keys(request.metadata ?? {}).length > 0 : (request[name] ?? false) !== false,
  );
}

export const BulkReplay = RunFilter.omit({ parent_run_id: true }).extend({
  model: ReplayRequest.shape.model,
  budget: ReplayRequest.shape.budget,
  effects: ReplayRequest.shape.effects,
  run_ids,
  dry_run,
  per_minute: z.number().min(1).max(60_000).default(60).describe('How fast the replays start'),
  limit: z.int().min(1).max(1000).default(100),
  cursor: idOf('run').optional(),
});
export type BulkReplay = z.infer<typeof BulkReplay>;

export const Replayed = z.object({
  run_id: z.string(),
  agent: z.string(),
  task: Run.shape.task,
  status: Run.shape.status,
  error: Failure.nullable().describe('Null unless the run failed'),
  failed_at: Timestamp.nullable().describe('When the run failed, or else the call'),
  from_step: z
    .int()
    .nullable()
    .describe('The step of the failed call or of its sub-agent; null if every finished step is reused'),
  replay_id: z.string().nullable().describe('Null in a dry run, and if it was refused'),
  starts_at: Timestamp.nullable(),
  refusal,
});
export type Replayed = z.infer<typeof Replayed>;

export const BulkCancel = RunFilter.extend({
  status: Run.shape.status.extract(['queued', 'running', 'waiting']).optional(),
  all: z.boolean().default(false).describe('Needed to cancel with no filter'),
  run_ids,
  dry_run,
  limit: z.int().min(1).max(MAX_CANCELLED).default(MAX_CANCELLED),
  cursor: idOf('run').optional(),
}).refine(
  (request) => request.all || request.dry_run || request.run_ids !== undefined || hasFilter(request),
  'give a filter, or "all": true to cancel every live run',
);
export type BulkCancel = z.infer<typeof BulkCancel>;

export const Cancelled = z.object({
  run_id: z.string(),
  agent: z.string(),
  task: Run.shape.task,
  status: Run.shape.status.describe('As it was found'),
  waiting_for: Run.shape.waiting_for,
  refusal,
});
export type Cancelled = z.infer<typeof Cancelled>;

const WhichApprovals = RunFilter.omit({ parent_run_id: true }).extend({
  approval_ids: z.array(z.string().max(256)).max(MAX_DECIDED).optional().describe('In place of filters'),
  tool: ToolName.optional().describe('Only approvals that are about this tool and no other'),
  kind: ApprovalKind.optional(),
  dry_run,
  limit: z.int().min(1).max(MAX_DECIDED).default(MAX_DECIDED),
  cursor: idOf('apr').optional(),
});
export type WhichApprovals = z.infer<typeof WhichApprovals>;

const [approve, deny, answer, done, retry, abandon] = Decision.options;
const which = WhichApprovals.shape;

export const BulkDecision = z
  .discriminatedUnion('decision', [
    // Edited arguments belong to one call.
    approve.omit({ arguments: true }).extend(which),
    deny.extend(which),
    answer.extend(which),
    done.extend(which),
    retry.extend(which),
    abandon.extend(which),
  ])
  .superRefine((request, context) => {
    const isFiltered = hasFilter(request) || (request.tool ?? request.kind) !== undefined;
    if (request.approval_ids && isFiltered) context.addIssue('give approval_ids or filters, and not both');
    if (!request.approval_ids && !isFiltered && !request.dry_run)
      context.addIssue('give approval_ids, or a filter');
  });
export type BulkDecision = z.infer<typeof BulkDecision>;
/** A bulk decision as a client writes it. */
export type BulkDecisionInput = z.input<typeof BulkDecision>;

/** Parts a bulk decision into what is decided, and about which approvals. */
export function splitDecision(request: BulkDecision): { decision: Decision; which: WhichApprovals } {
  const own = Object.entries(request).filter(([key]) => !(key in which));
  return { decision: Decision.parse(Object.fromEntries(own)), which: request };
}

export const Decided = z.object({
  approval_id: z.string(),
  run_id: z.string().nullable().describe('Null if there is no such approval, as are the next three'),
  tool: z.string().nullable(),
  arguments: z.record(z.string(), z.unknown()).nullable(),
  status: ApprovalStatus.nullable().describe(
    'With no `refusal`, `pending` means that the decision stands and no worker has taken it yet',
  ),
  refusal,
});
export type Decided = z.infer<typeof Decided>;
