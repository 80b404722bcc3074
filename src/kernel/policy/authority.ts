import {
  type AgentDefinition,
  Effect,
  type ToolSpec,
  nameInConfig,
  isOutside,
} from '../../domain/definition.js';
import { type Mode, isLooser } from '../../domain/environment.js';
import { toolsOfGraph } from '../../domain/policy/graph.js';
import type { Authority } from '../../domain/policy/judge-call.js';
import type { ApprovalSettings } from '../../domain/policy/rules.js';
import { durationMs } from '../../domain/scalars.js';
import { OPENING_TURN } from '../../domain/step.js';
import type { VerdictSource } from '../../domain/tenancy.js';
import { matchesPattern } from '../../domain/text.js';
import { checkValueIn } from '../../platform/checks/checks.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { audit } from '../tenants/audit.js';

export type RunAuthority = AgentDefinition & Authority;

/** What the run may do now. With `step`, also where the tool graph stands before that step. */
export async function authorityOf(
  change: RunChange,
  config: Config,
  step?: Pick<StepRow, 'step' | 'turn_step'>,
): Promise<RunAuthority> {
  const { db, run } = change;
  const definition = await definitionOf(db, run);
  const above = [];
  for (const each of change.chain.slice(1))
    above.push(await policyOf(each, await definitionOf(db, each.run), config));
  const own = await policyOf(change, definition, config);
  const [timeout] = [own, ...above]
    .flatMap((policy) => policy.timeout ?? [])
    .sort((a, b) => durationMs(a) - durationMs(b));
  const isReserved = ({ name }: ToolSpec) =>
    step?.turn_step !== OPENING_TURN && definition.opening?.some((call) => call.name === name);
  const authority: RunAuthority = {
    ...definition,
    tools: config
      .toolsOf(definition)
      .filter((tool) => !isReserved(tool))
      .map((tool) => asOfToday(tool, definition, config)),
    check: (schema, value) => checkValueIn(change.tx, schema, value, run.tenant),
    approval: {
      ...own,
      timeout,
      separate_approver: [own, ...above].some((policy) => policy.separate_approver),
    },
    above,
    environment: { ...definition.environment, mode: modeOf(change) },
    granted: unpack(change.root.run.granted) ?? [],
  };
  if (!definition.tool_graph || step === undefined) return authority;
  const previous = await db
    .selectFrom('steps')
    .select('name')
    .where('run_id', '=', run.id)
    .where('kind', '=', 'tool')
    .where('status', '=', 'completed')
    .where('name', 'in', toolsOfGraph(definition.tool_graph).map(pack))
    // A script's own calls are numbered after its turn, and end before it does.
    .orderBy((eb) => eb.fn.coalesce('caller_step', 'step'), 'desc')
    .orderBy((eb) => eb('caller_step', 'is', null), 'desc')
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  return { ...authority, previousTool: unpack(previous?.name ?? null) };
}

/** The frozen policy with today's `deny` rules added, so that an emergency change reaches runs that are already going. */
async function policyOf(
  { db, run }: RunChange,
  definition: AgentDefinition,
  config: Config,
): Promise<ApprovalSettings> {
  const { approval } = definition;
  return { ...approval, deny: [...approval.deny, ...(await config.denialsOf(db, run.tenant, definition))] };
}

/** The strictest of the run's and those above it, any of which may have been changed since it started. */
export function modeOf(change: RunChange): Mode {
  return change.chain.map(({ run }) => run.mode).reduce((a, b) => (isLooser(a, b) ? b : a));
}

interface Ruling {
  kind: string;
  source: VerdictSource;
  reason?: string | undefined;
}

/** The trail is of what was really decided, so a rehearsal keeps its verdicts on its steps. */
export async function auditVerdict(
  change: RunChange,
  call: Pick<StepRow, 'step' | 'name'>,
  { kind, source, reason }: Ruling,
): Promise<void> {
  if (change.run.rehearsal !== null) return;
  await audit(change.db, {
    ...change.owner,
    type: 'verdict',
    source,
    data: { step: call.step, tool: unpack(call.name), verdict: kind, reason },
  });
}

/**
 * A run keeps the tools that it was given, but an edit to the config can make any of them stricter, or take it away.
 * This is the frozen tool with the stricter of its own traits and today's. It is the same object if nothing differs.
 */
function asOfToday(frozen: ToolSpec, definition: AgentDefinition, config: Config): ToolSpec {
  const tool = config.tools.withTraits(frozen);
  if (!config.tools.sourceOf(tool).isListed?.(tool)) return tool;
  const today = config.tools.today(tool);
  const agent = config.agents.get(nameInConfig(definition));
  const isListed = (pattern: string) =>
    [tool.name, tool.real_name ?? tool.name].some((name) => matchesPattern(pattern, name));
  // A `deny` rule must leave the config with its tool, so the tool's absence has to deny it.
  if (!today || (agent && ![...agent.tools, ...agent.skills.tools].some(isListed)))
    return { ...tool, isWithdrawn: true };

  const effect =
    Effect.options.findLast((each) => each === tool.effect || each === today.effect) ?? tool.effect;
  // The rules of an agent that was renamed or deleted are no longer known, so a person decides on its outside effects.
  const isOrphaned = !agent && isOutside(effect);
  const requires_approval = tool.requires_approval || today.requires_approval || isOrphaned;
  return effect === tool.effect && requires_approval === tool.requires_approval
    ? tool
    : { ...tool, effect, requires_approval };
}
