import { z } from 'zod';
import { scriptedModel } from '../demo/scripted-model.js';
import { type Budget, defaultBudget } from '../domain/budget.js';
import type { AgentDefinition, ModelSpec, Overrides, ToolSpec } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import { knownNames, matchesPattern } from '../domain/text.js';
import { lookUpModel } from '../models/catalogue.js';
import { openAiProvider } from '../models/openai/provider.js';
import { type Provider, unusableProvider } from '../models/provider.js';
import type { Toolbox } from '../tools/toolbox.js';
import { DEMO_PROVIDER, builtInPrice } from './built-ins.js';
import type { ConfigFile, ModelSettings } from './schema.js';
import { type Secrets, describeUnset } from './secrets.js';
import { Environment } from '../domain/environment.js';

const DEFAULT_OUTPUT_TOKENS = 16_384;

/** Today's agents, models and tools. */
export class Config {
  constructor(
    readonly file: ConfigFile,
    readonly tools: Toolbox,
    readonly secrets: Secrets,
    /** Of the file, if there is one. */
    readonly path: string | undefined,
  ) {}

  /** Everything that a new run keeps, whatever later happens to the config. Throws a `Refusal`. */
  freeze(agentName: string, overrides: Overrides): { definition: AgentDefinition; budget: Budget } {
    const agent = this.file.agents.get(agentName);
    if (!agent) {
      throw Refusal.ofField(
        'agent',
        `no agent named "${agentName}" ${knownNames(this.file.agents.keys())}`,
        'unknown_agent',
      );
    }
    const model = this.model(overrides.model ?? agent.model);
    const ownTools = selectTools([...this.tools.specs.values()], agent.tools);
    const tools = overrides.tools ? selectTools(ownTools, overrides.tools) : ownTools;
    return {
      definition: {
        name: agentName,
        instructions: [agent.instructions, overrides.instructions].filter(Boolean).join('\n\n'),
        strategy: agent.strategy,
        model,
        tools: agent.strategy === 'single' ? [] : tools,
        approval: agent.approval,
        max_parallel_calls: agent.max_parallel_calls,
        environment: z.object(Environment.shape).parse(agent),
      },
      budget: { ...defaultBudget(model.price !== null), ...agent.budget, ...overrides.budget },
    };
  }

  /** `name` is a key under `models`, or `provider/id`. Throws a `Refusal`. */
  model(name: string): ModelSpec {
    const settings = this.#modelSettings(name);
    const { provider, id } = settings;
    const listed = lookUpModel(this.file.providers.get(provider)?.base_url ?? '', id);
    const window = settings.context_window ?? listed.contextWindow;
    return {
      name,
      provider,
      id,
      context_window: window,
      max_output_tokens:
        settings.max_output_tokens ?? Math.min(DEFAULT_OUTPUT_TOKENS, Math.ceil((window ?? 32_768) / 8)),
      price: settings.price ?? builtInPrice(provider, id) ?? listed.price,
      params: settings.params ?? {},
    };
  }

  /** Looked up for each call, since an address and its key belong together and keys get rotated. */
  provider(name: string): Provider {
    const settings = this.file.providers.get(name);
    if (!settings) {
      const message = `The provider "${name}" is no longer in the config. Put it back, or replay with another model.`;
      return name === DEMO_PROVIDER ? scriptedModel : unusableProvider('provider_missing', message);
    }
    const key = this.secrets.variable(settings.api_key_env);
    if (settings.api_key_env && !key) {
      return unusableProvider('provider_auth', describeUnset(settings.api_key_env));
    }
    return openAiProvider(settings, key);
  }

  #modelSettings(name: string): ModelSettings {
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
    throw Refusal.ofField('model', message, 'unknown_model');
  }
}

function selectTools(available: ToolSpec[], patterns: string[]): ToolSpec[] {
  const selected = patterns.flatMap((pattern) => {
    const found = available.filter(({ name }) => matchesPattern(pattern, name));
    if (found.length > 0) return found;
    throw Refusal.ofField(
      'tools',
      `no tool named "${pattern}" ${knownNames(available.map(({ name }) => name))}`,
    );
  });
  return [...new Set(selected)];
}
