import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from '@temporalio/client';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import { DefaultLogger, NativeConnection, type NativeConnectionOptions, Runtime } from '@temporalio/worker';
import type { Logger } from 'pino';
import { RUN_FAILED } from '../domain/control.js';
import { messageOf } from '../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';
import { cureFor } from './cure.js';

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
    options: { storeId: string; log: Logger; signal: AbortSignal },
  ): Promise<TemporalLink> {
    const { log, signal } = options;
    for (let attempt = 1; ; attempt++) {
      try {
        const connection = await NativeConnection.connect(target.connection);
        const { namespaceInfo } = await connection.workflowService
          .describeNamespace({ namespace: target.namespace })
          .catch(async (error: unknown) => {
            await connection.close();
            throw error;
          });
        // A workflow is nothing without its rows, so services share a queue exactly if they share a database.
        return new TemporalLink(
          connection,
          target.namespace,
          namespaceInfo?.id ?? '',
          `perdure-${options.storeId}`,
        );
      } catch (error) {
        const cause = messageOf(error);
        if (attempt % 20 === 5)
          log.warn(
            {
              address: target.connection.address,
              namespace: target.namespace,
              cause,
              cure: cureFor(cause, Boolean(target.connection.tls)),
            },
            'cannot reach Temporal; new runs wait until it is back',
          );
        await sleep(Math.min(attempt * 100, 1000), undefined, { signal });
      }
    }
  }

  /** Left alone, the SDK would go on retrying against a server that is down. */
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

/** Once a process, before any connection. */
export function installRuntime(log: Logger): void {
  const levels = { TRACE: 'trace', DEBUG: 'debug', INFO: 'debug', WARN: 'warn', ERROR: 'error' } as const;
  const logger = new DefaultLogger('INFO', ({ level, message, meta }) => {
    const { error, taskToken: _token, ...fields } = (meta ?? {}) as Record<string, unknown>;
    // Its end has been logged already, with the cause.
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
