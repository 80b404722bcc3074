import OpenAI, { APIError, type ClientOptions } from 'openai';
import { fetch } from 'undici';
import { z } from 'zod';
import { durationMs } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import { createDispatcher, describeNetworkError, wasNeverSent } from '../../net/dispatcher.js';
import { withDeadlines } from '../deadlines.js';
import { classifyError } from '../failures.js';
import type { ModelCall, ModelFailure, ModelResult, Provider, ProviderSettings } from '../provider.js';
import { Chunk, ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

const dispatcher = createDispatcher({ keepAlive: true });

/** Any server that speaks OpenAI's Chat Completions. */
export function openAiProvider(settings: ProviderSettings, apiKey: string | undefined): Provider {
  const client = new OpenAI({
    baseURL: settings.base_url,
    // The SDK insists on a key, and fills unset options from OPENAI_* variables meant for another host.
    apiKey: apiKey ?? 'none',
    adminAPIKey: null,
    organization: null,
    project: null,
    defaultHeaders: apiKey ? {} : { authorization: null },
    // Retries are Temporal's, and deadlines are ours.
    maxRetries: 0,
    timeout: 2 ** 31 - 1,
    logLevel: 'off',
    fetch: fetch as unknown as ClientOptions['fetch'],
    fetchOptions: { dispatcher } as ClientOptions['fetchOptions'],
  });
  return {
    retryForMs: durationMs(settings.retry_for),
    complete: (call) => withDeadlines(settings, call, (bounded) => stream(client, settings, bounded)),
  };
}

async function stream(client: OpenAI, settings: ProviderSettings, call: ModelCall): Promise<ModelResult> {
  const builder = new ReplyBuilder(call.model);
  const failed = (failure: ModelFailure, isBilled: boolean): ModelResult => ({
    ok: false,
    failure,
    partial: isBilled ? { ...builder.build(), stop: 'cut_off' } : null,
  });
  const unreadable = (what: string) => ({
    code: 'provider_bad_response',
    message: `${settings.base_url} ${what}. Check that it is the base URL of an OpenAI-compatible API.`,
    isTransient: false,
  });

  try {
    const { data: chunks, response } = await client.chat.completions
      .create(buildRequest(settings, call), { signal: call.signal })
      .withResponse();
    let count = 0;
    for await (const chunk of chunks) {
      count += 1;
      call.onChunk(builder.add(Chunk.parse(chunk)));
    }
    const reply = builder.build();
    if (reply.stop !== 'cut_off') return { ok: true, reply };

    const type = response.headers.get('content-type') ?? 'no content type';
    if (count === 0 && !type.includes('event-stream'))
      return failed(unreadable(`sent ${type}, not a stream`), true);
    // The SDK ends a broken or aborted stream in silence.
    return failed(unavailable('The stream ended before the reply did.'), true);
  } catch (error) {
    if (error instanceof z.ZodError)
      return failed(unreadable(`sent a malformed chunk (${z.prettifyError(error)})`), true);
    if (error instanceof APIError && (error.status !== undefined || error.error !== undefined)) {
      return failed(withCure(classifyApiError(error as APIError), settings, call), builder.hasOutput);
    }
    // Once the reply is whole, only its usage can have been lost.
    if (builder.build().stop !== 'cut_off') return { ok: true, reply: builder.build() };
    const isUnsent = wasNeverSent(error);
    const what = isUnsent ? `Cannot reach ${settings.base_url}` : 'The connection to the model broke';
    return failed(unavailable(`${what}: ${describeNetworkError(error)}`), !isUnsent);
  }
}

function unavailable(message: string): ModelFailure {
  return { code: 'provider_unavailable', message, isTransient: true };
}

function classifyApiError(error: APIError): ModelFailure {
  // An error inside a stream has no HTTP status of its own, but its code may be one.
  const statusInBody = /^[45]\d\d$/.test(String(error.code)) ? Number(error.code) : undefined;
  return classifyError({
    status: error.status ?? statusInBody,
    labels: `${error.code ?? ''} ${error.type ?? ''}`,
    message: messageOf(error),
    headers: error.headers,
  });
}

/** These two are most often a slip in the config, which the provider's words do not point to. */
function withCure(failure: ModelFailure, settings: ProviderSettings, { model }: ModelCall): ModelFailure {
  const cures: Record<string, string> = {
    model_not_found: `Check the model's id ("${model.id}") and base_url (${settings.base_url}), which usually ends in /v1.`,
    provider_auth: `Check ${settings.api_key_env ?? `providers.${model.provider}.api_key_env`}.`,
  };
  const cure = cures[failure.code];
  return cure ? { ...failure, message: `${failure.message} (${cure})` } : failure;
}
