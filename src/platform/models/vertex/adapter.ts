// Google's Vertex AI. It serves Claude in Anthropic's protocol, and its other models in Chat Completions.
import { GoogleAuth } from 'google-auth-library';
import { type RequestInit, fetch } from 'undici';
import { z } from 'zod';
import type { JsonObject } from '../../../domain/json.js';
import { messageOf } from '../../../domain/text.js';
import { keepAliveDispatcher } from '../../net/shared-dispatchers.js';
import * as anthropic from '../anthropic/adapter.js';
import { identifyClaude } from '../blocks/claude.js';
import { chat } from '../openai/adapter.js';
import { type Adapter, type Connection, type ProtocolAdapter, permanent, unavailable } from '../provider.js';
import type { ProviderSettings } from '../settings.js';

/** A model's protocol, its path below the project's location, and the change that Vertex needs in the body. */
function routeOf(modelId: string) {
  if (!identifyClaude(modelId)) {
    const model = modelId.includes('/') ? modelId : `google/${modelId}`;
    return {
      adapter: chat,
      path: 'endpoints/openapi/chat/completions',
      reshape: (body: JsonObject): JsonObject => ({ ...body, model }),
    };
  }
  // A version follows an `@`, which must stay as it is.
  const name = encodeURIComponent(modelId.replace(/^anthropic\//, '')).replaceAll('%40', '@');
  return {
    adapter: anthropic,
    path: `publishers/anthropic/models/${name}:streamRawPredict`,
    reshape: ({ model: _inThePath, ...body }: JsonObject) => ({
      ...body,
      anthropic_version: 'vertex-2023-10-16',
    }),
  };
}

export const buildRequest: ProtocolAdapter['buildRequest'] = (settings, call) => {
  const { adapter, reshape } = routeOf(call.model.id);
  return reshape({ ...adapter.buildRequest(settings, call) });
};

export const complete: Adapter = async (connection, call) => {
  const access = await authorize(connection, call.signal);
  if ('code' in access) return { ok: false, failure: access, partial: null };
  const { base_url: baseUrl, location = 'global' } = connection.settings;
  const { adapter, path, reshape } = routeOf(call.model.id);
  const url = `${baseUrl}/projects/${access.project}/locations/${location}/${path}`;
  const headers = { ...access.headers, 'content-type': 'application/json', 'user-agent': 'perdure' };
  return adapter.complete(
    { ...connection, redirect: (body) => ({ url, headers, body: reshape(body) }) },
    call,
  );
};

/** Each client caches its access token until that expires. */
const authorities = new WeakMap<ProviderSettings, GoogleAuth>();

/** The library's errors for a request carry its `config`, and a `status` if there was an answer. */
const FailedRequest = z.object({ config: z.looseObject({}), status: z.number().optional() });

/** Uses the access token in `api_key_env` if there is one, and else Google's application default credentials. */
async function authorize(connection: Connection, signal: AbortSignal) {
  const { settings, apiKey } = connection;
  try {
    const project = settings.project ?? (await authorityOf(connection).getProjectId());
    signal.throwIfAborted();
    const headers = apiKey
      ? { authorization: `Bearer ${apiKey}` }
      : Object.fromEntries(await authorityOf(connection).getRequestHeaders());
    return { project, headers };
  } catch (error) {
    const message = `Google's credentials gave no access token or project: ${messageOf(error)}`;
    const request = FailedRequest.safeParse(error).data;
    const status = request?.status ?? 503;
    if (request && (status >= 500 || status === 429)) return unavailable(message);
    const cure =
      'Set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`, and set GOOGLE_CLOUD_PROJECT.';
    return permanent('provider_auth', `${message} ${cure}`);
  }
}

function authorityOf({ settings, env }: Connection): GoogleAuth {
  const send = (url: string, init: RequestInit) => fetch(url, { ...init, dispatcher: keepAliveDispatcher });
  const authority =
    authorities.get(settings) ??
    new GoogleAuth({
      scopes: 'https://www.googleapis.com/auth/cloud-platform',
      projectId: settings.project,
      // The library does not see what `.env` holds.
      keyFile: env.GOOGLE_APPLICATION_CREDENTIALS || undefined,
      clientOptions: {
        transporterOptions: {
          fetchImplementation: send as unknown as typeof globalThis.fetch,
          timeout: 30_000,
        },
      },
    });
  authorities.set(settings, authority);
  return authority;
}
