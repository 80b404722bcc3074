import { durationMs } from '../domain/scalars.js';
import { withDeadlines } from './deadlines.js';
import { cureForSmallWindow, overflowAtOllama, readServedWindow } from './local-window.js';
import { withOutageCheck } from './outage.js';
import type { Connection, ModelCall, ModelFailure, Provider, Speaker } from './provider.js';
import type { Protocol, ProviderSettings } from './settings.js';

/** Loaded at first use: few services need more than one of these SDKs. */
const ADAPTERS: Record<Protocol, () => Promise<Speaker>> = {
  openai: () => import('./openai/either-api.js'),
  anthropic: () => import('./anthropic/adapter.js'),
  bedrock: () => import('./bedrock/adapter.js'),
  vertex: () => import('./vertex/adapter.js'),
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
  const connection: Connection = { settings, apiKey, env };
  return {
    retryForMs: durationMs(settings.retry_for),
    servedWindow: (modelId, signal) => readServedWindow(connection, modelId, signal),
    async complete(call) {
      const { complete } = await ADAPTERS[settings.protocol]();
      const result = await withOutageCheck(connection, call, () =>
        withDeadlines(settings, call, async (bounded) => {
          const failure = await overflowAtOllama(connection, bounded);
          return failure ? { ok: false, failure, partial: null } : complete(connection, bounded);
        }),
      );
      return result.ok ? result : { ...result, failure: withCure(result.failure, settings, call) };
    },
  };
}

/** These are most often a slip in the config, which the provider's words do not point to. */
function withCure(failure: ModelFailure, settings: ProviderSettings, { model }: ModelCall): ModelFailure {
  const cure = {
    model_not_found:
      `Check the model's id ("${model.id}") and base_url (${settings.base_url})` +
      `${settings.protocol === 'openai' ? ', which usually ends in /v1' : ''}. ` +
      'If the model has been retired, choose another: set "model" on the agent, or start with --model PROVIDER/NAME.',
    provider_auth: `Check ${settings.api_key_env ?? `the credentials of providers.${model.provider}`}.`,
    context_overflow: cureForSmallWindow(settings),
  }[failure.code];
  return cure ? { ...failure, message: `${failure.message} (${cure})` } : failure;
}
