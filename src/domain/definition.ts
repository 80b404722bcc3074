import { z } from 'zod';
import { BudgetChange } from './budget.js';
import type { Loop } from './control.js';
import type { Environment } from './environment.js';
import { JsonObject } from './json.js';
import type { FrozenMemory } from './memory.js';
import type { Price } from './money.js';
import type { ToolGraph } from './policy/graph.js';
import type { ApprovalSettings } from './policy/rules.js';
import { Setup } from './setup.js';
import type { FrozenSkills } from './skills.js';
import type { InstructionParts } from './stated.js';
import { matchesPattern } from './text.js';

export const Effect = z.enum(['read', 'workspace', 'idempotent', 'external']);
export type Effect = z.infer<typeof Effect>;

/** Whether a call with this effect changes something outside its run. */
export function isOutside(effect: Effect | null | undefined): boolean {
  return effect === 'idempotent' || effect === 'external';
}

export const Effort = z.enum(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']);
export type Effort = z.infer<typeof Effort>;

/** When the model is told its status. With `on_change`, the clock is no reason, and nor is the budget until little is left. */
export const StatusRate = z.enum(['each_turn', 'on_change', 'never']);
export type StatusRate = z.infer<typeof StatusRate>;

/** Anthropic's limit for one request, which most providers meet. */
export const DEFAULT_MAX_IMAGES = 100;

export interface ModelSpec {
  /** What the config or the request called it. */
  name: string;
  provider: string;
  id: string;
  context_window: number | null;
  max_output_tokens: number;
  /** Output that the provider may bill beyond `max_output_tokens`. */
  uncapped_output_tokens?: number;
  /** At the service tier that `params` asks for. */
  price: Price | null;
  /** By service tier, for a reply that names another. */
  tier_prices?: Record<string, Price>;
  params: JsonObject;
  /** How hard it should think. Unset, nothing is asked for. */
  effort?: Effort;
  images?: boolean;
  max_images?: number;
  structured_output?: 'always' | 'without_tools' | 'never';
}

/** `url`, `headers` and `bind` keep their placeholders: secrets are looked up at each call. */
export interface HttpSource {
  type: 'http';
  url: string;
  headers: Record<string, string>;
  bind: JsonObject;
  /** For an approver: the names of the bound values that they see, and the template of the call's preview. */
  show?: string[];
  preview?: string;
  /** If the tool is deferred: how long a call waits for its callback. */
  deferred_ms?: number;
}

/** The call starts a sub-agent. */
export interface AgentSource {
  type: 'agent';
  /** The one that it always starts. Without it, the arguments say. */
  agent?: string;
  /** It starts the calling agent itself: with its tools to `act`, or with none to `think`. */
  role?: 'act' | 'think';
  /** Those of its agents that run elsewhere. */
  remotes?: string[];
  /** The remote agent that is meant if the arguments name none. */
  sole_remote?: string;
}

/** A tool of an MCP server or of a described API. The server's address and credentials are looked up at each call. */
export interface RemoteSource {
  type: 'remote';
  server: string;
  /** What the server calls it. */
  tool: string;
  /** Whatever else its kind of server needs to make the call. */
  recipe?: unknown;
}

/** Stands for the tools of a server that match the spec's name, until a worker has asked the server for them. */
export interface PendingSource {
  type: 'pending';
  server: string;
  /** The keys of the run's context that the server's settings use. */
  context: string[];
}

/** What a tool's source says about it. These traits are looked up for each call, and are never frozen. */
export interface SourceTraits {
  /** A person answers its `question`, or confirms its `value`. */
  asks?: 'question' | 'confirmation';
  /** It is only a frame for the agent's own work, whose calls are judged one by one. */
  isOwnWork?: boolean;
  /** Its calls only let time pass. */
  onlySleeps?: boolean;
  /** It starts another run, which works on a copy of the files. */
  isFork?: boolean;
  /** It stands for tools that a worker must look up before the run's first step. */
  isPlaceholder?: boolean;
  /** The effect of a call with these arguments, if that is not the tool's own. */
  effectOfCall?: (args: JsonObject) => Effect | undefined;
}

export interface ToolSpec extends SourceTraits {
  name: string;
  description: string;
  /** The JSON Schema of its arguments. */
  parameters: JsonObject;
  /** The schema is Perdure's own, so a model is shown only the part of it that every provider takes. */
  hasOwnSchema?: boolean;
  /** What the operator wrote of the description. Default: none of it with `hasOwnSchema`, and otherwise all. */
  statedDescription?: string;
  effect: Effect;
  /** For a tool with an `action` argument: the actions whose effect is another. */
  effect_by_action?: Record<string, Effect>;
  /** Calls that use the workspace run one at a time, in call order. */
  workspace?: 'reads' | 'writes' | 'runs_code';
  /** What rules know it by, if `name` had to be made fit for a provider. */
  real_name?: string;
  /** The model is not shown it, and reaches it through `search_tools` and `call_endpoint`. */
  isUnlisted?: boolean;
  /** Only the program of a directed strategy can call it. */
  isForStrategies?: boolean;
  /** Never frozen: today's config no longer gives it to the agent, so its calls are denied. */
  isWithdrawn?: boolean;
  requires_approval: boolean;
  /** Each call is shown to a person in full: no batch holds it, and no earlier approval covers it. */
  always_asks?: boolean;
  timeout_ms: number;
  source: { [Type in SourceType]: { type: Type } & ToolSources[Type] }[SourceType];
}

/** What a run freezes of each source of tools. A feature adds its own with `declare module`. */
export interface ToolSources {
  http: HttpSource;
  agent: AgentSource;
  remote: RemoteSource;
  pending: PendingSource;
  /** Code cannot be frozen, so such a tool is found by its name at each call. */
  code: object;
  /** A person answers it. */
  human: object;
  /** A person approves or edits its value. */
  confirm: object;
  restore: object;
  catalogue: object;
  cli: object;
}

export interface Delegate {
  name: string;
  description: string;
  isRemote?: boolean;
}

/** An agent as it was when a run was submitted. */
export interface AgentDefinition {
  name: string;
  description: string;
  instructions: string;
  /** What `instructions` were made from, without Perdure's own words. Version 0.1 did not freeze it. */
  stated?: InstructionParts;
  /** If the agent was made through the API: its version, and the config's agent that it narrows. */
  made?: { version: number; base?: string };
  strategy: string;
  /** For a directed strategy. */
  options?: JsonObject;
  delegates: Delegate[];
  model: ModelSpec;
  fallbacks: ModelSpec[];
  output_schema?: JsonObject;
  /** Why its task cannot have images, whatever its model takes. */
  refuses_images?: string;
  tools: ToolSpec[];
  /** Calls that are made before the first turn, each to an implied tool that nothing else may call. */
  opening?: { name: string; arguments: JsonObject }[];
  approval: ApprovalSettings;
  /** Under the policy `smart`, if it is another than `model`. */
  judge?: ModelSpec;
  tool_graph?: ToolGraph;
  stuck_detection: boolean;
  status: StatusRate;
  skills?: FrozenSkills;
  memory?: FrozenMemory;
  max_parallel_calls: number;
  /** The workers that run it. */
  pool?: string;
  /** Its `mode` is the loosest that a run may have. */
  environment: Environment;
}

/** Every model that its runs may call. */
export function modelsIn({ model, fallbacks, judge }: AgentDefinition): ModelSpec[] {
  return [model, ...fallbacks, ...(judge ? [judge] : [])];
}

/** What the operator's rules and hooks know it by. A new name must not be a way round them. */
export function nameInConfig({ name, made }: AgentDefinition): string {
  return made?.base ?? name;
}

/** Whether a run with these tools has, or may turn out to have, one of this name. */
export function mayOffer(tools: ToolSpec[], name: string): boolean {
  return tools.some((tool) => matchesPattern(tool.name, name));
}

/** Whether a name or a pattern of the operator's means this tool. */
export function matchesTool(pattern: string, { name, real_name = name }: ToolSpec): boolean {
  return matchesPattern(pattern, name) || matchesPattern(pattern, real_name);
}

export function loopOf({ strategy }: { strategy: string }): Loop {
  return strategy === 'react' || strategy === 'single' ? strategy : 'directed';
}

export function isDirected(agent: { strategy: string }): boolean {
  return loopOf(agent) === 'directed';
}

/** How a request departs from its agent. A replay applies the same to today's definition. */
export const Overrides = z.strictObject({
  model: z
    .string()
    .min(1)
    .max(256)
    .optional()
    .describe('A model of the config or `provider/model`, and optionally `:effort`'),
  instructions: z.string().optional().describe('Added to the agent’s own'),
  tools: z.array(z.string().max(128)).max(1000).optional().describe('Narrows the agent’s list'),
  budget: BudgetChange.optional().describe('Limits that replace the agent’s, with the keys of its `budget`'),
  output_schema: JsonObject.optional().describe('A JSON Schema that the output must fit'),
  setup: z
    .union([z.literal(false), ...Setup.options], 'expected a command, an object with `command`, or false')
    .optional()
    .describe('In place of the agent’s. Only an admin key may send any but `false`'),
  left_out: z
    .array(z.string().max(1024))
    .max(10_000)
    .optional()
    .describe('Paths of the project that were not sent with it, which the model is told'),
});
export type Overrides = z.infer<typeof Overrides> & {
  /** The run is one call of this tool, with its input as the arguments. Only the MCP server sets it. */
  call?: string;
};

export type SourceType = keyof ToolSources;
/** A tool whose source is known to be of this type. */
export type ToolFrom<Type extends SourceType> = ToolSpec & { source: { type: Type } };
