// What a card says in place of its buttons.
import type { Approval } from '../../../src/sdk/client/index.js';
import { useMay } from '../../data/session.js';

const DECIDED: Record<string, string> = {
  approve: 'Approved',
  deny: 'Denied',
  answer: 'Answered',
  done: 'Marked as done',
  retry: 'Sent again',
  abandon: 'Given up',
};

export function Outcome({ approval }: { approval: Approval }) {
  return (
    <p className="outcome" role="status">
      {outcomeOf(approval)}
    </p>
  );
}

export function outcomeOf(approval: Approval): string {
  const { status, decision, stored_decision, edited_arguments, actor, key, answer, reason } = approval;
  if (status === 'expired') return 'It expired with no decision.';
  if (status === 'cancelled') return 'Its run no longer needs a decision.';
  const verb = DECIDED[decision ?? stored_decision ?? ''] ?? 'Decided';
  if (status === 'pending') return `${verb}. The decision is stored, and waits for a worker.`;
  const [who, words] = [actor ?? key, answer ?? reason];
  return `${verb}${edited_arguments ? ' as edited' : ''}${who ? ` by ${who}` : ''}${words ? `: ${words}` : '.'}`;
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
