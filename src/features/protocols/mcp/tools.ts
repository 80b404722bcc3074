// The MCP server's tools, which start, follow and steer runs. Each has the role of its HTTP route.
import type {
  CallToolResult,
  ContentBlock,
  ServerContext,
  ToolAnnotations,
} from '@modelcontextprotocol/server';
import { z } from 'zod';
import { ApprovalQuery, Decision } from '../../../domain/approval.js';
import type { ToolSpec } from '../../../domain/definition.js';
import type { JsonObject } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { type Run, RunQuery, Submission, hasEnded } from '../../../domain/run.js';
import type { Role } from '../../../domain/tenancy.js';
import { toJsonSchema } from '../../../domain/tool-schema.js';
import { parseOrRefuse } from '../../../http/shared/dto.js';
import {
  type Config,
  type Submitted,
  asOffered,
  definitionOf,
  findRun,
  listApprovals,
  listRuns,
  portableSchema,
  requireChecked,
} from '../../../kernel/index.js';
import { unpack } from '../../../platform/store/tables.js';
import { asText } from '../../strategies/director.js';
import { Task } from '../../sub-agents/tools.js';
import { type Exchange, decideForClient, usableAgents } from '../exchange.js';
import { MCP_AGENT_PREFIX, MCP_RUN_TOOLS, protocolSettings } from '../settings.js';
import {
  type Happening,
  type Standing,
  awaitRun,
  describeWait,
  describeWaits,
  failureOf,
} from '../standing.js';

interface McpTool<Args = JsonObject> {
  name: string;
  description: string;
  /** A key that lacks this role is not offered the tool. */
  role: Role;
  annotations?: ToolAnnotations;
  parameters: JsonObject;
  call(args: Args, call: McpCall): Promise<CallToolResult>;
}

function checkedTool<Args>(schema: z.ZodType<Args>, tool: Omit<McpTool<Args>, 'parameters'>): McpTool {
  return {
    ...tool,
    parameters: portableSchema(toJsonSchema(schema)),
    call: (args, call) => tool.call(parseOrRefuse(schema, args), call),
  };
}

/** Most clients give up on a call after a minute. */
const WaitSeconds = z.number().min(0).max(3600).default(50).describe('How long to wait for the run to end');

function dataResult(data: object): CallToolResult {
  return { content: [textBlock(JSON.stringify(data))], structuredContent: { ...data } };
}

const { thread_id, files, context, budget, metadata } = Submission.shape;

/** These go in `_meta` and not in the arguments, since the client's program sets them, not its model. */
const Meta = z.object({
  perdure: z
    .strictObject({
      thread_id,
      context,
      budget,
      metadata,
      idempotency_key: z.string().min(1).max(255).optional(),
      wait_seconds: WaitSeconds,
    })
    .prefault({}),
});

const Assignment = z.strictObject({
  task: Task,
  thread_id: thread_id.describe('From an earlier result, to go on with its conversation and files'),
  files,
  wait_seconds: WaitSeconds.unwrap().optional().describe('How long to wait for the answer. Default: 50'),
});

async function start(call: McpCall, submission: Submitted, waitSeconds?: number) {
  const { idempotency_key, wait_seconds, ...fields } = parseOrRefuse(Meta, call.mcpReq._meta ?? {}).perdure;
  const runId = await call.submissions.submit(call.caller, { ...submission, ...fields }, idempotency_key);
  return followRun(call, runId, waitSeconds ?? wait_seconds);
}

export async function agentTools(exchange: Exchange): Promise<McpTool[]> {
  const parameters = portableSchema(toJsonSchema(Assignment));
  return (await usableAgents(exchange)).map(({ name: agent, description }) => ({
    name: MCP_AGENT_PREFIX + agent,
    description: `Give a task to the agent "${agent}", and get its answer. ${description}`.trim(),
    role: 'submit',
    parameters,
    call(args, call) {
      const { task, wait_seconds, ...rest } = parseOrRefuse(Assignment, args);
      return start(call, { agent, input: task, ...rest }, wait_seconds);
    },
  }));
}

/** The tools that the config lists for MCP. Each call becomes a run of the tool's agent with one step. */
export function listedTools({ config, caller }: Exchange): McpTool[] {
  const listed = Object.entries(protocolSettings.of(config).mcp.tools);
  return [...new Set(listed.map(([, agent]) => agent))].flatMap((agent) =>
    toolsOf(config, agent, caller.tenant)
      .filter((spec) => listed.some(([tool, owner]) => tool === spec.name && owner === agent))
      .map((spec): McpTool => ({
        name: spec.name,
        description: spec.description,
        role: 'submit',
        annotations: hintsOf(spec),
        parameters: asOffered(spec).parameters,
        async call(args, call) {
          const checked = requireChecked(await config.tools.accept(spec, args, caller.tenant));
          if (!checked.ok) throw Refusal.ofFields(checked.errors);
          const input = JSON.stringify(checked.value.given ?? checked.value.arguments);
          return start(call, { agent, call: spec.name, input });
        },
      })),
  );
}

/** Returns no tools if this tenant cannot run the agent. */
function toolsOf(config: Config, agent: string, tenant: string): ToolSpec[] {
  try {
    return config.define(agent, {}, tenant).definition.tools;
  } catch (error) {
    if (error instanceof Refusal) return [];
    throw error;
  }
}

