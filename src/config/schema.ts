import { z } from 'zod';
import { BudgetChange } from '../domain/budget.js';
import { DEFAULT_POOL } from '../domain/control.js';
import { JsonObject } from '../domain/json.js';
import { AgentMemory, MemorySettings } from '../domain/memory.js';
import { Price } from '../domain/money.js';
import { ApprovalSettings, ToolGraph } from '../domain/policy/settings.js';
import { AgentSkills, SkillFolders } from '../domain/skills.js';
import { Quotas } from '../domain/tenancy.js';
import { Duration, EnvName, Name } from '../domain/scalars.js';
import { HousekeepingSettings } from '../housekeeping/settings.js';
import { ProviderSettings, StructuredOutput } from '../models/settings.js';
import { ApiSettings, Headers, McpServerSettings, serverName } from '../remote/settings.js';
import { CliPrograms } from '../strategies/cli/settings.js';
import { NO_PARAMETERS } from '../tools/arguments.js';
import { ToolTraits } from '../tools/load-module.js';
import { Environment, Network } from '../domain/environment.js';
import { ProtocolSettings, WebAddress } from '../domain/protocols.js';
import { GitSettings } from '../git/settings.js';
import { SandboxSettings } from '../sandbox/settings.js';
import { WebSettings } from '../web/settings.js';
import { type AgentDefinition, Effort, StatusRate } from '../domain/definition.js';
import { TriggerSettings, WebhookSettings } from '../webhooks/settings.js';

/** Set by Perdure. Another value would break the transcript, or the bound on a call's cost. */
const RESERVED_PARAMS = [
  'model',
  'messages',
  'tools',
  'stream',
  'n',
  'max_tokens',
  'max_completion_tokens',
  'max_output_tokens',
  'input',
  'system',
  'inferenceConfig',
];

export const ModelSettings = z.strictObject({
  provider: z.string(),
  id: z.string().min(1),
  context_window: z.int().min(1).optional(),
  max_output_tokens: z.int().min(1).optional(),
  price: Price.optional(),
  effort: Effort.optional(),
  images: z.boolean().optional(),
  structured_output: StructuredOutput.optional(),
  params: z
    .record(
      z.string().refine((key) => !RESERVED_PARAMS.includes(key), 'Perdure sets this itself; remove it'),
      z.unknown(),
    )
    .optional(),
});
export type ModelSettings = z.infer<typeof ModelSettings>;

const HttpToolSettings = ToolTraits.extend({
  type: z.literal('http'),
  url: z
    .string()
    .regex(/^https?:\/\/\S+$/i, 'expected an http or https URL')
    .refine((url) => !url.includes('{{'), 'write a placeholder as ${context.KEY}'),
  headers: Headers,
  parameters: JsonObject.default(NO_PARAMETERS),
  bind: JsonObject.default({}),
});
export type HttpToolSettings = z.infer<typeof HttpToolSettings>;

const ModuleToolSettings = z.strictObject({
  type: z.literal('module'),
  path: z.string().min(1),
  export: z.string().default('default'),
});

const AgentToolSettings = z.strictObject({
  type: z.literal('agent'),
  agent: Name,
  /** Default: the agent's. */
  description: z.string().min(1).optional(),
  /** Default: a `task`. */
  parameters: JsonObject.optional(),
  requires_approval: z.boolean().optional(),
});

const RemoteAgentSettings = z.strictObject({
  url: WebAddress,
  description: z.string().default(''),
  headers: HttpToolSettings.shape.headers,
  /** Where else than at `url` its card may send us, and with us the headers. */
  origins: z.array(WebAddress).default([]),
  timeout: Duration.default('24h'),
  /** For how long it may give no usable answer about a task that it has taken. */
  max_outage: Duration.default('10m'),
  on_input_required: z.enum(['tell_model', 'wait']).default('tell_model'),
  /** Default: every tenant. */
  tenants: z.array(Name).optional(),
});
export type RemoteAgentSettings = z.infer<typeof RemoteAgentSettings>;

export const AgentSettings = z.strictObject({
  model: z.string(),
  fallback: z.preprocess(
    (value) => (typeof value === 'string' ? [value] : value),
    z.array(z.string()).default([]),
  ),
  output_schema: JsonObject.optional(),
  description: z.string().default(''),
  instructions: z.string().default(''),
  strategy: Name.default('react'),
  options: JsonObject.optional(),
  delegates: z.array(Name).default([]),
  tools: z.array(z.string()).default([]),
  approval: ApprovalSettings.prefault({}),
  tool_graph: ToolGraph.optional(),
  stuck_detection: z.boolean().default(true),
  status: StatusRate.default('each_turn'),
  skills: AgentSkills,
  memory: AgentMemory,
  /** Default: every tenant. */
  tenants: z.array(Name).optional(),
  budget: BudgetChange.default({}),
  pool: Name.default(DEFAULT_POOL),
  max_parallel_calls: z.int().min(1).max(100).default(8),
  ...Environment.shape,
});
export type AgentSettings = z.infer<typeof AgentSettings> & Pick<AgentDefinition, 'made'>;

/** A YAML section with all of its entries commented out reads as null. */
function section<Entry extends z.ZodType>(key: z.ZodString, entry: Entry) {
  return z
    .record(key, entry)
    .nullish()
    .transform((entries) => new Map(Object.entries(entries ?? {})));
}

function servers<Entry extends z.ZodType>(entry: Entry) {
  return section(z.string().min(1), entry).transform((given, context) => {
    const named = new Map([...given].map(([name, settings]) => [serverName(name), settings]));
    if (named.size < given.size) context.addIssue('two of these names differ only in punctuation');
    return named;
  });
}

function settings<Settings extends z.ZodType>(schema: Settings) {
  return z.preprocess((value) => value ?? {}, schema);
}

export const ConfigFile = z.strictObject({
  providers: section(Name, ProviderSettings),
  models: section(z.string().min(1), ModelSettings),
  secrets: section(
    Name,
    z
      .strictObject({ env: EnvName.optional(), vault: z.boolean().optional() })
      .refine(({ env, vault }) => env ?? vault, 'give `env: VARIABLE`, `vault: true`, or both'),
  ),
  tools: section(
    Name,
    z.discriminatedUnion('type', [HttpToolSettings, ModuleToolSettings, AgentToolSettings]),
  ),
  mcp_servers: servers(McpServerSettings),
  apis: servers(ApiSettings),
  webhooks: section(Name, WebhookSettings),
  triggers: section(Name, TriggerSettings),
  /** Where people reach the service, for links. */
  public_url: z.url({ protocol: /^https?$/ }).optional(),
  /** The private addresses that URLs from callers may lead to. */
  outbound: settings(Network.pick({ allow: true, private: true })),
  strategies: section(Name, z.string().min(1)),
  agents: section(Name, AgentSettings),
  remote_agents: section(Name, RemoteAgentSettings),
  protocols: settings(ProtocolSettings),
  quotas: section(z.string().regex(/^([\w-]{1,64}|\*)$/, 'expected a tenant, or "*"'), Quotas),
  middleware: z.preprocess(
    (value) => (typeof value === 'string' ? [value] : (value ?? [])),
    z.array(z.string().min(1)),
  ),
  cache: section(Name, Duration),
  skills: SkillFolders,
  memory: settings(MemorySettings),
  housekeeping: settings(HousekeepingSettings),
  sandbox: settings(SandboxSettings),
  coding_clis: settings(CliPrograms),
  git: settings(GitSettings),
  web: settings(WebSettings),
});
export type ConfigFile = z.infer<typeof ConfigFile>;
