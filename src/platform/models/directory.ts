import { z } from 'zod';
import { Effort, type ModelSpec } from '../../domain/definition.js';
import { Price } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import { knownNames } from '../../domain/text.js';
import { type Secrets, describeUnset } from '../secrets/secrets.js';
import { identifyClaude } from './blocks/claude.js';
import type { Catalogue, CatalogueEntry } from './catalogue/catalogue.js';
import { priceAtTier, withCacheWrites } from './cost.js';
import { type Provider, permanent } from './provider.js';
import { createProvider, describeMissingSdk } from './providers.js';
import { PRESETS, type Preset, type ProviderSettings, StructuredOutput } from './settings.js';

const DEFAULT_OUTPUT_TOKENS = 16_384;

/** The assumed size of output that only the context window bounds, when that window is unknown. */
const ASSUMED_UNCAPPED_TOKENS = 256_000;
const FREE: Price = { input: 0, output: 0 };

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
  provider: z.string().describe('A name under `providers`, or a preset such as `openai`'),
  id: z.string().min(1).describe('The provider’s name for the model'),
  context_window: z
    .int()
    .min(1)
    .optional()
    .describe('The size of its context window, in tokens. Default: the catalogue’s'),
  max_output_tokens: z
    .int()
    .min(1)
    .optional()
    .describe(
      'The cap on each reply, with its thinking. It is 4,096 if the window is unknown. Default: an eighth of the window, up to 16,384',
    ),
  price: Price.optional().describe('What its tokens cost. Default: the catalogue’s'),
  effort: Effort.optional().describe('How hard the model is asked to think. Default: the provider chooses'),
  images: z.boolean().optional().describe('Whether it takes images. Default: the provider’s'),
  structured_output: StructuredOutput.optional().describe(
    'When an output schema is also sent in the protocol’s own field. Default: the provider’s',
  ),
  params: z
    .record(
      z.string().refine((key) => !RESERVED_PARAMS.includes(key), 'Perdure sets this itself; remove it'),
      z.unknown(),
    )
    .optional()
    .describe('Fields that are added to each request as they are, such as `temperature`'),
});
export type ModelSettings = z.infer<typeof ModelSettings>;

/** The config's models and providers, completed from the catalogue. */
export class Models {
  /** The model that is used for embeddings, and so cannot be tried with a chat. */
  embedding: string | undefined;
  readonly #builtIn = new Map<string, Provider>();

  constructor(
    readonly named: Map<string, ModelSettings>,
    readonly providers: Map<string, ProviderSettings>,
    readonly catalogue: Catalogue,
    private readonly secrets: Secrets,
    /** A server that takes every provider's calls, as a test's scripted model does. */
    private readonly standIn?: ProviderSettings,
  ) {
    secrets.hide([...providers.values()].map(({ api_key_env }) => secrets.variable(api_key_env)));
  }

  /** Adds a provider that runs in this process. Its models are free. */
  addBuiltIn(name: string, provider: Provider): void {
    this.#builtIn.set(name, provider);
  }

  hasProvider(name: string): boolean {
    return this.providers.has(name) || this.#builtIn.has(name);
  }

  /** Other models on the same providers. */
  withNamed(named: Map<string, ModelSettings>): Models {
    const models = new Models(named, this.providers, this.catalogue, this.secrets, this.standIn);
    for (const [name, provider] of this.#builtIn) models.addBuiltIn(name, provider);
    return models;
  }

  /** `name` is a key under `models` or `provider/id`, and may end in `:effort`. Throws a `Refusal` that names `field`. */
  find(name: string, field = 'model'): ModelSpec {
    const suffix = Effort.safeParse(/:(\w+)$/.exec(name)?.[1]);
    const effort = this.named.has(name) ? undefined : suffix.data;
    const settings = this.#modelSettings(effort ? name.slice(0, -effort.length - 1) : name, field);
    const { provider, id } = settings;
    const served = this.providers.get(provider);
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
    const served = this.providers.get(provider);
    const preset: Preset | undefined = served && PRESETS[served.type];
    return this.catalogue.lookUp(id, { baseUrl: served?.base_url, presetUrl: preset?.base_url });
  }

  /** Where a provider's calls go. */
  connectionOf(provider: string): ProviderSettings | undefined {
    const settings = this.providers.get(provider);
    return settings && (this.standIn ?? settings);
  }

  /** The provider is looked up for each call, since an address and its key belong together and keys rotate. */
  provider(name: string): Provider {
    const settings = this.connectionOf(name);
    if (!settings) {
      const message = `The provider "${name}" is no longer in the config. Put it back, or replay with another model.`;
      return this.#builtIn.get(name) ?? unusableProvider('provider_missing', message);
    }
    const missingSdk = describeMissingSdk(settings);
    if (missingSdk) return unusableProvider('provider_missing', missingSdk);
    const key = this.secrets.variable(settings.api_key_env);
    if (settings.api_key_env && !key) {
      return unusableProvider('provider_auth', describeUnset(settings.api_key_env));
    }
    return createProvider(settings, key, this.secrets.env);
  }

  #modelSettings(name: string, field: string): ModelSettings {
    const { named: models, providers } = this;
    const named = models.get(name);
    if (named) return named;
    const [, provider = '', id = ''] = /^([^/]+)\/(.+)$/.exec(name) ?? [];
    if (providers.has(provider) || this.#builtIn.has(provider)) {
      // The long name must not be a way round the price that the config gives the model.
      const configured = [...models.values()].find((model) => model.provider === provider && model.id === id);
      return configured ?? { provider, id };
    }
    const message = provider
      ? `no provider named "${provider}" ${knownNames(providers.keys())}`
      : `no model named "${name}" ${knownNames(models.keys())}; add it under "models", or write PROVIDER/NAME`;
    throw Refusal.ofField(field, message, 'unknown_model');
  }
}

/** Models that run on the user's own machine cost nothing, whatever their makers charge. A built-in provider has no settings. */
function builtInPrice(provider: ProviderSettings | undefined, modelId: string): Price | undefined {
  return !provider || (provider.isLocal && !/[:-]cloud$/.test(modelId)) ? FREE : undefined;
}

function unusableProvider(code: string, message: string): Provider {
  const result = { ok: false, failure: permanent(code, message), partial: null } as const;
  return { retryForMs: 0, complete: () => Promise.resolve(result) };
}
