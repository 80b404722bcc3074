import type { Config } from '../config/config.js';
import { type AgentDefinition, isDirected } from '../domain/definition.js';
import { type Mode, isLooser } from '../domain/environment.js';
import { toolsOfGraph } from '../domain/policy/graph.js';
import type { Authority } from '../domain/policy/judge-call.js';
import type { ApprovalSettings } from '../domain/policy/settings.js';
import { durationMs } from '../domain/scalars.js';
import type { VerdictSource } from '../domain/tenancy.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { withStrategyTools } from '../strategies/tools.js';
import { audit } from '../tenants/audit.js';
import { definitionOf } from './definitions.js';
import { findMade } from '../agents/made.js';
import { checkValueIn } from '../checks/checks.js';
import { asOfToday } from './today.js';

export type RunAuthority = AgentDefinition & Authority;

/** What the run may do now. With `step`, also where the tool graph stands before that step. */
export async function authorityOf(change: RunChange, config: Config, step?: number): Promise<RunAuthority> {
  const { db, run } = change;
  const definition = await definitionOf(db, run);
  const above = [];
  for (const each of change.chain.slice(1))
    above.push(await policyOf(each, await definitionOf(db, each.run), config));
  const own = await policyOf(change, definition, config);
  const tools = definition.tools.map((tool) => asOfToday(tool, definition, config));
  const [timeout] = [own, ...above]
    .flatMap((policy) => policy.timeout ?? [])
    .sort((a, b) => durationMs(a) - durationMs(b));
  const authority: RunAuthority = {
    ...definition,
    tools: isDirected(definition) ? withStrategyTools({ ...definition, tools }) : tools,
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

/** With today's denials too, so that an emergency change reaches runs that are already going. */
async function policyOf(
  { db, run }: RunChange,
  { approval, name, made }: AgentDefinition,
  config: Config,
): Promise<ApprovalSettings> {
  const today = config.file.agents.get(made ? (made.base ?? '') : name);
  const latest = made && unpack((await findMade(db, run.tenant, name))?.draft ?? null);
  return {
    ...approval,
    deny: [...approval.deny, ...(today?.approval.deny ?? []), ...(latest?.approval?.deny ?? [])],
  };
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

export function auditVerdict(
  change: RunChange,
  call: Pick<StepRow, 'step' | 'name'>,
  { kind, source, reason }: Ruling,
): Promise<void> {
  return audit(change.db, {
    ...change.owner,
    type: 'verdict',
    source,
    data: { step: call.step, tool: unpack(call.name), verdict: kind, reason },
  });
}
