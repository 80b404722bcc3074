import { expect, test } from '@jest/globals';
import type { Approval } from '../../../src/domain/approval.js';
import { fullOutcomeOf } from '../../../src/sdk/client/format.js';

test.each<[Partial<Approval>, string | null]>([
  [{ via: 'api', actor: 'finance' }, 'Approved by finance.'],
  [{ via: 'link', decision: 'deny', reason: 'No\u202e' }, 'Denied by finance from a link: No\\u{202e}'],
  [{ via: 'slack', actor: 'Slack U1' }, 'Approved by finance in Slack, as Slack U1.'],
  [{ via: 'late_result', actor: 'perdure' }, 'The call’s own result arrived, so it needs no decision.'],
  [{ status: 'expired', reason: 'timeout' }, 'It expired with no decision.'],
  [{ status: 'pending', stored_decision: 'deny' }, 'Denied. The decision is stored, and waits for a worker.'],
  [{ status: 'pending' }, null],
])('the outcome of an approval with %j', (fields, words) => {
  const approval = { status: 'decided', decision: 'approve', key: 'finance', ...fields } as Approval;
  expect(fullOutcomeOf(approval)).toBe(words);
});
