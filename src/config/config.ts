import { z } from 'zod';
import { scriptedModel } from '../demo/scripted-model.js';
import { type Budget, GIVE_A_PRICE, defaultBudget } from '../domain/budget.js';
import { DEFAULT_POOL } from '../domain/control.js';
import {
  type AgentDefinition,
  Effort,
  isDirected,
  type ModelSpec,
  type Overrides,
} from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import { knownNames, messageOf } from '../domain/text.js';
import type { Catalogue, CatalogueEntry } from '../models/catalogue/catalogue.js';
import { identifyClaude } from '../models/blocks/claude.js';
import { priceAtTier, withCacheWrites } from '../models/cost.js';
import { PRESETS } from '../models/presets.js';
import { createProvider } from '../models/providers.js';
import { type Provider, unusableProvider } from '../models/provider.js';
import type { Strategy } from '../strategies/strategy.js';
import type { Toolbox } from '../tools/toolbox.js';
import { toolsOf } from './agent-tools.js';
import { DEMO_PROVIDER, builtInPrice } from './built-ins.js';
import type { AgentSettings, ConfigFile, ModelSettings, RemoteAgentSettings } from './schema.js';
import { type Secrets, describeUnset } from './secrets.js';
import { Environment } from '../domain/environment.js';
import type { JsonObject } from '../domain/json.js';
import { compileSchema } from '../domain/json-schema.js';
import { identityVariables } from '../git/settings.js';
import { describeGraph } from '../domain/policy/graph.js';
import { type Quotas, capsDollars } from '../domain/tenancy.js';
import type { Hooks } from '../middleware/hooks.js';
import { requireWorkable } from './strategies.js';
import type { Preset, ProviderSettings } from '../models/settings.js';

const DEFAULT_OUTPUT_TOKENS = 16_384;
/** For output that only the window bounds, when the window is unknown. */
const ASSUMED_UNCAPPED_TOKENS = 256_000;
const MAX_SCHEMA_CHARS = 100_000;

/** Today's agents, models and tools. */
export class Config {
  constructor(
    readonly file: ConfigFile,
    readonly tools: Toolbox,
    readonly secrets: Secrets,
    readonly hooks: Hooks,
    readonly catalogue: Catalogue,
    /** The directed ones. */
    readonly strategies: Map<string, Strategy<unknown>>,
    /** Of the file, if there is one. */
    readonly path: string | undefined,
    /** The files whose change would change it, whether or not they exist. */
    readonly sources: string[],
    /** A server that takes every provider's calls, as a test's scripted model does. */
    private readonly standIn?: ProviderSettings,
  ) {}

  agentsOf(tenant: string | undefined): Map<string, AgentSettings> {
    return new Map(
      [...this.file.agents].filter(
        ([, { tenants }]) => tenant === undefined || !tenants || tenants.includes(tenant),
      ),
    );
  }

  /** A tenant's own agent has only those of its base, or it would be a way round the base's policy. */
  remotesOf(
    { delegates, made }: AgentSettings,
    tenant: string | undefined,
  ): Map<string, RemoteAgentSettings> {
    const listed = made ? (this.file.agents.get(made.base ?? '')?.delegates ?? []) : delegates;
    return new Map(
      [...this.file.remote_agents].filter(
        ([name, { tenants }]) =>
          listed.includes(name) && (tenant === undefined || !tenants || tenants.includes(tenant)),
      ),
    );
  }

  /** Each that the tenant does not set is taken from `*`. */
  quotasOf(tenant: string): Quotas {
    return { ...this.file.quotas.get('*'), ...this.file.quotas.get(tenant) };
  }

  /**
   * Everything that a new run keeps, whatever later happens to the config. Throws a `Refusal`.
   * With no `tenant`, it is only the agent that is being looked at, and no run is refused.
   */
  freeze(
    agentName: string,
    overrides: Overrides,
    tenant?: string,
    { agents = this.agentsOf(tenant), isSubAgent = false } = {},
  ): { definition: AgentDefinition; budget: Budget; settings: AgentSettings } {
    const agent = agents.get(agentName);
    if (!agent)
      throw Refusal.ofField(
        'agent',
        `no agent named "${agentName}" ${knownNames(agents.keys())}`,
        'unknown_agent',
      );
    const hasQuota = tenant !== undefined && capsDollars(this.quotasOf(tenant));
    const model = this.model(overrides.model ?? agent.model);
    const fallbacks = [...new Set(agent.fallback)]
      .filter((name) => name !== model.name)
      .map((name) => this.model(name, 'fallback'))
      .filter(({ price }) => price || !hasQuota);
    const judge =
      agent.approval.judge === undefined ? undefined : this.model(agent.approval.judge, 'approval.judge');
    const stated = { ...agent.budget, ...overrides.budget };
    const budget = { ...defaultBudget(model.price !== null), ...stated };
    if (tenant !== undefined && (hasQuota || budget.max_usd !== null)) requirePrices({ model, judge });
    const output_schema = overrides.output_schema ?? agent.output_schema;
    const { tools, delegates } = toolsOf(agent, {
      all: [...this.tools.specs.values()],
      agents,
      remotes: this.remotesOf(agent, tenant),
      narrowing: overrides.tools,
      isSubAgent,
    });
    requireWorkable(this.strategies, agent, { tools, delegates });
    // A request's own schema is compiled by `freezeRun`, which can do that off the event loop.
    if (agent.output_schema && !overrides.output_schema) requireCompiles(agent.output_schema);
    const outputWords = output_schema && describeOutput(output_schema);
    return {
      definition: {
        name: agentName,
        description: agent.description,
        instructions: [
          agent.instructions,
          overrides.instructions,
          agent.tool_graph && describeGraph(agent.tool_graph),
          !isDirected(agent) && outputWords,
        ]
          .filter(Boolean)
          .join('\n\n'),
        made: agent.made,
        strategy: agent.strategy,
        options: agent.options,
        delegates,
        model,
        fallbacks,
        output_schema,
        tools: agent.strategy === 'single' ? [] : tools,
        approval: agent.approval,
        judge,
        tool_graph: agent.tool_graph,
        stuck_detection: agent.stuck_detection,
        status: agent.status,
        max_parallel_calls: agent.max_parallel_calls,
        // With the embedded server there is only one worker, which must run everything.
        pool: this.secrets.env.TEMPORAL_ADDRESS && agent.pool !== DEFAULT_POOL ? agent.pool : undefined,
        environment: z
          .object(Environment.shape)
          .parse({ ...agent, env: { ...identityVariables(this.file.git), ...agent.env } }),
      },
      budget,
      settings: agent,
    };
  }

