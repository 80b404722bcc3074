/** A run's own span. It is stored, since the run outlasts any process, and is only exported at its end. */
export interface Trace {
  traceId: string;
  spanId: string;
  traceFlags: number;
  parentSpanId?: string;
}
