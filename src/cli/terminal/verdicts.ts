import type { VerdictKind } from '../../domain/step.js';
import { oneLine } from '../../sdk/client/format.js';

/** What becomes of a call that gets each verdict. */
export const VERDICT_WORDS: Record<VerdictKind, string> = {
  allow: 'allowed',
  ask: 'asked about',
  deny: 'denied',
};

/** A sentence about a rehearsal's call. */
export function describeVerdict(verdict: VerdictKind, reason: string | null): string {
  return `In a real run it would be ${VERDICT_WORDS[verdict]}${reason ? `: ${oneLine(reason, 200)}` : '.'}`;
}
