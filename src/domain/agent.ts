import { z } from 'zod';
import { BudgetChange } from './budget.js';
import { DEFAULT_POOL } from './control.js';
import { type AgentDefinition, StatusRate } from './definition.js';
import { Environment, Mode } from './environment.js';
import { JsonObject } from './json.js';
import { AgentMemory } from './memory.js';
import { ToolGraph } from './policy/graph.js';
import { ApprovalSettings } from './policy/rules.js';
import { Name, PageLimit, Timestamp } from './scalars.js';
import { Setup } from './setup.js';
import { AgentSkills } from './skills.js';

/** An agent as the config states it. */
export const AgentSettings = z.strictObject({
  model: z.string(),
  fallback: z.preprocess(
    (value) => (typeof value === 'string' ? [value] : value),
    z.array(z.string()).default([]),
  ),
  output_schema: JsonObject.optional(),
  context_schema: JsonObject.optional(),
  description: z.string().default(''),
  instructions: z.string().default(''),
  strategy: Name.default('react'),
  options: JsonObject.optional(),
  delegates: z.array(Name).default([]),
  tools: z.array(z.string()).default([]),
  approval: ApprovalSettings.prefault({}),
  tool_graph: ToolGraph.optional(),
  stuck_detection: z.boolean().default(true),
  status: StatusRate.default('on_change'),
  skills: AgentSkills,
  memory: AgentMemory,
  /** Default: every tenant. */
  tenants: z.array(Name).optional(),
  budget: BudgetChange.default({}),
  pool: Name.default(DEFAULT_POOL),
  max_parallel_calls: z.int().min(1).max(100).default(8),
  setup: Setup.optional(),
  ...Environment.shape,
});
export type AgentSettings = z.infer<typeof AgentSettings> & Pick<AgentDefinition, 'made'>;

/** An agent that a tenant makes. It can do nothing that the tenant could not ask of its `base`. */
export const AgentDraft = z.strictObject({
  base: Name.optional().describe(
    'An agent of the config, whose tools, policy and sandbox it has. Without one it has no tools',
  ),
  description: z.string().max(2000).optional(),
  instructions: z.string().optional().describe('Added to those of its base'),
  model: z.string().min(1).max(256).optional().describe('Required if it has no base'),
  strategy: Name.optional(),
  options: JsonObject.optional(),
  tools: z.array(z.string().max(128)).max(1000).optional().describe('Narrows the list of its base'),
  delegates: z.array(Name).max(100).optional().describe('Any agents that the tenant may use'),
  output_schema: JsonObject.optional(),
  budget: BudgetChange.optional(),
  mode: Mode.optional().describe('No looser than that of its base'),
  approval: ApprovalSettings.pick({ ask: true, deny: true })
    .optional()
    .describe('Rules that are added to those of its base'),
});
export type AgentDraft = z.infer<typeof AgentDraft>;

export const NewAgent = AgentDraft.extend({ name: Name });
export const AgentChange = AgentDraft.extend({
  if_version: z.int().min(0).optional().describe('409 unless this is the current version; 0 stands for none'),
});

export const AGENT_HASH_CHARS = 12;

export const AgentVersion = z
  .union([z.int(), z.string()])
  .describe('A number for an agent that was made through the API, and else a hash of its definition');

export const AgentInfo = z.object({
  name: z.string(),
  source: z.enum(['config', 'api']),
  version: AgentVersion,
  description: z.string(),
  model: z.string(),
  strategy: z.string(),
  tools: z.array(z.string()),
  delegates: z.array(z.string()),
  setup: z.string().nullable().describe('The command that runs before its first turn'),
  problem: z.string().nullable().describe('Why it cannot run under today’s config'),
  definition: JsonObject.nullable().describe('As it was sent'),
  created_at: Timestamp.nullable(),
});
export type AgentInfo = z.infer<typeof AgentInfo>;

export const AgentQuery = z.strictObject({ limit: PageLimit, cursor: Name.optional() });
export type AgentQuery = z.infer<typeof AgentQuery>;
