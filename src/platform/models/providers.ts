// Wraps a protocol's single attempt with deadlines, a check for outages, and advice on errors.
import { request } from 'undici';
import { MAX_TIMER_MS, durationMs } from '../../domain/scalars.js';
import { describeNetworkError } from '../net/dispatcher.js';
import { keepAliveDispatcher } from '../net/shared-dispatchers.js';
import { type OptionalPart, describeUninstalled } from '../service/optional-packages.js';
import { cureForSmallWindow, overflowAtOllama, readServedWindow } from './local-window.js';
import {
  type Connection,
  type ModelCall,
  type ModelFailure,
  type ModelResult,
  type ProtocolAdapter,
  type Provider,
  unavailable,
} from './provider.js';
import type { Protocol, ProviderSettings } from './settings.js';

/** Each is loaded at first use, since few services need more than one of these SDKs. */
const ADAPTERS: Record<Protocol, () => Promise<ProtocolAdapter>> = {
  openai: () => import('./openai/adapter.js'),
  anthropic: () => import('./anthropic/adapter.js'),
  bedrock: () => import('./bedrock/adapter.js'),
  vertex: () => import('./vertex/adapter.js'),
};

const OPTIONAL_PARTS: Partial<Record<Protocol, OptionalPart>> = {
  bedrock: 'Amazon Bedrock',
  vertex: 'Vertex AI',
};

/** Says how to install this provider's SDK. Returns nothing if it is installed. */
export function describeMissingSdk(settings: ProviderSettings | undefined): string | undefined {
  return describeUninstalled(settings && OPTIONAL_PARTS[settings.protocol]);
}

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
      return result.ok ? result : { ...result, failure: withAdvice(result.failure, settings, call) };
    },
  };
}

/** These are most often a slip in the config, which the provider's words do not point to. */
function withAdvice(failure: ModelFailure, settings: ProviderSettings, { model }: ModelCall): ModelFailure {
  const advice = {
    model_not_found:
      `Check the model's id ("${model.id}") and base_url (${settings.base_url})` +
      `${settings.protocol === 'openai' ? ', which usually ends in /v1' : ''}. ` +
      'If the model has been retired, choose another: set "model" on the agent, or start with --model PROVIDER/NAME.',
    provider_auth: `Check ${settings.api_key_env ?? `the credentials of providers.${model.provider}`}.`,
    context_overflow: cureForSmallWindow(settings),
  }[failure.code];
  return advice ? { ...failure, message: `${failure.message} (${advice})` } : failure;
}

type Deadlines = Pick<ProviderSettings, 'first_chunk_timeout' | 'idle_timeout' | 'timeout'>;

/** Hangs up on a provider that is silent for too long, or takes too long in all. */
async function withDeadlines(
  deadlines: Deadlines,
  call: ModelCall,
  complete: (call: ModelCall) => Promise<ModelResult>,
): Promise<ModelResult> {
  const hangUp = new AbortController();
  let missed: keyof Deadlines | undefined;
  const miss = (deadline: keyof Deadlines) => {
    missed = deadline;
    hangUp.abort();
  };
  const start = (deadline: keyof Deadlines) =>
    setTimeout(miss, Math.min(durationMs(deadlines[deadline]), MAX_TIMER_MS), deadline);

  const total = start('timeout');
  const firstChunk = start('first_chunk_timeout');
  let idle: NodeJS.Timeout | undefined;
  try {
    const result = await complete({
      ...call,
      signal: AbortSignal.any([call.signal, hangUp.signal]),
      onChunk(text) {
        clearTimeout(firstChunk);
        idle = idle?.refresh() ?? start('idle_timeout');
        call.onChunk(text);
      },
    });
    if (result.ok || !missed) return result;
    const message = `The model passed providers.${call.model.provider}.${missed} (${deadlines[missed]}).`;
    return { ...result, failure: { code: 'provider_timeout', message, isTransient: true } };
  } finally {
    [total, firstChunk, idle].forEach(clearTimeout);
  }
}

const CHECK_TIMEOUT_MS = 10_000;

/** The servers that have lost a call of this process, so that its other runs need not each pay to find out. */
const suspects = new Set<string>();

/** Whether the call failed in a way that another try may get past, and may have been billed. */
export function isLostCall({ failure, partial }: { failure: ModelFailure; partial: object | null }): boolean {
  return failure.isTransient && partial !== null;
}

/**
 * A call that is lost after it was sent may have been billed. A proxy whose back end is down can lose every
 * call in that way, so after one such loss no other is sent until a request that costs nothing gets an answer.
 */
async function withOutageCheck(
  connection: Connection,
  call: ModelCall,
  complete: () => Promise<ModelResult>,
): Promise<ModelResult> {
  const { base_url: baseUrl } = connection.settings;
  if (call.checksFirst || suspects.has(baseUrl)) {
    const failure = await failureToReach(connection, call.signal);
    if (failure) return { ok: false, failure, partial: null };
    suspects.delete(baseUrl);
  }
  const result = await complete();
  if (!result.ok && isLostCall(result) && !call.signal.aborted) suspects.add(baseUrl);
  return result;
}

/** Any status counts as an answer: a server that can refuse this can refuse a call too, which is free. */
async function failureToReach({ settings, apiKey }: Connection, signal: AbortSignal) {
  const root =
    settings.protocol === 'anthropic' ? settings.base_url.replace(/(\/v1)?$/, '/v1') : settings.base_url;
  try {
    const { body } = await request(`${root}/models`, {
      dispatcher: keepAliveDispatcher,
      headers: apiKey ? { authorization: `Bearer ${apiKey}` } : {},
      headersTimeout: CHECK_TIMEOUT_MS,
      signal,
    });
    // The list of models can be megabytes long.
    body.on('error', () => undefined).destroy();
    return undefined;
  } catch (error) {
    const cause = describeNetworkError(error);
    return unavailable(`${settings.base_url} does not answer, so no call was sent: ${cause}`);
  }
}
