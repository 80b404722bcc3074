import { AsyncLocalStorage } from 'node:async_hooks';
import { randomBytes } from 'node:crypto';
import type { Trace } from '../../domain/run.js';

/** What the work in hand is for: a request, or a step of a run. */
export interface Scope {
  runId?: string;
  trace: Trace | undefined;
}

export const scope = new AsyncLocalStorage<Scope>();

export function logFields(): object {
  const { runId, trace } = scope.getStore() ?? {};
  return { run_id: runId, trace_id: trace?.traceId };
}

/** Ids are made whether or not anything is exported, so that logs can always be joined by them. */
export function traceUnder(parent: Omit<Trace, 'parentSpanId'> | undefined): Trace {
  return {
    traceId: parent?.traceId ?? randomBytes(16).toString('hex'),
    spanId: randomBytes(8).toString('hex'),
    traceFlags: parent?.traceFlags ?? 1,
    parentSpanId: parent?.spanId,
  };
}