  /** `name` is a key under `models` or `provider/id`, and may end in `:effort`. Throws a `Refusal` that names `field`. */
  model(name: string, field = 'model'): ModelSpec {
    const suffix = Effort.safeParse(/:(\w+)$/.exec(name)?.[1]);
    const effort = this.file.models.has(name) ? undefined : suffix.data;
    const settings = this.#modelSettings(effort ? name.slice(0, -effort.length - 1) : name, field);
    const { provider, id } = settings;
    const served = this.file.providers.get(provider);
    const listed = this.listingOf(settings);
    const params = settings.params ?? {};
    const billsCacheWrites =
      identifyClaude(id) !== undefined || served?.protocol === 'anthropic' || served?.api === 'responses';
    const ownPrice = settings.price
      ? withCacheWrites(settings.price, listed.price, billsCacheWrites)
      : builtInPrice(served, id);
    const uncapped = served?.uncapped_output_tokens;
    const window = settings.context_window ?? listed.contextWindow;
    return {
      name,
      provider,
      id,
      context_window: window,
      max_output_tokens:
        settings.max_output_tokens ?? Math.min(DEFAULT_OUTPUT_TOKENS, Math.ceil((window ?? 32_768) / 8)),
      uncapped_output_tokens:
        uncapped === 'window' ? (window ?? ASSUMED_UNCAPPED_TOKENS) : uncapped || undefined,
      ...(ownPrice ? { price: ownPrice } : priceAtTier(listed, params)),
      params,
      effort: effort ?? settings.effort,
      images: settings.images ?? served?.images,
      max_images: served?.max_images,
      structured_output: settings.structured_output ?? served?.structured_output,
    };
  }

  /** What the catalogue says of a model. */
  listingOf({ provider, id }: Pick<ModelSpec, 'provider' | 'id'>): CatalogueEntry {
    const served = this.file.providers.get(provider);
    const preset: Preset | undefined = served && PRESETS[served.type];
    return this.catalogue.lookUp(id, { baseUrl: served?.base_url, presetUrl: preset?.base_url });
  }

  /** Where a provider's calls go. */
  connectionOf(provider: string): ProviderSettings | undefined {
    const settings = this.file.providers.get(provider);
    return settings && (this.standIn ?? settings);
  }

  /** Looked up for each call, since an address and its key belong together and keys get rotated. */
  provider(name: string): Provider {
    const settings = this.connectionOf(name);
    if (!settings) {
      const message = `The provider "${name}" is no longer in the config. Put it back, or replay with another model.`;
      return name === DEMO_PROVIDER ? scriptedModel : unusableProvider('provider_missing', message);
    }
    const key = this.secrets.variable(settings.api_key_env);
    if (settings.api_key_env && !key) {
      return unusableProvider('provider_auth', describeUnset(settings.api_key_env));
    }
    return createProvider(settings, key, this.secrets.env);
  }

  #modelSettings(name: string, field: string): ModelSettings {
    const { models, providers } = this.file;
    const named = models.get(name);
    if (named) return named;
    const [, provider = '', id = ''] = /^([^/]+)\/(.+)$/.exec(name) ?? [];
    if (providers.has(provider) || provider === DEMO_PROVIDER) {
      // The long name must not be a way round the price that the config gives the model.
      return (
        [...models.values()].find((model) => model.provider === provider && model.id === id) ?? {
          provider,
          id,
        }
      );
    }
    const message = provider
      ? `no provider named "${provider}" ${knownNames(providers.keys())}`
      : `no model named "${name}" ${knownNames(models.keys())}; add it under "models", or write PROVIDER/NAME`;
    throw Refusal.ofField(field, message, 'unknown_model');
  }
}

/** For a run under a cap in dollars. Its fallbacks need no price, since one that has none is skipped. */
export function requirePrices({ model, judge }: Pick<AgentDefinition, 'model' | 'judge'>): void {
  const unpriced = [model, judge ?? model].find(({ price }) => !price);
  if (!unpriced) return;
  const message = `"${unpriced.name}" has no known price, so a cap or a quota in dollars cannot be kept. ${GIVE_A_PRICE} Or cap it with max_tokens alone.`;
  throw Refusal.ofField('budget.max_usd', message, 'model_unpriced');
}

function requireCompiles(schema: JsonObject): void {
  try {
    compileSchema(schema);
  } catch (error) {
    throw Refusal.ofField('output_schema', messageOf(error));
  }
}

/** In the instructions for every model: one that is only constrained to a schema does not know what it is filling in. */
export function describeOutput(schema: JsonObject): string {
  const text = JSON.stringify(schema);
  if (text.length > MAX_SCHEMA_CHARS)
    throw Refusal.ofField('output_schema', `it may have at most ${MAX_SCHEMA_CHARS} characters`);
  return `Your final message must be JSON that fits this JSON Schema, and nothing else:\n${text}`;
}
