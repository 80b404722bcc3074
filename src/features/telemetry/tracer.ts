import { readFileSync } from 'node:fs';
import {
  type Attributes,
  ROOT_CONTEXT,
  type Span,
  type SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import type { Trace } from '../../domain/run.js';
import { proxyAgents } from '../../platform/net/dispatcher.js';
import { ProxySettings } from '../../platform/net/proxy-settings.js';
import { requireInstalled } from '../../platform/service/optional-packages.js';

export interface Opening {
  kind: SpanKind;
  parent: Omit<Trace, 'parentSpanId'> | undefined;
  attributes: Attributes;
  startTime?: number;
  /** For a span whose children have been exported before it. */
  ids?: Pick<Trace, 'traceId' | 'spanId'>;
}

export interface Tracer {
  start(name: string, opening: Opening): Span;
  close(): Promise<void>;
}

/** Sets up tracing from OpenTelemetry's standard variables. With no endpoint, the SDK is not even loaded. */
export async function openTracer(env: NodeJS.ProcessEnv, version: string): Promise<Tracer | undefined> {
  const isOff = env.OTEL_SDK_DISABLED?.toLowerCase() === 'true' || env.OTEL_TRACES_EXPORTER === 'none';
  if (isOff || !(env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT)) return undefined;
  const protocol =
    env.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL || env.OTEL_EXPORTER_OTLP_PROTOCOL || 'http/protobuf';
  if (protocol !== 'http/protobuf' && protocol !== 'http/json')
    throw new Error(
      `OTEL_EXPORTER_OTLP_PROTOCOL: "${protocol}" is not supported; use http/protobuf, which a collector takes on port 4318`,
    );
  requireInstalled(
    'Exporting traces',
    `OTEL_EXPORTER_OTLP_${env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT ? 'TRACES_' : ''}ENDPOINT`,
  );

  const [sdk, resources, { OTLPTraceExporter }] = await Promise.all([
    import('@opentelemetry/sdk-trace-base'),
    import('@opentelemetry/resources'),
    protocol === 'http/json'
      ? import('@opentelemetry/exporter-trace-otlp-http')
      : import('@opentelemetry/exporter-trace-otlp-proto'),
  ]);
  const agents = new ProxySettings(env).isSet ? proxyAgents({ keepAlive: true, ...tlsOf(env) }) : undefined;
  const exporter = new OTLPTraceExporter({
    httpAgentOptions: agents && ((scheme) => (scheme === 'http:' ? agents.httpAgent : agents.httpsAgent)),
  });
  const random = new sdk.RandomIdGenerator();
  let given: Opening['ids'];
  const provider = new sdk.BasicTracerProvider({
    resource: resources
      .defaultResource()
      .merge(resources.resourceFromAttributes({ 'service.name': 'perdure', 'service.version': version }))
      .merge(resources.detectResources({ detectors: [resources.envDetector] })),
    spanProcessors: [new sdk.BatchSpanProcessor(exporter)],
    idGenerator: {
      generateTraceId: () => given?.traceId ?? random.generateTraceId(),
      generateSpanId: () => given?.spanId ?? random.generateSpanId(),
    },
  });
  const tracer = provider.getTracer('perdure', version);
  return {
    start(name, { parent, ids, ...options }) {
      given = ids;
      const context = parent
        ? trace.setSpanContext(ROOT_CONTEXT, { ...parent, isRemote: true })
        : ROOT_CONTEXT;
      return tracer.startSpan(name, options, context);
    },
    close: () => provider.shutdown(),
  };
}

/** Reads the TLS variables, which the exporter ignores when it is given an HTTP agent. */
function tlsOf(env: NodeJS.ProcessEnv) {
  const read = (name: string) => {
    const path = env[`OTEL_EXPORTER_OTLP_TRACES_${name}`] || env[`OTEL_EXPORTER_OTLP_${name}`];
    return path ? readFileSync(path) : undefined;
  };
  return { ca: read('CERTIFICATE'), cert: read('CLIENT_CERTIFICATE'), key: read('CLIENT_KEY') };
}

/** Ends a span. An error is given as a code, since its message may quote content. */
export function endSpan(span: Span | undefined, attributes: Attributes, errorType?: string): void {
  span?.setAttributes({ ...attributes, 'error.type': errorType });
  if (errorType) span?.setStatus({ code: SpanStatusCode.ERROR });
  span?.end();
}
