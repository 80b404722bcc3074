import { Inject, Injectable, type OnApplicationShutdown } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { type Attributes, type Span, SpanKind } from '@opentelemetry/api';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import type { Approval } from '../../domain/approval.js';
import { nanosToUsd } from '../../domain/money.js';
import {
  type CallEnding,
  type Claim,
  type ClaimedModelStep,
  type ClaimedToolStep,
  LiveConfig,
  type Plugin,
} from '../../kernel/index.js';
import type { ModelResult } from '../../platform/models/provider.js';
import { ThisProcess } from '../../platform/service/process.js';
import { type Scope, scope, traceUnder } from '../../platform/service/scope.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import { cut, ofContent, ofModelCall, ofReply } from './gen-ai.js';
import { Metrics } from './metrics.js';
import { parseTraceParent } from './trace-parent.js';
import { type Tracer, endSpan } from './tracer.js';

const GOOD_ENDINGS: CallEnding['kind'][] = ['returned', 'parked'];

export const TRACER = Symbol('tracer');

/** Spans and metrics of runs and their steps. */
@Injectable()
export class Telemetry implements Plugin, OnApplicationShutdown {
  readonly metrics = new Metrics();
  readonly #capturesContent: boolean;

  constructor(
    @Inject(TRACER) private readonly tracer: Tracer | undefined,
    private readonly live: LiveConfig,
    { env }: ThisProcess,
    store: Store,
    { httpAdapter }: HttpAdapterHost,
  ) {
    store.listen({ onCommit: (change) => this.#observe(change) });
    if (httpAdapter) observeRequests(httpAdapter.getInstance(), tracer, this.metrics);
    this.#capturesContent = /^(true|span_only|span_and_event)$/i.test(
      env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT ?? '',
    );
  }

  async onApplicationShutdown(): Promise<void> {
    await this.tracer?.close();
  }

  async aroundModelCall(claimed: ClaimedModelStep, call: () => Promise<ModelResult>): Promise<ModelResult> {
    const { model } = claimed;
    const type = this.live.current.models.providers.get(model.provider)?.type ?? model.provider;
    const attributes = ofModelCall(claimed, type);
    const span = this.#startStep(`chat ${model.id}`, SpanKind.CLIENT, claimed.claim, attributes);
    const stop = this.metrics.stepSeconds.startTimer({ kind: 'model' });
    const result = await call();
    stop();
    const [reply, error] = result.ok ? [result.reply, undefined] : [result.partial, result.failure.code];
    // The label is the provider, since a submission can name any model.
    this.metrics.steps.inc({ kind: 'model', name: model.provider, outcome: error ?? 'ok' });
    const content = () => ofContent(claimed, reply);
    if (span) endSpan(span, { ...(reply && ofReply(claimed, reply)), ...this.#content(content) }, error);
    return result;
  }

  async aroundToolCall(claimed: ClaimedToolStep, call: () => Promise<CallEnding>): Promise<CallEnding> {
    const { name } = claimed.tool;
    const span = this.#startStep(`execute_tool ${name}`, SpanKind.INTERNAL, claimed.claim, {
      'gen_ai.operation.name': 'execute_tool',
      'gen_ai.tool.name': name,
      'gen_ai.tool.call.id': claimed.idempotencyKey,
      'perdure.tool.effect': claimed.effect,
    });
    const stop = this.metrics.stepSeconds.startTimer({ kind: 'tool' });
    const ending = await call();
    stop();
    const error = GOOD_ENDINGS.includes(ending.kind) ? undefined : ending.kind;
    this.metrics.steps.inc({ kind: 'tool', name, outcome: error ?? 'ok' });
    const content = () => ({
      'gen_ai.tool.call.arguments': cut(JSON.stringify(claimed.arguments)),
      'gen_ai.tool.call.result': 'text' in ending ? cut(ending.text) : undefined,
    });
    if (span) endSpan(span, this.#content(content), error);
    return ending;
  }

  /** Runs after the commit, so that nothing is counted that was rolled back. */
  #observe({ run, events, now }: RunChange): void {
    for (const { type, data } of events) {
      if (type === 'run.started' && run.parent_run_id === null && run.rehearsal === null)
        this.metrics.startDelay.observe((now - (run.not_before ?? run.created_at)) / 1000);
      if (type === 'run.completed' || type === 'run.failed' || type === 'run.cancelled') this.#runEnded(run);
      if (type === 'approval.decided' || type === 'approval.expired' || type === 'approval.cancelled')
        this.#approvalClosed(run, data, now);
    }
  }

  #runEnded(run: RunRow): void {
    const error = run.error_code ?? undefined;
    this.metrics.runs.inc({
      agent: run.agent,
      status: run.status,
      error_code: error ?? '',
      level: run.rehearsal !== null ? 'rehearsal' : run.parent_run_id === null ? 'root' : 'sub_agent',
    });
    const { parentSpanId, ...own } = unpack(run.trace);
    const span = this.tracer?.start(`invoke_agent ${run.agent}`, {
      kind: SpanKind.INTERNAL,
      ids: own,
      parent: parentSpanId === undefined ? undefined : { ...own, spanId: parentSpanId },
      startTime: run.created_at,
      attributes: {
        'gen_ai.operation.name': 'invoke_agent',
        'gen_ai.agent.name': run.agent,
        'gen_ai.conversation.id': run.thread_id,
      },
    });
    const outcome = {
      'perdure.run.id': run.id,
      'perdure.run.status': run.status,
      'perdure.tenant': run.tenant,
    };
    endSpan(span, { ...outcome, 'perdure.run.cost_usd': nanosToUsd(run.cost_nanos) }, error);
  }

  #approvalClosed(run: RunRow, approval: Approval, now: number): void {
    // Each run above a sub-agent has the event too.
    if (approval.run_id !== run.id) return;
    const startTime = Date.parse(approval.created_at);
    this.metrics.approvalSeconds.observe({ status: approval.status }, (now - startTime) / 1000);
    const attributes = {
      'perdure.run.id': run.id,
      'perdure.step': approval.step,
      'perdure.approval.kind': approval.kind,
    };
    const parent = unpack(run.trace);
    const span = this.tracer?.start('approval', { kind: SpanKind.INTERNAL, parent, startTime, attributes });
    endSpan(span, { 'perdure.approval.outcome': approval.decision ?? approval.status });
  }

  #startStep(
    name: string,
    kind: SpanKind,
    { runId, step, epoch }: Claim,
    attributes: Attributes,
  ): Span | undefined {
    const own = { 'perdure.run.id': runId, 'perdure.step': step, 'perdure.step.attempt': epoch };
    const parent = scope.getStore()?.trace;
    return this.tracer?.start(name, { kind, parent, attributes: { ...attributes, ...own } });
  }

  #content(make: () => Attributes): Attributes {
    return this.#capturesContent ? make() : {};
  }
}

/** Gives each request a span, a line in the log and a place in the metrics. */
function observeRequests(fastify: FastifyInstance, tracer: Tracer | undefined, metrics: Metrics): void {
  const scopes = new WeakMap<FastifyRequest, Scope>();

  fastify.addHook('onRequest', (request, reply, done) => {
    const { method, headers, routeOptions } = request;
    const route = routeOptions.url ?? '';
    const parent = parseTraceParent(String(headers.traceparent));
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
  // The scope is entered in this later hook, since reading the body loses it.
  fastify.addHook('preHandler', (request, _reply, done) =>
    scope.run(scopes.get(request) ?? { trace: undefined }, done),
  );
}
