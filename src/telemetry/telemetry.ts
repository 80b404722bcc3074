import { type Attributes, type Span, SpanKind } from '@opentelemetry/api';
import type { Config } from '../config/config.js';
import type { Approval } from '../domain/approval.js';
import { nanosToUsd } from '../domain/money.js';
import type { ModelResult } from '../models/provider.js';
import type { Claim } from '../runs/journal.js';
import type { ClaimedModelStep } from '../runs/model-claim.js';
import type { ClaimedToolStep } from '../runs/tool-claim.js';
import type { CallEnding } from '../runs/tool-commit.js';
import type { RunChange } from '../store/run-change.js';
import { unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { cut, ofContent, ofModelCall, ofReply } from './gen-ai.js';
import { Metrics } from './metrics.js';
import { scope } from './scope.js';
import { type Tracer, endSpan } from './tracer.js';

const GOOD_ENDINGS: CallEnding['kind'][] = ['returned', 'delegated', 'suspended', 'remote'];

/** Spans and metrics of runs and their steps. */
export class Telemetry {
  readonly metrics = new Metrics();
  readonly #capturesContent: boolean;

  constructor(
    readonly tracer: Tracer | undefined,
    private readonly live: { readonly current: Config },
    env: NodeJS.ProcessEnv,
  ) {
    this.#capturesContent = /^(true|span_only|span_and_event)$/i.test(
      env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT ?? '',
    );
  }

  async modelCall(claimed: ClaimedModelStep, call: () => Promise<ModelResult>): Promise<ModelResult> {
    const { model } = claimed;
    const type = this.live.current.file.providers.get(model.provider)?.type ?? model.provider;
    const span = this.#startStep(
      `chat ${model.id}`,
      SpanKind.CLIENT,
      claimed.claim,
      ofModelCall(claimed, type),
    );
    const stop = this.metrics.stepSeconds.startTimer({ kind: 'model' });
    const result = await call();
    stop();
    const [reply, error] = result.ok ? [result.reply, undefined] : [result.partial, result.failure.code];
    // By provider, since a submission can name any model.
    this.metrics.steps.inc({ kind: 'model', name: model.provider, outcome: error ?? 'ok' });
    if (span)
      endSpan(
        span,
        { ...(reply && ofReply(claimed, reply)), ...this.#content(() => ofContent(claimed, reply)) },
        error,
      );
    return result;
  }

  async toolCall(claimed: ClaimedToolStep, call: () => Promise<CallEnding>): Promise<CallEnding> {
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

  /** After the commit, so that nothing is counted that was rolled back. */
  observe({ run, events, now }: RunChange): void {
    for (const event of events) {
      if (event.type === 'run.started' && run.parent_run_id === null)
        this.metrics.startDelay.observe((now - (run.not_before ?? run.created_at)) / 1000);
      if (event.type === 'run.completed' || event.type === 'run.failed' || event.type === 'run.cancelled')
        this.#runEnded(run);
      if (
        event.type === 'approval.decided' ||
        event.type === 'approval.expired' ||
        event.type === 'approval.cancelled'
      )
        this.#approvalClosed(run, event.data, now);
    }
  }

  #runEnded(run: RunRow): void {
    const error = run.error_code ?? undefined;
    this.metrics.runs.inc({
      agent: run.agent,
      status: run.status,
      error_code: error ?? '',
      level: run.parent_run_id === null ? 'root' : 'sub_agent',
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
    const span = this.tracer?.start('approval', {
      kind: SpanKind.INTERNAL,
      parent: unpack(run.trace),
      startTime,
      attributes,
    });
    endSpan(span, { 'perdure.approval.outcome': approval.decision ?? approval.status });
  }

  #startStep(
    name: string,
    kind: SpanKind,
    { runId, step, epoch }: Claim,
    attributes: Attributes,
  ): Span | undefined {
    const own = { 'perdure.run.id': runId, 'perdure.step': step, 'perdure.step.attempt': epoch };
    return this.tracer?.start(name, {
      kind,
      parent: scope.getStore()?.trace,
      attributes: { ...attributes, ...own },
    });
  }

  #content(make: () => Attributes): Attributes {
    return this.#capturesContent ? make() : {};
  }
}
