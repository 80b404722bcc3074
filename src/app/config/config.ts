import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { AGENT_HASH_CHARS, type AgentSettings } from '../../domain/agent.js';
import type { AllowanceSettings } from '../../domain/allowance.js';
import { defaultBudget, requirePrices, withLimits } from '../../domain/budget.js';
import { DEFAULT_POOL } from '../../domain/control.js';
import { type AgentDefinition, type Overrides, type ToolSpec, isDirected } from '../../domain/definition.js';
import { Environment } from '../../domain/environment.js';
import type { JsonObject } from '../../domain/json.js';
import { compileSchema } from '../../domain/json-schema.js';
import { describeGraph } from '../../domain/policy/graph.js';
import type { Rule } from '../../domain/policy/rules.js';
import { Refusal } from '../../domain/refusal.js';
import type { Candidate } from '../../domain/rehearsal.js';
import { DEFAULT_INSTRUCTIONS_MARK } from '../../domain/stated.js';
import { type Quotas, capsDollars } from '../../domain/tenancy.js';
import { knownNames, messageOf } from '../../domain/text.js';
import type { Defining } from '../../features/shared/feature.js';
import type { Attachment } from '../../features/shared/settings.js';
import {
  type Config,
  type Defined,
  type FoundAgent,
  Hooks,
  Toolbox,
  hashOf,
  narrowTools,
  selectListed,
  selectTools,
} from '../../kernel/index.js';
import { describeOutput } from '../../platform/checks/output.js';
import type { Models } from '../../platform/models/directory.js';
import type { Secrets } from '../../platform/secrets/secrets.js';
import type { Db } from '../../platform/store/tables.js';
import { FEATURES } from '../features.js';
import { amend } from './candidate.js';
import { DEFAULT_INSTRUCTIONS } from './defaults.js';
import type { ConfigFile } from './schema.js';

/** The config as the kernel and the features read it, with each feature asked for its part. */
export class LoadedConfig implements Config {
  readonly agents: Map<string, AgentSettings>;
  readonly allowances: Map<string, AllowanceSettings>;
  /** The files whose change would change it, whether or not they exist. */
  readonly sources = new Set<string>();
  readonly attachments: Attachment[] = [];
  /** What is wrong, though the config could be loaded without it. */
  readonly problems: string[] = [];
  hooks = new Hooks([], []);
  readonly #versions = new Map<string, string>();
  readonly #withCandidates = new LRUCache<string, Config>({ max: 16 });

  constructor(
    readonly file: ConfigFile,
    /** The file's path, if there is a file. */
    readonly path: string | undefined,
    readonly secrets: Secrets,
    readonly models: Models,
    readonly tools = new Toolbox(),
    readonly sections = new Map<object, unknown>(),
  ) {
    this.agents = file.agents;
    this.allowances = file.allowances;
  }

  /** Call it when another config takes over, or the process has no more use for one. */
  close(): void {
    for (const attachment of this.attachments) attachment.close?.();
  }

  /** Each quota that the tenant does not set is taken from `*`. */
  quotasOf(tenant: string): Quotas {
    return { ...this.file.quotas.get('*'), ...this.file.quotas.get(tenant) };
  }

  agentsOf(tenant: string | undefined): Map<string, AgentSettings> {
    return new Map(
      [...this.agents].filter(
        ([, { tenants }]) => tenant === undefined || !tenants || tenants.includes(tenant),
      ),
    );
  }

  async findAgent(db: Db, tenant: string, reference: string): Promise<FoundAgent> {
    const agents = this.agentsOf(tenant);
    for (const feature of agents.has(reference) ? [] : FEATURES) {
      const found = await feature.findAgent?.(db, this, tenant, reference);
      if (found) return found;
    }
    return { name: reference, agents };
  }

  withCandidate(candidate: Candidate): Config {
    const { config, faults } = this.#amended(candidate);
    for (const name of faults.length === 0 ? Object.keys(candidate.agents) : []) {
      try {
        for (const feature of FEATURES) feature.checkAgent?.(config, name);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        faults.push(
          ...error.errors.map(({ field, message }) => ({
            field: `candidate.agents.${name}.${field}`,
            message,
          })),
        );
      }
    }
    if (faults.length > 0) throw Refusal.ofFields(faults);
    return config;
  }

  async withStoredCandidate(db: Db, id: string): Promise<Config> {
    for (const feature of this.#withCandidates.has(id) ? [] : FEATURES) {
      const candidate = await feature.findCandidate?.(db, id);
      if (candidate) this.#withCandidates.set(id, this.#amended(candidate).config);
    }
    return this.#withCandidates.get(id) ?? this;
  }

