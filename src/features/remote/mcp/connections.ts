import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import {
  Client,
  SSEClientTransport,
  SdkHttpError,
  StreamableHTTPClientTransport,
  type Transport,
} from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { fetch } from 'undici';
import { messageOf } from '../../../domain/text.js';
import { describeNetworkError, wasNeverSent } from '../../../platform/net/dispatcher.js';
import { ProxySettings, overlayEnv } from '../../../platform/net/proxy-settings.js';
import { singleUseDispatcher } from '../../../platform/net/shared-dispatchers.js';
import type { Log } from '../../../platform/service/log.js';
import { saysUnavailable } from '../../tools/http-tool.js';

const IDLE_MS = 30 * 60_000;
const MAX_MESSAGE_BYTES = 32 * 1024 * 1024;
/** An old server on a pipe may never answer the question of which revision it speaks. */
const PROBE_MS = 10_000;

/** A server with its placeholders filled in. It may keep state per connection, so tenants never share one. */
export type Target = { name: string; tenant: string; timeoutMs: number } & (
  | { command: string; args: string[]; env: Record<string, string>; cwd: string }
  | { url: string; headers: Record<string, string>; isSse: boolean }
);

interface Connection {
  client: Promise<Client>;
  users: number;
  idle?: NodeJS.Timeout;
}

export class ConnectFailed extends Error {
  /** No connection could be made to the server's address, or it answered that it is unavailable. */
  isDown = false;
}

/** This worker's connections. One that has closed is made anew when it is next needed. */
export class Connections {
  readonly #open = new Map<string, Connection>();

  constructor(private readonly log: Log) {}

  /** Throws `ConnectFailed` if `work` was never started. `drop` keeps later calls off this connection. */
  async use<T>(target: Target, work: (client: Client, drop: () => void) => Promise<T>): Promise<T> {
    const key = JSON.stringify(target);
    const drop = () => void (this.#open.get(key) === connection && this.#open.delete(key));
    const connection: Connection = this.#open.get(key) ?? { client: this.#connect(target, drop), users: 0 };
    this.#open.set(key, connection);
    clearTimeout(connection.idle);
    connection.users += 1;
    try {
      const client = await connection.client.catch((error: unknown) => {
        drop();
        throw error;
      });
      return await work(client, drop);
    } finally {
      const close = () => {
        drop();
        void closeQuietly(connection);
      };
      if (--connection.users === 0)
        connection.idle = setTimeout(close, this.#open.get(key) === connection ? IDLE_MS : 0).unref();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#open.values()].map(closeQuietly));
  }

  async #connect(target: Target, onClose: () => void): Promise<Client> {
    let stderrTail: string[] = [];
    // This is noted at each request, since the SDK's errors do not always keep their cause.
    let isDown = false;
    const attempt = async (transport: Transport, mode: 'auto' | 'legacy') => {
      const probe = 'command' in target ? { timeoutMs: Math.min(PROBE_MS, target.timeoutMs) } : undefined;
      const client = new Client({ name: 'perdure', version: '1' }, { versionNegotiation: { mode, probe } });
      await client.connect(transport, { timeout: target.timeoutMs }).catch(async (error: unknown) => {
        await transport.close().catch(() => undefined);
        throw error;
      });
      client.onclose = onClose;
      return client;
    };
    try {
      if ('command' in target) {
        const transport = new StdioClientTransport({
          ...target,
          env: overlayEnv(new ProxySettings().variables({ withCredentials: true }), target.env),
          stderr: 'pipe',
          maxBufferSize: MAX_MESSAGE_BYTES,
        });
        createInterface(transport.stderr as Readable).on('line', (line) => {
          stderrTail = [...stderrTail.slice(-4), line.slice(0, 300)];
          this.log.debug({ server: target.name, line }, 'MCP server');
        });
        return await attempt(transport, 'auto');
      }
      const options = {
        requestInit: { headers: target.headers },
        fetch: ((url: string, init: object) =>
          fetch(url, { ...init, dispatcher: singleUseDispatcher }).then(
            (response) => {
              isDown = saysUnavailable(response.status);
              return response;
            },
            (error: unknown) => {
              isDown = wasNeverSent(error);
              throw error;
            },
          )) as unknown as typeof globalThis.fetch,
      };
      const bySse = () => attempt(new SSEClientTransport(new URL(target.url), options), 'legacy');
      if (target.isSse) return await bySse();
      return await attempt(new StreamableHTTPClientTransport(new URL(target.url), options), 'auto').catch(
        (error: unknown) => {
          // A server of the oldest revision answers a POST with one of these.
          if (!(error instanceof SdkHttpError && [400, 404, 405].includes(error.status))) throw error;
          return bySse().catch(() => Promise.reject(error));
        },
      );
    } catch (cause) {
      const why = [...new Set([messageOf(cause), describeNetworkError(cause)])].join(': ');
      throw Object.assign(new ConnectFailed([why, ...stderrTail].join('\n'), { cause }), { isDown });
    }
  }
}

function closeQuietly({ client }: Connection): Promise<void> {
  return client.then((each) => each.close()).catch(() => undefined);
}
