import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@temporalio/client';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import { DefaultLogger, NativeConnection, type NativeConnectionOptions, Runtime } from '@temporalio/worker';
import { backoffMs } from '../../domain/backoff.js';
import { RUN_FAILED } from '../../domain/control.js';
import { messageOf } from '../../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';
import type { Log } from '../service/log.js';

const CALL_TIMEOUT_MS = 5000;

export interface TemporalTarget {
  connection: NativeConnectionOptions;
  namespace: string;
}

/** From `TEMPORAL_ADDRESS` and Temporal's other standard variables. */
export function targetFromEnv(env: NodeJS.ProcessEnv): TemporalTarget {
  const { connectionOptions, namespace } = loadClientConnectConfig({
    disableFile: true,
    overrideEnvVars: env as Record<string, string>,
  });
  const proxy = proxyOf(connectionOptions, env);
  return { connection: { ...connectionOptions, proxy }, namespace: namespace || 'default' };
}

/** A server without TLS is on the operator's own network, like the database, and is reached directly. */
function proxyOf(
  { address, tls, apiKey }: NativeConnectionOptions,
  env: NodeJS.ProcessEnv,
): NativeConnectionOptions['proxy'] {
  const url = URL.parse(`https://${address}`);
  const proxy = url && (tls ?? apiKey) ? new ProxySettings(env).proxyFor(url) : undefined;
  if (proxy?.url.protocol === 'https:')
    throw new Error(
      `${proxy.variable}: Temporal cannot be reached through an https:// proxy. Use an http:// one, or put ${url?.hostname} in NO_PROXY.`,
    );
  return proxy && { type: 'http-connect', targetHost: proxy.address, basicAuth: proxy.credentials };
}

/** Connects once, the way that the service does, and throws if that fails. */
export async function checkTemporal(env: NodeJS.ProcessEnv): Promise<void> {
  const { connection } = targetFromEnv(env);
  const connected = await Promise.race([NativeConnection.connect(connection), sleep(CALL_TIMEOUT_MS)]);
  if (!connected) throw new Error(`${connection.address} did not answer within ${CALL_TIMEOUT_MS / 1000} s.`);
  await connected.close();
}

/** One connection for the client and the worker, which lets a new workflow start without a poll. */
export class TemporalLink {
  readonly client: Client;

  private constructor(
    readonly connection: NativeConnection,
    readonly namespace: string,
    /** Tells this namespace from one of the same name on another server, or on this one before it lost its state. */
    public id: string,
    readonly taskQueue: string,
  ) {
    this.client = new Client({ connection, namespace });
  }

  /** Keeps trying until the server answers or `signal` aborts. */
  static async connect(
    target: TemporalTarget,
    { storeId, log, signal }: { storeId: string; log: Log; signal: AbortSignal },
  ): Promise<TemporalLink> {
    const { namespace } = target;
    const { address, tls } = target.connection;
    for (let attempt = 1; ; attempt++) {
      let connection: NativeConnection | undefined;
      try {
        connection = await NativeConnection.connect(target.connection);
        const { namespaceInfo } = await connection.workflowService.describeNamespace({ namespace });
        // A workflow is nothing without its rows, so services share a queue exactly if they share a database.
        return new TemporalLink(connection, namespace, namespaceInfo?.id ?? '', `perdure-${storeId}`);
      } catch (error) {
        await connection?.close().catch(() => undefined);
        const cause = messageOf(error);
        const fields = { address, namespace, cause, cure: adviceFor(cause, Boolean(tls)) };
        if (attempt % 20 === 5) log.warn(fields, 'cannot reach Temporal; new runs wait until it is back');
        await sleep(backoffMs(attempt, { firstMs: 75, longestMs: 1000 }), undefined, { signal });
      }
    }
  }

  /** Makes a request with a deadline, without which the SDK would keep retrying against a server that is down. */
  call<T>(request: (client: Client) => Promise<T>, timeoutMs = CALL_TIMEOUT_MS): Promise<T> {
    return this.connection.withDeadline(Date.now() + timeoutMs, () => request(this.client));
  }

  async ping(): Promise<void> {
    const { namespaceInfo } = await this.call(
      (client) => client.workflowService.describeNamespace({ namespace: this.namespace }),
      2000,
    );
    this.id = namespaceInfo?.id ?? this.id;
  }
}

/** Call this once in each process, before any connection. */
export function installRuntime(log: Log): void {
  const levels = { TRACE: 'trace', DEBUG: 'debug', INFO: 'debug', WARN: 'warn', ERROR: 'error' } as const;
  const logger = new DefaultLogger('INFO', ({ level, message, meta }) => {
    const { error, taskToken: _token, ...fields } = (meta ?? {}) as Record<string, unknown>;
    // A run's failure has been logged already, with its cause.
    if (error instanceof Error && error.message === RUN_FAILED) return;
    log[levels[level]]({ ...fields, err: error }, message);
  });
  // Signals are ours to handle: the API and the embedded server must outlast the worker's drain.
  Runtime.install({
    logger,
    shutdownSignals: [],
    telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} } },
  });
}

/** This process's way to Temporal. It is filled in during the start, which waits for as long as Temporal is down. */
export class TemporalAccess {
  target: TemporalTarget | undefined;
  connected: TemporalLink | undefined;
  /** Whether this process's workers and chores have started. */
  isRunning = false;

  /** For code that only runs once the server has answered, such as a chore. */
  get link(): TemporalLink {
    if (!this.connected) throw new Error('Temporal has not been reached yet.');
    return this.connected;
  }
}

/** These match the messages of the SDK's native core, which has no codes for most. The first match counts. */
const ADVICE: [RegExp, string][] = [
  [
    /valid authentication credentials|does not have permission/,
    'Temporal refuses these credentials. Check TEMPORAL_API_KEY, or the client certificate, and TEMPORAL_NAMESPACE.',
  ],
  [
    /NotValidForName/,
    'The server’s certificate is for another name. Check TEMPORAL_ADDRESS, or set TEMPORAL_TLS_SERVER_NAME.',
  ],
  [
    /InvalidCertificate/,
    'The server’s certificate is not trusted. Check its dates, or set TEMPORAL_TLS_SERVER_CA_CERT_PATH.',
  ],
  [/Namespace .* not found/, 'Create the namespace, or check TEMPORAL_NAMESPACE.'],
  [/InvalidContentType/, 'The server does not speak TLS. Check TEMPORAL_ADDRESS, or set TEMPORAL_TLS=false.'],
];
const NEVER_CONNECTED = /tcp connect error|dns error/;

/** What to do about a failure to connect, unless the server is simply not there. */
export function adviceFor(cause: string, usesTls: boolean): string | undefined {
  const known = ADVICE.find(([words]) => words.test(cause))?.[1];
  if (known || NEVER_CONNECTED.test(cause) || !/transport/i.test(cause)) return known;
  // Under TLS 1.3, a client may learn of its certificate's refusal only from a closed connection.
  return usesTls
    ? 'The server hung up. If it wants a client certificate, check TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH.'
    : 'The server hung up. If it wants TLS, set TEMPORAL_TLS=true.';
}