  #amended(candidate: Candidate) {
    const { agents, allowances, models, tools, faults } = amend(this, candidate);
    const file = { ...this.file, agents, allowances };
    const config = new LoadedConfig(file, this.path, this.secrets, models, tools, this.sections);
    config.hooks = this.hooks;
    return { config, faults };
  }

  versionOf(name: string): string {
    const version = this.#versions.get(name) ?? hashOf(this.define(name, {})).slice(0, AGENT_HASH_CHARS);
    this.#versions.set(name, version);
    return version;
  }

  toolsOf(definition: AgentDefinition): ToolSpec[] {
    return definition.tools.concat(
      FEATURES.flatMap((feature) => feature.impliedTools?.(this, definition) ?? []),
    );
  }

  async denialsOf(db: Db, tenant: string, definition: AgentDefinition): Promise<Rule[]> {
    const { name, made } = definition;
    const rules = [...(this.agents.get(made ? (made.base ?? '') : name)?.approval.deny ?? [])];
    for (const feature of FEATURES)
      if (feature.denialsOf) rules.push(...(await feature.denialsOf(db, tenant, definition)));
    return rules;
  }

  define(
    name: string,
    overrides: Overrides,
    tenant?: string,
    { agents = this.agentsOf(tenant), isSubAgent = false } = {},
  ): Defined {
    const agent = agents.get(name);
    if (!agent)
      throw Refusal.ofField(
        'agent',
        `no agent named "${name}" ${knownNames(agents.keys())}`,
        'unknown_agent',
      );
    const defining = { config: this, settings: agent, overrides, tenant, agents };
    const { budget, ...models } = this.#modelsOf(defining);
    const tools = this.#toolsFor(defining, isSubAgent);
    // A request's own schema is compiled when its run is frozen, which can do that off the event loop.
    if (agent.output_schema && !overrides.output_schema)
      requireCompiles('output_schema', agent.output_schema);
    if (agent.context_schema) requireCompiles('context_schema', agent.context_schema);
    const output_schema = overrides.output_schema ?? agent.output_schema;
    const outputWords = output_schema && describeOutput(output_schema);
    const given = [agent.instructions, overrides.instructions].filter(Boolean).join('\n\n');
    const instructions = [
      given || (tools.length > 0 && agent.strategy === 'react' && DEFAULT_INSTRUCTIONS),
      agent.tool_graph && describeGraph(agent.tool_graph),
      !isDirected(agent) && outputWords,
    ];
    const own: AgentDefinition = {
      name,
      description: agent.description,
      instructions: instructions.filter(Boolean).join('\n\n'),
      stated: {
        instructions: given.replace(DEFAULT_INSTRUCTIONS, DEFAULT_INSTRUCTIONS_MARK),
        tool_graph: agent.tool_graph,
      },
      made: agent.made,
      strategy: agent.strategy,
      options: agent.options,
      delegates: [],
      ...models,
      output_schema,
      tools,
      approval: agent.approval,
      tool_graph: agent.tool_graph,
      stuck_detection: agent.stuck_detection,
      status: agent.status,
      max_parallel_calls: agent.max_parallel_calls,
      // With the embedded server there is only one worker, which must run everything.
      pool: this.secrets.env.TEMPORAL_ADDRESS && agent.pool !== DEFAULT_POOL ? agent.pool : undefined,
      environment: z.object(Environment.shape).parse(agent),
    };
    const definition = FEATURES.reduce((soFar, feature) => feature.define?.(soFar, defining) ?? soFar, own);
    return {
      definition: agent.strategy === 'single' ? { ...definition, tools: [] } : definition,
      budget,
      settings: agent,
    };
  }

  /** The budget comes with them, since its default and its limits depend on their prices. */
  #modelsOf({ settings: agent, overrides, tenant }: Defining) {
    const hasQuota = tenant !== undefined && capsDollars(this.quotasOf(tenant));
    const model = this.models.find(overrides.model ?? agent.model);
    const fallbacks = [...new Set(agent.fallback)]
      .filter((name) => name !== model.name)
      .map((name) => this.models.find(name, 'fallback'))
      .filter(({ price }) => price || !hasQuota);
    const judge =
      agent.approval.judge === undefined
        ? undefined
        : this.models.find(agent.approval.judge, 'approval.judge');
    const budget = withLimits(defaultBudget(model.price !== null), { ...agent.budget, ...overrides.budget });
    if (tenant !== undefined && (hasQuota || budget.max_usd !== null)) requirePrices({ model, judge });
    return { model, fallbacks, judge, budget };
  }

  #toolsFor(defining: Defining, isSubAgent: boolean): ToolSpec[] {
    const { settings, overrides } = defining;
    const all = [...this.tools.specs.values()];
    const listed = selectListed(this.tools, all, settings.tools);
    const own = FEATURES.reduce((tools, feature) => feature.offerTools?.(tools, defining) ?? tools, listed);
    const bringable = selectTools(all, settings.skills.tools, 'skills.tools');
    if (!overrides.tools) return own;
    // A submission may also name what only a skill is to bring, or what only a sub-agent has.
    const others = own.some((tool) => this.tools.withTraits(tool).isFork) ? all : bringable;
    if (!isSubAgent) selectTools([...new Set([...own, ...others])], overrides.tools);
    return narrowTools(own, overrides.tools);
  }
}

function requireCompiles(field: string, schema: JsonObject): void {
  try {
    compileSchema(schema);
  } catch (error) {
    throw Refusal.ofField(field, messageOf(error));
  }
}
