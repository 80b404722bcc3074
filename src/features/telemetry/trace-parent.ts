import type { Trace } from '../../domain/run.js';

/** A version, a trace's id, a span's id and flags. Only a later version than 00 may have more after them. */
const TRACE_PARENT =
  /^(?!ff|00.{54})[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:-.*)?$/;

/** Reads a W3C `traceparent` header. One that is not valid is ignored, as the standard asks. */
export function parseTraceParent(header: string): Omit<Trace, 'parentSpanId'> | undefined {
  const [, traceId, spanId, flags] = TRACE_PARENT.exec(header) ?? [];
  return traceId && spanId && flags ? { traceId, spanId, traceFlags: parseInt(flags, 16) } : undefined;
}
