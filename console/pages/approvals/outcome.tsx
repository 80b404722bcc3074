// What a card says in place of its buttons.
import { fullOutcomeOf } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { useMay } from '../../data/session.js';

export function Outcome({ approval }: { approval: Approval }) {
  return (
    <p className="outcome" role="status">
      {fullOutcomeOf(approval)}
    </p>
  );
}

export function WhyNotMine({ approval: { approvers } }: { approval: Approval }) {
  const who = approvers
    ? `one of ${approvers.join(', ')}`
    : 'another key than those that submitted or steered the run';
  return (
    <p className="muted">
      {useMay('approve')
        ? `This key may not decide this. It needs ${who}.`
        : 'This key lacks the role “approve”.'}
    </p>
  );
}
