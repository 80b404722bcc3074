import 'reflect-metadata';
import type { IncomingMessage } from 'node:http';
import { type DynamicModule, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { type FastifyInstance, type FastifyReply, LogController } from 'fastify';
import { ProtocolsModule } from '../protocols/protocols.module.js';
import { AgentsModule } from './agents/agents.module.js';
import { ApprovalsModule } from './approvals/approvals.module.js';
import { requireKey } from './auth.js';
import { Backend } from './backend.js';
import { HeldRequests } from './held-requests.js';
import { IntegrationsModule } from './integrations/integrations.module.js';
import { MAX_BODY_BYTES, readBodiesAsJson } from './json-body.js';
import { MemoryModule } from './memory/memory.module.js';
import { observeRequests } from './observe.js';
import { serveOpenApi } from './openapi.js';
import { ProblemFilter, sendProblem } from './problems.js';
import { RunsModule } from './runs/runs.module.js';
import { SkillsModule } from './skills/skills.module.js';
import { HealthController } from './system/health.controller.js';
import { SystemModule } from './system/system.module.js';
import { DtoPipe } from './validation.js';
import { FilesModule } from './files/files.module.js';
import { readSubmissionForms } from './runs/multipart.js';
import { ThreadsModule } from './threads/threads.module.js';
import { ProvidersModule } from './providers/providers.module.js';
import { AdminModule } from './admin/admin.module.js';
import { serveConsole } from './console.js';

/** How long requests in flight get to finish once the server is closing. */
const CLOSE_GRACE_MS = 3000;

export interface ApiOptions {
  host: string;
  port: number;
  adminKey: string;
  /** A worker answers its probes and nothing else. */
  healthOnly: boolean;
}

@Module({})
class AppModule {}

export async function startApi(
  backend: Backend,
  options: ApiOptions,
): Promise<{ port: number; close: () => Promise<void> }> {
  const root: DynamicModule = {
    module: AppModule,
    global: true,
    imports: options.healthOnly
      ? []
      : [
          RunsModule,
          FilesModule,
          ThreadsModule,
          AgentsModule,
          ApprovalsModule,
          ProvidersModule,
          SkillsModule,
          MemoryModule,
          IntegrationsModule,
          ProtocolsModule,
          AdminModule,
          SystemModule,
        ],
    controllers: [HealthController],
    providers: [{ provide: Backend, useValue: backend }, HeldRequests],
    exports: [Backend, HeldRequests],
  };
  const adapter = new FastifyAdapter({
    bodyLimit: MAX_BODY_BYTES,
    // Clients that take a protocol's endpoint for a base URL add a slash to it.
    rewriteUrl: ({ url = '' }: IncomingMessage) => url.replace(/^(\/mcp|\/a2a(?:\/[^/?]+)?)\/(?=\?|$)/, '$1'),
    loggerInstance: backend.services.log,
    logController: new LogController({ disableRequestLogging: true }),
    frameworkErrors: (error: unknown, _request: unknown, reply: FastifyReply) => sendProblem(error, reply),
  });
  const app = await NestFactory.create<NestFastifyApplication>(root, adapter, {
    logger: false,
    bodyParser: false,
    abortOnError: false,
  });
  app.useGlobalPipes(new DtoPipe()).useGlobalFilters(new ProblemFilter());
  const fastify: FastifyInstance = adapter.getInstance();
  observeRequests(fastify, backend.services.telemetry);
  requireKey(fastify, backend.services.store.db, options.adminKey);
  readBodiesAsJson(fastify);
  readSubmissionForms(fastify, backend.services);
  serveOpenApi(app, backend.version);
  if (!options.healthOnly) serveConsole(fastify);

  await app.listen(options.port, options.host);
  return {
    port: fastify.addresses()[0]?.port ?? options.port,
    async close() {
      app.get(HeldRequests).releaseAll();
      // A connection that was busy when the server began to close would otherwise be kept alive.
      const idle = setInterval(() => fastify.server.closeIdleConnections(), 50);
      const overdue = setTimeout(() => fastify.server.closeAllConnections(), CLOSE_GRACE_MS);
      await app.close();
      [idle, overdue].forEach(clearTimeout);
    },
  };
}
