import type { VerdictKind } from '../../domain/step.js';
import { VERDICT_WORDS, oneLine } from '../../sdk/client/format.js';

/** A sentence about a rehearsal's call. */
export function describeVerdict(verdict: VerdictKind, reason: string | null): string {
  return `In a real run it would be ${VERDICT_WORDS[verdict]}${reason ? `: ${oneLine(reason, 200)}` : '.'}`;
}
