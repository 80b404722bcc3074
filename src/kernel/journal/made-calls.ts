// Tells a model which calls have been made without its seeing them, so that it does not make them again.
import { cutMiddle } from '../../domain/text.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';

const MAX_CALLS = 30;
const MAX_PART_CHARS = 300;

export const MADE_CALL_COLUMNS = [
  'name',
  'arguments',
  'status',
  'result',
  'in_doubt',
  'epoch',
  'reused',
] as const;
export type MadeCall = Pick<StepRow, (typeof MADE_CALL_COLUMNS)[number]>;

/** Whether the call went out, or may have. One that was denied, invalid or never started did not. */
export function wasMade({
  status,
  in_doubt,
  epoch,
  reused,
}: Pick<MadeCall, 'status' | 'in_doubt' | 'epoch' | 'reused'>): boolean {
  return status === 'completed' || in_doubt !== null || (status === 'failed' && (epoch > 0 || reused === 1));
}

/** A line of JSON for each of the latest, so that no result can pass for another call. */
export function describeMadeCalls(calls: MadeCall[]): string {
  const lines = calls.slice(-MAX_CALLS).map((call) =>
    JSON.stringify({
      tool: unpack(call.name),
      arguments: cutMiddle(call.arguments ?? '', MAX_PART_CHARS),
      outcome: call.in_doubt === null ? call.status : 'unknown',
      result: cutMiddle(unpack(call.result) ?? '', MAX_PART_CHARS),
    }),
  );
  const earlier = calls.slice(0, -MAX_CALLS).map(({ name }) => unpack(name));
  if (earlier.length > 0)
    lines.unshift(`(${earlier.length} earlier calls, of ${[...new Set(earlier)].join(', ')})`);
  return lines.join('\n');
}
