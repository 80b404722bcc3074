import { durationMs } from '../domain/scalars.js';
import { withDeadlines } from './deadlines.js';
import type { Adapter, ModelCall, Provider } from './provider.js';
import type { Protocol, ProviderSettings } from './settings.js';

interface Speaker {
  complete: Adapter;
  buildRequest: (settings: ProviderSettings, call: ModelCall) => object;
}

/** Loaded at first use: few services need more than one of these SDKs. */
const ADAPTERS: Record<Protocol, () => Promise<Speaker>> = {
  openai: () => import('./openai/adapter.js'),
  'openai-responses': () => import('./responses/adapter.js'),
  anthropic: () => import('./anthropic/adapter.js'),
  bedrock: () => import('./bedrock/adapter.js'),
};

/** What the provider is sent for a call, less the bytes of images. */
export async function wireRequestOf(
  settings: ProviderSettings,
  call: Pick<ModelCall, 'model' | 'prompt' | 'maxOutputTokens'>,
): Promise<object> {
  const unused = { signal: AbortSignal.abort(), imageData: () => '', onChunk: () => undefined };
  return (await ADAPTERS[settings.protocol]()).buildRequest(settings, { ...call, ...unused });
}

export function createProvider(
  settings: ProviderSettings,
  apiKey: string | undefined,
  env: NodeJS.ProcessEnv = {},
): Provider {
  return {
    retryForMs: durationMs(settings.retry_for),
    async complete(call) {
      const { complete } = await ADAPTERS[settings.protocol]();
      const result = await withDeadlines(settings, call, (bounded) =>
        complete({ settings, apiKey, env }, bounded),
      );
      if (result.ok) return result;
      // These two are most often a slip in the config, which the provider's words do not point to.
      const cure = {
        model_not_found: `Check the model's id ("${call.model.id}") and base_url (${settings.base_url})${settings.protocol.startsWith('openai') ? ', which usually ends in /v1' : ''}.`,
        provider_auth: `Check ${settings.api_key_env ?? `the credentials of providers.${call.model.provider}`}.`,
      }[result.failure.code];
      return cure
        ? { ...result, failure: { ...result.failure, message: `${result.failure.message} (${cure})` } }
        : result;
    },
  };
}
