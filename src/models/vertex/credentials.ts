import { GoogleAuth } from 'google-auth-library';
import { type RequestInit, fetch } from 'undici';
import { z } from 'zod';
import { messageOf } from '../../domain/text.js';
import { unavailable } from '../attempt.js';
import type { Connection, ModelFailure } from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { dispatcher } from '../transport.js';

interface Access {
  project: string;
  headers: Record<string, string>;
}

/** Each keeps its access token until that expires. */
const authorities = new WeakMap<ProviderSettings, GoogleAuth>();

/** The library's errors for a request carry its `config`, and a `status` if there was an answer. */
const FailedRequest = z.object({ config: z.looseObject({}), status: z.number().optional() });

/** Uses the access token in `api_key_env` if there is one, and else Google's application default credentials. */
export async function authorize(connection: Connection, signal: AbortSignal): Promise<Access | ModelFailure> {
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
    return { code: 'provider_auth', message: `${message} ${cure}`, isTransient: false };
  }
}

function authorityOf({ settings, env }: Connection): GoogleAuth {
  const send = (url: string, init: RequestInit) => fetch(url, { ...init, dispatcher });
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
