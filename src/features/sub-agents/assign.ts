import { Injectable } from '@nestjs/common';
import type { z } from 'zod';
import { type Budget, requirePrices } from '../../domain/budget.js';
import type { RunInput } from '../../domain/control.js';
import { type AgentDefinition, type ToolFrom, type ToolSpec, isDirected } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import { cutMiddle } from '../../domain/text.js';
import {
  type ClaimedToolStep,
  type Config,
  type Execution,
  Freezer,
  type Frozen,
  type Park,
  addMessage,
  copyHistory,
  createRun,
  createThread,
  definitionOf,
  instructionPartsOf,
  messagesOf,
  modeOf,
  planReplay,
  stateAt,
  titleOfStep,
  workflowInputOf,
} from '../../kernel/index.js';
import { describeOutput, requireOutputSchema } from '../../platform/checks/output.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type Db, type RunRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { Delegation, OwnWork } from './tools.js';

const MAX_DEPTH = 4;
const TURNS_TO_WRAP_UP = 2;
const MAX_CALLS = 40;
const MAX_PART_CHARS = 600;

type AgentStep = Execution<ToolFrom<'agent'>>['step'];

/** A sub-agent that is ready to be stored. */
interface Assignment extends Frozen {
  task: string;
  /** In a replay, the original run's sub-agent, whose steps this one starts from. */
  replays?: RunRow;
}

/** Starts sub-agents, each with its task, its tools and its share of the money. */
@Injectable()
export class Assigner {
  constructor(
    private readonly store: Store,
    private readonly freezer: Freezer,
  ) {}

  /** Throws a `Refusal`, which is the call's error result. */
  async start(call: AgentStep): Promise<Park> {
    const assignment = await this.#assign(call);
    return {
      kind: 'parked',
      reason: 'child_run',
      start: (change, row) => startChild(change, call.config, row, assignment),
    };
  }

  /** Prepares the sub-agent. This reads folders, so it runs before the transaction. */
  async #assign(call: AgentStep): Promise<Assignment> {
    const { source } = call.tool;
    const { db } = this.store;
    const depth = unpack(call.run.lineage).length + 1;
    if (depth > MAX_DEPTH)
      throw new Refusal('invalid_request', `Sub-agents may be nested ${MAX_DEPTH} deep, and no more.`);

    const parent = await definitionOf(db, call.run);
    const above = await runsAbove(db, call.run);
    const terms = {
      tenant: call.tenant,
      context: call.context,
      overrides: { tools: await narrowingOf(db, call.run) },
    };
    const asked = source.agent
      ? { task: taskOf(call) }
      : (source.role ? OwnWork : Delegation).parse(call.arguments);
    const work: z.infer<typeof OwnWork> & { agent?: string } = asked;

    let frozen: Frozen;
    if (source.role) {
      await requireOutputSchema(work.output_schema, call.tenant);
      const budget = ownBudget(unpack(call.run.budget), work.max_turns);
      frozen = { ...terms, agent: parent.name, budget, definition: ownDefinition(parent, source.role, work) };
    } else {
      const agent = source.agent ?? work.agent ?? parent.delegates[0]?.name ?? '';
      const overrides = { ...terms.overrides, output_schema: work.output_schema };
      frozen = await this.freezer.freeze({ ...terms, agent, overrides, isSubAgent: true }, call.config);
      frozen.budget = await sliceOf(db, frozen, above);
    }
    const caps = [frozen.budget.max_usd ?? [], work.max_usd ?? []].flat();
    const budget: Budget = {
      ...frozen.budget,
      max_usd: caps.length > 0 ? Math.min(...caps) : null,
      on_exceeded: 'fail',
    };

    const { definition } = frozen;
    const isCappedAbove = above.some((run) => unpack(run.budget).max_usd !== null);
    // The parent's judge wins, or a sub-agent's own model could waive what that judge would ask about.
    const judge =
      parent.approval.policy === 'smart'
        ? (parent.judge ?? parent.model)
        : (parent.judge ?? definition.judge);
    if (work.max_usd !== undefined || (isCappedAbove && !source.role))
      requirePrices({ model: definition.model, judge });
    const evidence = work.evidence_of ? await evidenceOf(db, call.run.id, work.evidence_of) : '';
    return {
      ...frozen,
      budget,
      definition: {
        ...definition,
        tools: definition.tools.filter((tool) => depth < MAX_DEPTH || tool.source.type !== 'agent'),
        judge,
      },
      task: [work.task, evidence].filter(Boolean).join('\n\n'),
      replays: await findChild(db, call.childRunId),
    };
  }
}

/** A tool with parameters of its own hands them over as they are. */
function taskOf({ arguments: args }: ClaimedToolStep): string {
  return typeof args.task === 'string' && Object.keys(args).length === 1 ? args.task : JSON.stringify(args);
}

/** The runs from the root down to the caller. */
async function runsAbove(db: Db, caller: RunRow): Promise<RunRow[]> {
  const ids = [...unpack(caller.lineage), caller.id];
  return db.selectFrom('runs').selectAll().where('id', 'in', ids).orderBy('id').execute();
}

async function narrowingOf(db: Db, run: RunRow): Promise<string[] | undefined> {
  const request = db.selectFrom('run_requests').select('overrides').where('run_id', '=', run.id);
  return unpack((await request.executeTakeFirstOrThrow()).overrides).tools;
}

