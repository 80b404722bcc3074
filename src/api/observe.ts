import { SpanKind } from '@opentelemetry/api';
import { parseTraceParent } from '@opentelemetry/core';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { type Scope, scope, traceUnder } from '../telemetry/scope.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { endSpan } from '../telemetry/tracer.js';

/** Gives each request a span, a line in the log and a place in the metrics. */
export function observeRequests(fastify: FastifyInstance, { tracer, metrics }: Telemetry): void {
  const scopes = new WeakMap<FastifyRequest, Scope>();

  fastify.addHook('onRequest', (request, reply, done) => {
    const { method, headers, routeOptions } = request;
    const route = routeOptions.url ?? '';
    const parent = parseTraceParent(String(headers.traceparent)) ?? undefined;
    // Polls and probes would drown the rest.
    const isQuiet = method === 'GET' && !parent;
    const attributes = { 'http.request.method': method, 'http.route': route };
    const span = isQuiet
      ? undefined
      : tracer?.start(`${method} ${route}`, { kind: SpanKind.SERVER, parent, attributes });
    const { id } = request.params as { id?: string };
    const own = {
      runId: id?.startsWith('run_') ? id : undefined,
      trace: span?.spanContext() ?? parent ?? traceUnder(undefined),
    };
    scopes.set(request, own);

    // Unlike Fastify's hook, this also comes for a client that hangs up.
    reply.raw.once('close', () => {
      const status = reply.statusCode;
      metrics.requests.observe({ method, route, status }, reply.elapsedTime / 1000);
      endSpan(span, { 'http.response.status_code': status }, status >= 500 ? String(status) : undefined);
      const fields = { method, url: request.url, status, ms: Math.round(reply.elapsedTime) };
      scope.run(own, () => request.log[method === 'GET' ? 'debug' : 'info'](fields, 'request'));
    });
    done();
  });
  // Here and not above, since reading the body loses the scope.
  fastify.addHook('preHandler', (request, _reply, done) =>
    scope.run(scopes.get(request) ?? { trace: undefined }, done),
  );
}
