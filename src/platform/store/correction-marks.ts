import { isDeepStrictEqual } from 'node:util';
import type { Decision } from '../../domain/approval.js';
import type { JsonObject } from '../../domain/json.js';

/** What a root run is marked with when an approver has denied or edited a call that had these arguments. */
export function marksOfDecision(
  decision: Decision | undefined,
  shown: JsonObject,
): { was_denied: 1 } | { was_edited: 1 } | undefined {
  if (decision?.decision === 'deny') return { was_denied: 1 };
  const edited = decision?.decision === 'approve' ? decision.arguments : undefined;
  return edited && !isDeepStrictEqual(edited, shown) ? { was_edited: 1 } : undefined;
}
