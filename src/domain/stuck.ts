import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import { type TranscriptEntry, readArguments } from './transcript.js';

/**
 * Returns an id for the latest turns if they repeat, as A, A, A or A, B, A, B, where each letter is the same
 * calls with the same errors. A call that succeeds, or fails in a new way, is progress.
 */
export function repeatedTurnsOf(transcript: TranscriptEntry[]): string | undefined {
  const taskAt = transcript.findLastIndex((entry) => entry.role === 'user' && entry.isTask);
  const sinceTask = transcript.slice(taskAt + 1);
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
