// The tools that follow and steer a run, each with the role of its HTTP route.
import { z } from 'zod';
import { ApprovalQuery, Decision } from '../../domain/approval.js';
import { MCP_RUN_TOOLS } from '../../domain/protocols.js';
import { RunQuery } from '../../domain/run.js';
import { listApprovals } from '../../runs/read/approvals.js';
import { listRuns } from '../../runs/read/runs.js';
import { cancelRun } from '../../runs/steer.js';
import { decideForClient } from '../decisions.js';
import { followRun } from './run-result.js';
import { type McpTool, WaitSeconds, checkedTool, dataResult } from './tool.js';

const [GET_RUN, LIST_RUNS, CANCEL_RUN, LIST_APPROVALS, DECIDE_APPROVAL] = MCP_RUN_TOOLS;
const READS = { role: 'read', annotations: { readOnlyHint: true, openWorldHint: false } } as const;
const run_id = z.string().max(256);
/** A page ends up in a model's window. */
const limit = z.int().min(1).max(100).default(20);

export const RUN_TOOLS: McpTool[] = [
  checkedTool(z.strictObject({ run_id, wait_seconds: WaitSeconds }), {
    name: GET_RUN,
    description: 'Wait for a run, and get its result or what it is waiting for.',
    ...READS,
    call: (args, call) => followRun(call, args.run_id, args.wait_seconds),
  }),
  checkedTool(RunQuery.pick({ status: true, agent: true, thread_id: true, cursor: true }).extend({ limit }), {
    name: LIST_RUNS,
    description: 'List runs, newest first.',
    ...READS,
    async call(filter, { services, caller }) {
      const { data, next_cursor } = await listRuns(services.store.db, caller.tenant, filter);
      const runs = data.map(({ id, agent, thread_id, status, waiting_for, created_at }) => ({
        ...{ run_id: id, agent, thread_id, status, waiting_for, created_at },
      }));
      return dataResult({ data: runs, next_cursor });
    },
  }),
  checkedTool(z.strictObject({ run_id }), {
    name: CANCEL_RUN,
    description: 'Cancel a run, with its sub-agents.',
    role: 'submit',
    annotations: { destructiveHint: true, idempotentHint: true },
    async call(args, { services, caller }) {
      await cancelRun(services, caller, args.run_id);
      return dataResult({ run_id: args.run_id, cancel_requested: true });
    },
  }),
  checkedTool(ApprovalQuery.extend({ status: ApprovalQuery.shape.status.default('pending'), limit }), {
    name: LIST_APPROVALS,
    description: 'List approvals, oldest first: by default those that wait for a person.',
    ...READS,
    call: async (filter, { services, caller }) =>
      dataResult(await listApprovals(services.store.db, caller.tenant, filter)),
  }),
  checkedTool(z.strictObject({ approval_id: z.string().max(256), decision: Decision }), {
    name: DECIDE_APPROVAL,
    description:
      'Record a person’s decision on an approval. Use it only to pass on what they have told you about this very approval. ' +
      'A tool_call takes approve or deny; a question takes answer; an unknown_outcome takes done, retry or abandon.',
    role: 'approve',
    annotations: { destructiveHint: true },
    call: async ({ approval_id: approvalId, decision }, call) =>
      dataResult(await decideForClient(call, { approvalId, decision })),
  }),
];
