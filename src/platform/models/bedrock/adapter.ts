import { Readable } from 'node:stream';
import {
  BedrockRuntimeClient,
  type BedrockRuntimeClientConfig,
  ConverseStreamCommand,
} from '@aws-sdk/client-bedrock-runtime';
import { defaultProvider } from '@aws-sdk/credential-provider-node';
import { type Dispatcher, request } from 'undici';
import { z } from 'zod';
import { messageOf } from '../../../domain/text.js';
import { keepAliveDispatcher } from '../../net/shared-dispatchers.js';
import { type ByteLimit, attempt, requireContentType, requireJson } from '../attempt.js';
import {
  type Adapter,
  type Connection,
  type ModelCall,
  type ModelFailure,
  classifyError,
  permanent,
} from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

export { buildRequest };

const Answer = z.object({ statusCode: z.int(), headers: z.record(z.string(), z.string()) });

/** How far the request got. The SDK's errors do not say. */
interface Progress {
  isSigned: boolean;
  answer?: z.infer<typeof Answer>;
}

/** An exception inside a stream has no status of its own, so its name gives one. */
const STATUS_BY_EXCEPTION = new Map([
  ['validationexception', 400],
  ['throttlingexception', 429],
  ['internalserverexception', 500],
  ['modelstreamerrorexception', 500],
  ['modeltimeoutexception', 408],
  ['serviceunavailableexception', 503],
]);

/** Bedrock reports all of these under statuses that mean something else. */
const FINAL_CODES: [RegExp, string][] = [
  [
    /input is too long|too many (input tokens|total text bytes)|exceed context limit|input tokens exceeded/i,
    'context_overflow',
  ],
  [/too many tokens per day|ServiceQuotaExceeded|INVALID_PAYMENT_INSTRUMENT/i, 'provider_quota'],
  [/model identifier is invalid|on-demand throughput isn.t supported/i, 'model_not_found'],
  [/invalid sequence as part of ToolUse/i, 'bad_tool_call'],
];

/** Amazon Bedrock's Converse. */
export const complete: Adapter = (connection, call) => {
  const progress: Progress = { isSigned: false };
  return attempt(connection, call, {
    read(limitBytes, take) {
      const takeAll = async () => {
        for await (const event of events(connection, call, limitBytes, progress)) take(event);
      };
      return requireJson(takeAll());
    },
    reader: new ReplyBuilder(call),
    classify: (error) => classify(error, progress),
  });
};

async function* events(connection: Connection, call: ModelCall, limitBytes: ByteLimit, progress: Progress) {
  const command = new ConverseStreamCommand(buildRequest(connection.settings, call));
  command.middlewareStack.add(
    (next) => async (request) => {
      progress.isSigned = true;
      // The SDK may swap an error for a copy, and `wasNeverSent` needs the original.
      const result = await next(request).catch((cause: unknown) => {
        throw new Error('The request failed.', { cause });
      });
      progress.answer = Answer.parse(result.response);
      const { statusCode, headers } = progress.answer;
      if (statusCode < 300) requireContentType(headers['content-type'], 'eventstream');
      return result;
    },
    { step: 'deserialize', priority: 'low' },
  );
  // The SDK leaves the connection open when its stream is abandoned.
  const hangUp = new AbortController();
  try {
    const abortSignal = AbortSignal.any([call.signal, hangUp.signal]);
    yield* (await createClient(connection, limitBytes).send(command, { abortSignal })).stream ?? [];
  } finally {
    hangUp.abort();
  }
}

function classify(error: unknown, { isSigned, answer }: Progress): ModelFailure | undefined {
  const name = z.object({ name: z.string() }).safeParse(error).data?.name ?? '';
  if (!isSigned) {
    // Unless credentials are missing, the cause is most likely an outage at the service that issues them.
    const isTransient = !/Credentials|Token|AccessDenied/.test(name);
    const message = `The request could not be signed: ${messageOf(error)}`;
    return { code: isTransient ? 'provider_unavailable' : 'provider_auth', message, isTransient };
  }
  const status =
    answer && answer.statusCode >= 300 ? answer.statusCode : STATUS_BY_EXCEPTION.get(name.toLowerCase());
  if (status === undefined) return undefined;

  const message = `${status} ${name}: ${messageOf(error)}`;
  const code = status === 413 ? 'context_overflow' : FINAL_CODES.find(([words]) => words.test(message))?.[1];
  if (code) return permanent(code, message);
  const headers = new Headers(answer?.headers);
  // 424 is a fault in the model, and not in the request.
  return classifyError({ status: status === 424 ? 502 : status, labels: name, message, headers });
}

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

/** What the SDK's chain found is kept until it expires, so that not every call asks STS or SSO. */
const chains = new WeakMap<ProviderSettings, BedrockRuntimeClientConfig['credentials']>();

function createClient({ settings, apiKey, env }: Connection, limitBytes: ByteLimit): BedrockRuntimeClient {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = env;
  const given =
    accessKeyId && secretAccessKey
      ? { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN || undefined }
      : undefined;
  const regionInUrl = /\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\./.exec(new URL(settings.base_url).hostname)?.[1];
  const handle = (sent: SdkRequest, options?: { abortSignal?: AbortSignal }) =>
    send(sent, limitBytes, options?.abortSignal);
  const requestHandler = { handle };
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
    // Without this, the SDK's SSO credential source would bypass that handler, and so the proxy.
    credentialDefaultProvider: (init: object) =>
      defaultProvider({ ...init, clientConfig: { requestHandler } }),
  });
  if (!apiKey && !given && !chains.has(settings)) chains.set(settings, client.config.credentials);
  return client;
}

/** The SDK's own handler speaks only HTTP/2, and cannot tell whether a request left. */
async function send(sent: SdkRequest, limitBytes: ByteLimit, signal?: AbortSignal) {
  const { protocol, hostname, port, path, query = {}, method, headers, body } = sent;
  const response = await request(`${protocol}//${hostname}${port ? `:${port}` : ''}${path}`, {
    dispatcher: keepAliveDispatcher,
    method,
    headers,
    body,
    signal,
    ...(Object.keys(query).length > 0 && { query }),
  });
  const received = Object.entries(response.headers).map(([name, value]) => [name, String(value)] as const);
  return {
    response: {
      statusCode: response.statusCode,
      headers: Object.fromEntries(received),
      body: Readable.from(metered(response.body, limitBytes), { objectMode: false }),
    },
  };
}

async function* metered(body: AsyncIterable<Uint8Array>, limitBytes: ByteLimit): AsyncIterable<Uint8Array> {
  for await (const piece of body) yield limitBytes(piece);
}
