import type { z } from 'zod';
import { describeOutput, requirePrices } from '../config/config.js';
import type { Budget } from '../domain/budget.js';
import type { AgentDefinition, AgentSource, ToolSpec } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import { definitionOf } from '../runs/definitions.js';
import { type Frozen, freezeRun } from '../runs/freeze.js';
import type { Services } from '../runs/services.js';
import type { ClaimedToolStep } from '../runs/tool-claim.js';
import { unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';
import { evidenceOf } from './evidence.js';
import { Delegation, OwnWork } from './tools.js';
import { requireOutputSchema } from '../runs/answer.js';

const MAX_DEPTH = 4;

/** A sub-agent that is ready to be stored. */
export interface Assignment extends Frozen {
  task: string;
  /** Of the replayed run: the child whose steps it starts from. */
  replays?: RunRow;
}

/** Outside any transaction, since it reads folders. Throws a `Refusal`, which is the call's error result. */
export async function assign(
  services: Services,
  call: ClaimedToolStep,
  source: AgentSource,
): Promise<Assignment> {
  const { db } = services.store;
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
    const budget = { ...unpack(call.run.budget), max_usd: null, max_tokens: null, max_working_time: null };
    frozen = { ...terms, agent: parent.name, budget, definition: ownDefinition(parent, source.role, work) };
  } else {
    const agent = source.agent ?? work.agent ?? parent.delegates[0]?.name ?? '';
    const overrides = { ...terms.overrides, output_schema: work.output_schema };
    frozen = await freezeRun(services, { ...terms, agent, overrides, isSubAgent: true });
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
  // Or a sub-agent's own model could waive what its parent's judge would ask about.
  const judge =
    parent.approval.policy === 'smart' ? (parent.judge ?? parent.model) : (parent.judge ?? definition.judge);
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
    replays: call.child?.run,
  };
}

/** A tool with parameters of its own hands them over as they are. */
function taskOf({ arguments: args }: ClaimedToolStep): string {
  return typeof args.task === 'string' && Object.keys(args).length === 1 ? args.task : JSON.stringify(args);
}

/** From the root down to the caller. */
async function runsAbove(db: Db, caller: RunRow): Promise<RunRow[]> {
  const ids = [...unpack(caller.lineage), caller.id];
  return db.selectFrom('runs').selectAll().where('id', 'in', ids).orderBy('id').execute();
}

async function narrowingOf(db: Db, run: RunRow): Promise<string[] | undefined> {
  const request = db.selectFrom('run_requests').select('overrides').where('run_id', '=', run.id);
  return unpack((await request.executeTakeFirstOrThrow()).overrides).tools;
}

/** The default cap is the root's affair, unless the root has none because its own model has no price. */
async function sliceOf(db: Db, { budget, statedBudget }: Frozen, [root]: RunRow[]): Promise<Budget> {
  const isRootUnpriced =
    root && unpack(root.budget).max_usd === null && !(await definitionOf(db, root)).model.price;
  return isRootUnpriced ? budget : { ...budget, max_usd: statedBudget?.max_usd ?? null };
}

function ownDefinition(
  agent: AgentDefinition,
  role: 'act' | 'think',
  work: z.infer<typeof OwnWork>,
): AgentDefinition {
  const { output_schema, read_only } = work;
  const own: AgentDefinition = {
    ...agent,
    strategy: 'react',
    options: undefined,
    output_schema,
    instructions: [agent.instructions, work.instructions, output_schema && describeOutput(output_schema)]
      .filter(Boolean)
      .join('\n\n'),
  };
  if (role === 'think')
    return { ...own, strategy: 'single', tools: [], tool_graph: undefined, skills: undefined };
  if (!read_only) return own;
  const environment = { ...agent.environment, mode: 'plan' as const };
  // The status of plan mode asks for a plan.
  return {
    ...own,
    tool_graph: undefined,
    environment,
    status: 'never',
    tools: agent.tools.filter(onlyLooks),
  };
}

/** Code can change nothing in plan mode. */
function onlyLooks({ effect, workspace, source }: ToolSpec): boolean {
  return (
    workspace === 'runs_code' || (effect === 'read' && source.type !== 'agent' && source.type !== 'human')
  );
}
