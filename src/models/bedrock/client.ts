import { Readable } from 'node:stream';
import { BedrockRuntimeClient, type BedrockRuntimeClientConfig } from '@aws-sdk/client-bedrock-runtime';
import { defaultProvider } from '@aws-sdk/credential-provider-node';
import { type Dispatcher, request } from 'undici';
import type { Meter } from '../attempt.js';
import type { Connection } from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { dispatcher } from '../transport.js';

interface SdkRequest {
  protocol: string;
  hostname: string;
  port?: number;
  path: string;
  query?: Record<string, string | string[]>;
  method: Dispatcher.HttpMethod;
  headers: Record<string, string>;
  body?: string | Uint8Array;
}

interface SendOptions {
  abortSignal?: AbortSignal;
}

/** What the SDK's chain found is kept until it expires, so that not every call asks STS or SSO. */
const chains = new WeakMap<ProviderSettings, BedrockRuntimeClientConfig['credentials']>();

export function createClient({ settings, apiKey, env }: Connection, meter: Meter): BedrockRuntimeClient {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
  const given =
    accessKeyId && secretAccessKey
      ? { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN || undefined }
      : undefined;
  const regionInUrl = /\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\./.exec(new URL(settings.base_url).hostname)?.[1];
  const requestHandler = { handle: (sent: SdkRequest, options?: SendOptions) => send(sent, meter, options) };
  const client = new BedrockRuntimeClient({
    endpoint: settings.base_url.replace(/\/v1$/, ''),
    region: settings.region ?? regionInUrl ?? (env.AWS_REGION || 'us-east-1'),
    ...(apiKey
      ? { authSchemePreference: ['httpBearerAuth'], token: { token: apiKey } }
      : {
          authSchemePreference: ['sigv4'],
          credentials: given ?? chains.get(settings),
          profile: env.AWS_PROFILE || undefined,
        }),
    // Retries are Temporal's. The rest would be read from AWS_* variables, and clash with our endpoint.
    maxAttempts: 1,
    retryMode: 'standard',
    defaultsMode: 'standard',
    useFipsEndpoint: false,
    useDualstackEndpoint: false,
    requestHandler,
    // Of the SDK's sources of credentials, SSO would not otherwise use that handler, nor so the proxy.
    credentialDefaultProvider: (init: object) =>
      defaultProvider({ ...init, clientConfig: { requestHandler } }),
  });
  if (!apiKey && !given && !chains.has(settings)) chains.set(settings, client.config.credentials);
  return client;
}

/** The SDK's own handler speaks only HTTP/2, and cannot tell whether a request left. */
async function send(sent: SdkRequest, meter: Meter, { abortSignal }: SendOptions = {}) {
  const { protocol, hostname, port, path, query = {}, method, headers, body } = sent;
  const response = await request(`${protocol}//${hostname}${port ? `:${port}` : ''}${path}`, {
    dispatcher,
    method,
    headers,
    body,
    signal: abortSignal,
    ...(Object.keys(query).length > 0 && { query }),
  });
  const received = Object.entries(response.headers).map(([name, value]) => [name, String(value)] as const);
  return {
    response: {
      statusCode: response.statusCode,
      headers: Object.fromEntries(received),
      body: Readable.from(metered(response.body, meter), { objectMode: false }),
    },
  };
}

async function* metered(body: AsyncIterable<Uint8Array>, meter: Meter): AsyncIterable<Uint8Array> {
  for await (const piece of body) yield meter(piece);
}
