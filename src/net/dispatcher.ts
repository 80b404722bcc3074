import { isNativeError } from 'node:util/types';
import { Agent, buildConnector } from 'undici';

const connectErrors = new WeakSet<object>();
const connector = buildConnector({});

/** Callers set their own deadlines: undici's 300 s is too short for a local model that is loading. */
export function createDispatcher(options: { keepAlive: boolean }): Agent {
  return new Agent({
    headersTimeout: 0,
    bodyTimeout: 0,
    pipelining: options.keepAlive ? 1 : 0,
    connect: (target, done) =>
      connector(target, (...outcome) => {
        if (outcome[0]) connectErrors.add(outcome[0]);
        done(...outcome);
      }),
  });
}

function causesOf(error: unknown): Error[] {
  return isNativeError(error) ? [error, ...causesOf(error.cause)] : [];
}

/** True if the request failed before there was a connection, so that the server cannot have seen it. */
export function wasNeverSent(error: unknown): boolean {
  return causesOf(error).some((cause) => connectErrors.has(cause));
}

/** The innermost cause: the outer ones say only "fetch failed". */
export function describeNetworkError(error: unknown): string {
  const root = causesOf(error).at(-1);
  if (root instanceof AggregateError) return root.errors.map(describeNetworkError).join(', ');
  return root?.message ?? String(error);
}
