import type { Config } from '../config/config.js';
import type { AgentDefinition } from '../domain/definition.js';
import { toolsOfGraph } from '../domain/policy/graph.js';
import type { Authority } from '../domain/policy/judge-call.js';
import type { VerdictSource } from '../domain/tenancy.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { audit } from '../tenants/audit.js';
import { definitionOf } from './definitions.js';

export type RunAuthority = AgentDefinition & Authority;

/** What the run may do now. With `step`, also where the tool graph stands before that step. */
export async function authorityOf(
  { db, run }: RunChange,
  config: Config,
  step?: number,
): Promise<RunAuthority> {
  const definition = await definitionOf(db, run);
  // Today's denials too, so that an emergency change reaches runs that are already going.
  const deny = [...definition.approval.deny, ...(config.file.agents.get(run.agent)?.approval.deny ?? [])];
  const authority: RunAuthority = {
    ...definition,
    approval: { ...definition.approval, deny },
    environment: { ...definition.environment, mode: run.mode },
    granted: unpack(run.granted) ?? [],
  };
  if (!definition.tool_graph || step === undefined) return authority;
  const previous = await db
    .selectFrom('steps')
    .select('name')
    .where('run_id', '=', run.id)
    .where('step', '<', step)
    .where('kind', '=', 'tool')
    .where('status', '=', 'completed')
    .where('name', 'in', toolsOfGraph(definition.tool_graph).map(pack))
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  return { ...authority, previousTool: unpack(previous?.name ?? null) };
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
