import type { Logger } from 'pino';
import type { Config } from '../config/config.js';
import type { CallContext } from '../tools/tool.js';
import type { Connections } from './mcp/connections.js';
import type { McpServer } from './mcp/server.js';
import { type ToolServer, lookupFor } from './server.js';
import { isProto } from './settings.js';

type Access = Pick<CallContext, 'secret' | 'context' | 'redact'> & { tenant: string };

/** The config's MCP servers and APIs. Each kind's library is loaded when it is first needed. */
export class Remote {
  #connections: Promise<Connections> | undefined;

  constructor(
    private readonly live: { readonly current: Config },
    private readonly log: Logger,
  ) {}

  async serverOf(name: string, access: Access): Promise<ToolServer> {
    const { file, secrets } = this.live.current;
    const api = file.apis.get(name);
    if (!api) return this.mcpServerOf(name, access);
    const lookup = lookupFor(access, secrets.env);
    return isProto(api)
      ? (await import('./grpc/server.js')).grpcServer(api, lookup)
      : (await import('./openapi/server.js')).openApiServer(api, lookup);
  }

  async mcpServerOf(name: string, access: Access): Promise<McpServer> {
    const { file, secrets } = this.live.current;
    const settings = file.mcp_servers.get(name);
    if (!settings || settings.disabled)
      throw new Error(`The server "${name}" is disabled, or no longer in the config.`);
    this.#connections ??= import('./mcp/connections.js').then(({ Connections }) => new Connections(this.log));
    const { McpServer } = await import('./mcp/server.js');
    return new McpServer(await this.#connections, {
      name,
      tenant: access.tenant,
      settings,
      lookup: lookupFor(access, secrets.env),
    });
  }

  async close(): Promise<void> {
    await (await this.#connections)?.close();
  }
}