/** A sub-agent gets no default cap, unless the root has none because its own model has no price. */
async function sliceOf(db: Db, { budget, statedBudget }: Frozen, [root]: RunRow[]): Promise<Budget> {
  const isRootUnpriced =
    root && unpack(root.budget).max_usd === null && !(await definitionOf(db, root)).model.price;
  return isRootUnpriced ? budget : { ...budget, max_usd: statedBudget?.max_usd ?? null };
}

/** The runs above hold the limits on money, tokens and time. */
function ownBudget(parent: Budget, maxTurns = Infinity): Budget {
  const budget = { ...parent, max_usd: null, max_tokens: null, max_working_time: null };
  const max_turns = Math.min(parent.max_turns, maxTurns);
  const soft_turns = Math.min(parent.soft_turns, Math.max(1, maxTurns - TURNS_TO_WRAP_UP));
  return { ...budget, max_turns, soft_turns };
}

function ownDefinition(
  agent: AgentDefinition,
  role: 'act' | 'think',
  work: z.infer<typeof OwnWork>,
): AgentDefinition {
  const { output_schema, read_only } = work;
  const parts = instructionPartsOf(agent);
  const own: AgentDefinition = {
    ...agent,
    stated: { ...parts, instructions: [parts.instructions, work.instructions].filter(Boolean).join('\n\n') },
    strategy: 'react',
    options: undefined,
    opening: undefined,
    output_schema,
    instructions: [agent.instructions, work.instructions, output_schema && describeOutput(output_schema)]
      .filter(Boolean)
      .join('\n\n'),
  };
  if (role === 'think')
    return { ...own, strategy: 'single', tools: [], tool_graph: undefined, skills: undefined };
  if (!read_only) return own;
  const environment = { ...agent.environment, mode: 'plan' as const };
  // The status of plan mode asks for a plan, which suits a planner and not a judge.
  const status = work.with_status ? agent.status : 'never';
  return { ...own, tool_graph: undefined, environment, status, tools: agent.tools.filter(isReadOnly) };
}

/** Code can change nothing in plan mode. */
function isReadOnly({ effect, workspace, source }: ToolSpec): boolean {
  return (
    workspace === 'runs_code' || (effect === 'read' && source.type !== 'agent' && source.type !== 'human')
  );
}

/** Stores a sub-agent's run, in the commit that ties it to its step. The parent's workflow then starts it. */
async function startChild(
  parent: RunChange,
  config: Config,
  row: StepRow,
  { task, replays, ...frozen }: Assignment,
): Promise<RunInput> {
  const { db, tx, run } = parent;
  const [fromStep, ...within] = restartPathOf(row);
  const plan = replays && (await planReplay(db, replays, fromStep, within));
  const thread = await createThread(db, run.tenant, {
    belongs: run,
    mode: modeOf(parent),
    parentThreadId: run.thread_id,
    state: replays && plan && (await stateAt(db, replays.id, plan.resumesAt)),
  });
  const child = await createRun(tx, config, {
    ...frozen,
    thread,
    parent,
    metadata: {},
    submitters: [],
    replayOf: replays?.id,
  });
  const workspace = pack({ tree: unpack(run.workspace).tree, volatile: [] });
  child.update({ in_line: 0, base_workspace: workspace, workspace });
  const title = titleOfStep(row);
  if (title) child.update({ task: pack(title) });

  const [input, ...later] = isDirected(await definitionOf(db, run)) ? await messagesOf(db, run.id) : [];
  if (replays && plan) await copyHistory(child, replays, plan);
  else await addMessage(child, 'input', task, unpack(input?.images ?? null) ?? []);
  // A directed run has no model of its own to read what it was sent.
  const known = new Set(later.length > 0 ? (await messagesOf(db, child.run.id)).map(({ text }) => text) : []);
  for (const { kind, text } of later) if (!known.has(text)) await addMessage(child, kind, unpack(text));

  parent.emit('agent.started', { step: row.step, run_id: child.run.id, agent: child.run.agent });
  return workflowInputOf(db, child.run);
}

/** The step that the replayed run's sub-agent is to go on from, then that of its own sub-agent, if a replay has chosen one. */
export function restartPathOf({ child_from, child_run_id }: StepRow): number[] {
  const from = unpack(child_from);
  return from?.runId === child_run_id ? from.path : [];
}

export async function findChild(db: Db, id: string | null): Promise<RunRow | undefined> {
  return id === null ? undefined : db.selectFrom('runs').selectAll().where('id', '=', id).executeTakeFirst();
}

/** The latest calls of the sub-agents that these steps started, from the journal and not in their own words. */
async function evidenceOf(db: Db, runId: string, steps: number[]): Promise<string> {
  if (steps.length === 0) return '';
  const children = db
    .selectFrom('steps')
    .select('child_run_id')
    .where('run_id', '=', runId)
    .where('step', 'in', steps.slice(-MAX_CALLS));
  const calls = await db
    .selectFrom('steps')
    .select(['name', 'arguments', 'status', 'result'])
    .where('run_id', 'in', children)
    .where('kind', '=', 'tool')
    .orderBy('run_id', 'desc')
    .orderBy('step', 'desc')
    .limit(MAX_CALLS)
    .execute();
  const lines = calls.reverse().map((call) =>
    JSON.stringify({
      tool: unpack(call.name),
      arguments: cutMiddle(call.arguments ?? '', MAX_PART_CHARS),
      status: call.status,
      result: cutMiddle(unpack(call.result) ?? '', MAX_PART_CHARS),
    }),
  );
  return `The tool calls that were recorded for this work, the latest ${MAX_CALLS} at most:\n${lines.join('\n') || '(none)'}`;
}
