import { Injectable, type OnApplicationShutdown } from '@nestjs/common';
import { lookupFor } from '../../domain/template.js';
import type { CallContext } from '../../domain/tool.js';
import { LiveConfig } from '../../kernel/index.js';
import { Log } from '../../platform/service/log.js';
import type { Connections } from './mcp/connections.js';
import type { McpServer } from './mcp/server.js';
import type { ToolServer } from './server.js';
import { isProto, serverSettings } from './settings.js';

type Access = Pick<CallContext, 'tenant' | 'secret' | 'context' | 'redact'>;

/** The config's MCP servers and APIs. Each kind's library is loaded when it is first needed. */
@Injectable()
export class Remote implements OnApplicationShutdown {
  #connections: Connections | undefined;

  constructor(
    private readonly live: LiveConfig,
    private readonly log: Log,
  ) {}

  async serverOf(name: string, access: Access): Promise<ToolServer> {
    const { secrets } = this.live.current;
    const api = serverSettings.of(this.live.current).apis.get(name);
    if (!api) return this.mcpServerOf(name, access);
    const lookup = lookupFor(access, secrets.env);
    return isProto(api)
      ? (await import('./grpc/server.js')).grpcServer(api, lookup)
      : (await import('./openapi/server.js')).openApiServer(api, lookup);
  }

  async mcpServerOf(name: string, access: Access): Promise<McpServer> {
    const { secrets } = this.live.current;
    const settings = serverSettings.of(this.live.current).mcp_servers.get(name);
    if (!settings || settings.disabled)
      throw new Error(`The server "${name}" is disabled, or no longer in the config.`);
    const { McpServer } = await import('./mcp/server.js');
    const { Connections } = await import('./mcp/connections.js');
    this.#connections ??= new Connections(this.log);
    const lookup = lookupFor(access, secrets.env);
    return new McpServer(this.#connections, { name, tenant: access.tenant, settings, lookup });
  }

  async onApplicationShutdown(): Promise<void> {
    await this.#connections?.close();
  }
}
