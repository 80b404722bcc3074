import { createParser } from 'eventsource-parser';
import { backoffMs } from '../../domain/backoff.js';
import type { TypedEvent } from '../../domain/event.js';
import { type Http, type RequestOptions, isTransient, path } from './http.js';

/** The service sends something every 15 s, so a longer silence is a dead connection. */
const SILENCE_MS = 45_000;
const FIRST_WAIT_MS = 200;
const LONGEST_WAIT_MS = 5000;

export interface RetryOptions {
  /** Stops the waiting, by throwing its reason. */
  signal?: AbortSignal;
  /** Called before each new try. It may throw, to give up. */
  onRetry?: (error: unknown, failuresInARow: number) => void;
}

/** Where a stream of events starts, and when to stop reconnecting. */
export interface EventOptions extends RetryOptions {
  /** The id of the last event that has been seen. */
  after?: number;
}

export function isLastEvent({ type }: TypedEvent): boolean {
  return type === 'run.completed' || type === 'run.failed' || type === 'run.cancelled';
}

/** Each event once and in order, to the run's last, through lost connections and restarts. */
export async function* followEvents(
  http: Http,
  runId: string,
  options: EventOptions = {},
): AsyncGenerator<TypedEvent> {
  for (let after = options.after ?? 0, failures = 0; ;) {
    try {
      const request = { headers: { 'last-event-id': String(after) }, signal: options.signal };
      for await (const event of readStream<TypedEvent>(http, path`/v1/runs/${runId}/events`, request)) {
        if (event === 'ended') return;
        after = event.id;
        failures = 0;
        yield event;
        if (isLastEvent(event)) return;
      }
      throw new Error('The stream ended before the run did.');
    } catch (error) {
      await pauseOrThrow(error, ++failures, options);
    }
  }
}

/** The subjects of each change, until `signal` aborts. After a lost connection they are `everything`. */
export async function* followChanges(http: Http, options: RetryOptions = {}): AsyncGenerator<string[]> {
  for (let failures = 0; ;) {
    try {
      for await (const change of readStream<{ subjects: string[] }>(http, '/v1/changes', options)) {
        failures = 0;
        if (change !== 'ended') yield change.subjects;
      }
      throw new Error('The stream ended.');
    } catch (error) {
      await pauseOrThrow(error, ++failures, options);
    }
  }
}

export async function pauseOrThrow(
  error: unknown,
  failures: number,
  { signal, onRetry }: RetryOptions,
): Promise<void> {
  signal?.throwIfAborted();
  if (!isTransient(error)) throw error;
  onRetry?.(error, failures);
  const waitMs = backoffMs(failures, { firstMs: FIRST_WAIT_MS, longestMs: LONGEST_WAIT_MS });
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, waitMs);
    signal?.addEventListener('abort', wake);
  });
}

async function* readStream<Event>(
  http: Http,
  route: string,
  { signal, headers: own }: Pick<RequestOptions, 'signal' | 'headers'>,
): AsyncGenerator<Event | 'ended', void, void> {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  // The timer runs only while we wait for the service: the reader may take as long as it likes.
  const unlessSilent = <T>(waiting: Promise<T>) => {
    const timer = setTimeout(hangUp, SILENCE_MS);
    return waiting.finally(() => clearTimeout(timer));
  };
  signal?.throwIfAborted();
  signal?.addEventListener('abort', hangUp);
  try {
    const headers = { accept: 'text/event-stream', ...own };
    const { status, body } = await unlessSilent(
      http.send('GET', route, { headers, signal: connection.signal }),
    );
    if (status === 204 || !body) return yield 'ended';
    const events: Event[] = [];
    const parser = createParser({ onEvent: ({ data }) => events.push(JSON.parse(data) as Event) });
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk; !(chunk = await unlessSilent(reader.read())).done;) {
      parser.feed(chunk.value);
      yield* events.splice(0);
    }
  } finally {
    signal?.removeEventListener('abort', hangUp);
    hangUp();
  }
}
