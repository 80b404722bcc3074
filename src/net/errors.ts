import { isNativeError } from 'node:util/types';

const neverSent = new WeakSet<object>();

/** Records that an error arose before a request could leave, and returns the error to raise. */
export function markNeverSent(error: Error): Error {
  // OpenAI's and Anthropic's SDKs swap an error that speaks of a timeout for one of their own, with no cause.
  const marked = /timed? ?out/i.test(String(error))
    ? new Error('No connection could be made in time', { cause: error })
    : error;
  neverSent.add(marked);
  return marked;
}

function causesOf(error: unknown): Error[] {
  return isNativeError(error) ? [error, ...causesOf(error.cause)] : [];
}

/** True if the server cannot have seen the request: there was no connection to it, or the proxy turned us away. */
export function wasNeverSent(error: unknown): boolean {
  return causesOf(error).some((cause) => neverSent.has(cause));
}

/** The innermost cause: the outer ones say only "fetch failed". */
export function describeNetworkError(error: unknown): string {
  const root = causesOf(error).at(-1);
  if (root instanceof AggregateError) return root.errors.map(describeNetworkError).join(', ');
  return root?.message ?? String(error);
}
