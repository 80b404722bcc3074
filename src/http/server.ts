import 'reflect-metadata';
import type { IncomingMessage } from 'node:http';
import type { Type } from '@nestjs/common';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { type FastifyInstance, type FastifyReply, LogController } from 'fastify';
import type { Logger } from 'pino';
import { charsetOf, decodeText } from '../domain/decode.js';
import { parseJson } from '../domain/json.js';
import { InexactNumber } from '../domain/numbers.js';
import { Refusal } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import { LiveConfig } from '../kernel/index.js';
import { ThisProcess } from '../platform/service/process.js';
import { Store } from '../platform/store/store.js';
import { serveConsole } from './console.js';
import { serveOpenApi } from './openapi.js';
import { answerRepeats } from './repeats.js';
import { AdminController } from './routes/admin.controller.js';
import { ApprovalsController } from './routes/approvals.controller.js';
import { ChangesController, announceRequests } from './routes/changes.controller.js';
import { FilesController } from './routes/files.controller.js';
import { JournalController } from './routes/journal.controller.js';
import { LimitsController } from './routes/limits.controller.js';
import { readSubmissionForms } from './routes/multipart.js';
import { ProvidersController } from './routes/providers.controller.js';
import { BulkController } from './routes/bulk.controller.js';
import { RunsController } from './routes/runs.controller.js';
import { SecretsController } from './routes/secrets.controller.js';
import { SessionController } from './routes/session.controller.js';
import { ThreadsController } from './routes/threads.controller.js';
import { TokensController } from './routes/tokens.controller.js';
import { requireKey } from './shared/auth.js';
import { DtoPipe, MAX_BODY_BYTES } from './shared/dto.js';
import { ProblemFilter, sendProblem } from './shared/problems.js';
import { HeldRequests } from './shared/streams.js';

/** How long requests in flight get to finish once the server is closing. */
const CLOSE_GRACE_MS = 3000;

/** The routes of the kernel. Each feature lists its own. */
export const KERNEL_CONTROLLERS: Type[] = [
  BulkController,
  RunsController,
  JournalController,
  FilesController,
  ThreadsController,
  ApprovalsController,
  ChangesController,
  LimitsController,
  ProvidersController,
  AdminController,
  SecretsController,
  SessionController,
  TokensController,
];

export function createAdapter(log: Logger): FastifyAdapter {
  return new FastifyAdapter({
    bodyLimit: MAX_BODY_BYTES,
    // Clients that take a protocol's endpoint for a base URL add a slash to it.
    rewriteUrl: ({ url = '' }: IncomingMessage) => url.replace(/^(\/mcp|\/a2a(?:\/[^/?]+)?)\/(?=\?|$)/, '$1'),
    loggerInstance: log,
    logController: new LogController({ disableRequestLogging: true }),
    frameworkErrors: (error: unknown, _request: unknown, reply: FastifyReply) => sendProblem(error, reply),
  });
}

/** Adds what every route shares: keys, repeats, parsing, errors and the OpenAPI document. */
export function configureHttp(app: NestFastifyApplication, adminKey: string): void {
  app.useGlobalPipes(new DtoPipe()).useGlobalFilters(new ProblemFilter());
  const fastify: FastifyInstance = app.getHttpAdapter().getInstance();
  const store = app.get(Store);
  requireKey(fastify, store.db, adminKey);
  answerRepeats(fastify, store.db);
  announceRequests(fastify, store);
  readBodiesAsJson(fastify);
  readSubmissionForms(fastify, store, app.get(LiveConfig));
  serveOpenApi(app);
  if (app.get(ThisProcess).role !== 'worker') serveConsole(fastify);
}

export async function closeHttp(app: NestFastifyApplication): Promise<void> {
  const server = app.getHttpServer();
  app.get(HeldRequests).releaseAll();
  // A connection that was busy when the server began to close would otherwise be kept alive.
  const idle = setInterval(() => server.closeIdleConnections(), 50);
  const overdue = setTimeout(() => server.closeAllConnections(), CLOSE_GRACE_MS);
  await app.close();
  [idle, overdue].forEach(clearTimeout);
}

/** Whatever its Content-Type says, since `curl -d` calls JSON a form. An empty body is `{}`. */
function readBodiesAsJson(fastify: FastifyInstance): void {
  fastify.removeAllContentTypeParsers();
  fastify.addContentTypeParser('*', { parseAs: 'buffer' }, (request, body: Buffer, done) => {
    if (request.routeOptions.config.isSigned) return done(null, body);
    let value: unknown;
    try {
      value = parseJson(decodeText(body, 'it', charsetOf(request.headers['content-type'])) || '{}');
    } catch (error) {
      if (error instanceof InexactNumber)
        return done(new Refusal('invalid_request', `In the body, ${error.message}.`));
      return done(new Refusal('unreadable_request', `The body is not JSON: ${messageOf(error)}`));
    }
    done(null, value);
  });
}
