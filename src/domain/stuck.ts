import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import { type TranscriptEntry, readArguments } from './transcript.js';

/**
 * Names the rut that the latest turns are in, if they are: A, A, A or A, B, A, B, where each is the same
 * calls with the same errors. A call that succeeds, or fails in a new way, is progress.
 */
export function rutOf(transcript: TranscriptEntry[]): string | undefined {
  const sinceTask = transcript.slice(
    transcript.findLastIndex((entry) => entry.role === 'user' && entry.isTask) + 1,
  );
  const turns = sinceTask.filter((entry) => entry.role === 'assistant').slice(-4);
  const [a, b, c, d] = turns.reverse().map(({ reply, results }) => {
    if (results.length === 0 || !results.every(({ isError }) => isError)) return undefined;
    const calls = reply.calls.map((call) => [call.name, readArguments(call)]);
    return createHash('sha256')
      .update(stringify([calls, results.map(({ text }) => text)]))
      .digest('hex');
  });
  if (!a || !b || a !== c) return undefined;
  return a === b || b === d ? [a, b].sort().join() : undefined;
}
