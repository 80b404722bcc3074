import { z } from 'zod';
import { AgentBudget, BudgetChange } from './budget.js';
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
import { oneOrMany } from './written.js';

/** An agent as the config states it. */
export const AgentSettings = z.strictObject({
  model: z
    .string()
    .describe('A name under `models`, or `PROVIDER/ID`. It may end in an effort, as in `small:high`'),
  fallback: oneOrMany(z.array(z.string()).default([])).describe(
    'The models to try, in order, when `model` is down or out of quota',
  ),
  output_schema: JsonObject.optional().describe(
    'A JSON Schema that the answer must fit. The run’s `output` is then that value',
  ),
  context_schema: JsonObject.optional().describe(
    'A JSON Schema that a run’s `context` must fit. A submission that does not fit gets 422',
  ),
  description: z
    .string()
    .default('')
    .describe(
      'What the agent is for. `GET /v1/agents` shows it, and so do the agents that can delegate to this one',
    ),
  instructions: z
    .string()
    .default('')
    .describe(
      'The system prompt. A `react` agent that has tools and no instructions gets a short default one',
    ),
  strategy: Name.default('react').describe(
    'How the agent works through a task: `react`, `single`, `planner`, `coordinator`, `pipeline`, `cli`, or a name under `strategies`',
  ),
  options: JsonObject.optional().describe('The settings of the strategy. Each strategy has its own'),
  delegates: z
    .array(Name)
    .default([])
    .describe('The agents and remote agents that this agent may hand a task to'),
  tools: z
    .array(z.string())
    .default([])
    .describe('The names of its tools. `billing_*` stands for all that start with `billing_`'),
  approval: ApprovalSettings.prefault({}).describe(
    'Which tool calls run freely, which wait for a person, and which are denied',
  ),
  tool_graph: ToolGraph.optional().describe(
    'The orders in which tools may be called. Tools that it does not name may be called at any time',
  ),
  stuck_detection: z
    .boolean()
    .default(true)
    .describe('Whether a run that keeps repeating the same failing calls is warned, and then failed'),
  status: StatusRate.default('on_change').describe('When the model is sent a status message about its run'),
  skills: AgentSkills.describe(
    'Which skills the agent is offered, and which are in its prompt from the start',
  ),
  memory: AgentMemory.describe(
    'What the agent remembers and recalls. `true` takes the defaults. Default: on if it has a memory tool',
  ),
  tenants: z.array(Name).optional().describe('The tenants that may use the agent. Default: all'),
  budget: AgentBudget.default({}).describe(
    'The limits of each run, with its sub-agents. Only an admin key may exceed a limit that is stated here',
  ),
  pool: Name.default(DEFAULT_POOL).describe('The pool of workers that runs the agent'),
  max_parallel_calls: z
    .int()
    .min(1)
    .max(100)
    .default(8)
    .describe('How many of one turn’s tool calls run at once'),
  setup: Setup.optional().describe('A command that installs a project’s dependencies before the first turn'),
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