/** Clients run a read-only tool unasked. What starts an agent or runs code may do anything, whatever its own effect. */
function hintsOf({ effect, effect_by_action, source, workspace }: ToolSpec): ToolAnnotations {
  const isPlain = source.type !== 'agent' && workspace !== 'runs_code' && !effect_by_action;
  return { readOnlyHint: isPlain && effect === 'read' };
}

const [GET_RUN, LIST_RUNS, CANCEL_RUN, LIST_APPROVALS, DECIDE_APPROVAL] = MCP_RUN_TOOLS;
const READS = { role: 'read', annotations: { readOnlyHint: true, openWorldHint: false } } as const;
const run_id = z.string().max(256);
/** Pages are small, since they end up in a model's context window. */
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
    async call(filter, { store, caller }) {
      const { data, next_cursor } = await listRuns(store, caller.tenant, filter);
      const runs = data.map(({ id, agent, thread_id, status, waiting_for, waits, created_at }) => ({
        run_id: id,
        agent,
        thread_id,
        status,
        waiting_for,
        waits,
        created_at,
      }));
      return dataResult({ data: runs, next_cursor });
    },
  }),
  checkedTool(z.strictObject({ run_id }), {
    name: CANCEL_RUN,
    description: 'Cancel a run, with its sub-agents.',
    role: 'submit',
    annotations: { destructiveHint: true, idempotentHint: true },
    async call(args, { steering, caller }) {
      await steering.cancel(caller, args.run_id);
      return dataResult({ run_id: args.run_id, cancel_requested: true });
    },
  }),
  checkedTool(ApprovalQuery.extend({ status: ApprovalQuery.shape.status.default('pending'), limit }), {
    name: LIST_APPROVALS,
    description: 'List approvals, oldest first: by default those that wait for a person.',
    ...READS,
    call: async (filter, { store, caller }) =>
      dataResult(await listApprovals(store.db, caller.tenant, filter)),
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

type McpCall = Exchange & Pick<ServerContext, 'mcpReq'>;

/** Reports progress until the run ends, is blocked or has taken `waitSeconds`, and then gives it as a result. */
async function followRun(call: McpCall, runId: string, waitSeconds: number): Promise<CallToolResult> {
  const progressToken = call.mcpReq._meta?.progressToken;
  const report = async (progress: number, message: string | undefined) => {
    if (progressToken === undefined || message === undefined || call.signal.aborted) return;
    await call.mcpReq.notify({
      method: 'notifications/progress',
      params: { progressToken, progress, message },
    });
  };
  // The run's id is sent first, in case the client's connection does not last.
  await report(0, `Following ${runId}`);
  const standing = await awaitRun(call, runId, {
    totalMs: waitSeconds * 1000,
    async onEvents(events) {
      for (const event of events) await report(event.id, progressOf(event));
    },
  });
  return resultOf(call, standing);
}

function progressOf(event: Happening): string | undefined {
  if (event.type === 'model.started') return `Step ${event.data.step}: asking the model`;
  if (event.type === 'model.failed')
    return `Step ${event.data.step}: the model failed (${event.data.error.code})`;
  if (event.type === 'tool.started') return `Step ${event.data.step}: calling ${event.data.tool}`;
  if (event.type === 'tool.completed')
    return `Step ${event.data.step}: ${event.data.tool} ${event.data.status}`;
  if (event.type === 'tool.waiting') return `Step ${event.data.step}: ${describeWait(event.data)}`;
  if (event.type === 'tool.retrying')
    return `Step ${event.data.step}: ${event.data.tool} will be tried again`;
  if (event.type === 'agent.started') return `Step ${event.data.step}: started ${event.data.agent}`;
  return event.type === 'run.waiting' ? `Waiting for ${event.data.waiting_for.join(' and ')}` : undefined;
}

export const textBlock = (text: string): ContentBlock => ({ type: 'text', text });

async function resultOf(call: McpCall, standing: Standing): Promise<CallToolResult> {
  const { run, approvals } = standing;
  const { id, thread_id, status, output, error, waiting_for, waits, usage } = run;
  const files = run.artifacts.map(({ path }) => path);
  const data = { run_id: id, thread_id, status, output, error, waiting_for, waits, approvals, files, usage };
  if (status === 'completed')
    return {
      content: [textBlock(asText(output)), ...(await besideOutput(call, run))],
      structuredContent: data,
    };
  if (hasEnded(run)) {
    const { code, message } = failureOf(run);
    return { isError: true, content: [textBlock(`${code}: ${message} (${id})`)], structuredContent: data };
  }
  // This is not marked as an error, which a model would answer by making the call again.
  const advice = `The run ${id} has not ended, and goes on by itself. Do not start it again: get_run will have its result.`;
  return { content: [textBlock([...describeWaits(standing), advice].join('\n'))], structuredContent: data };
}

/** The images of a tool's result, or an agent's run and thread ids, for models that see only text. */
async function besideOutput({ store, caller }: McpCall, run: Run): Promise<ContentBlock[]> {
  const { strategy } = await definitionOf(store.db, await findRun(store.db, caller.tenant, run.id));
  if (strategy !== 'call') return [textBlock(`(run_id: ${run.id}, thread_id: ${run.thread_id})`)];
  const steps = await store.db.selectFrom('steps').select('images').where('run_id', '=', run.id).execute();
  return Promise.all(
    steps
      .flatMap(({ images }) => unpack(images) ?? [])
      .map(async ({ hash, media_type }) => ({
        type: 'image' as const,
        mimeType: media_type,
        data: (await store.blobs.read(hash)).toString('base64'),
      })),
  );
}
