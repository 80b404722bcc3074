// A card that is settled stays in its list, or the next would slide under a finger that was about to tap.
import { useState } from 'react';
import type { Approval, Run } from '../../../src/sdk/client/index.js';
import { useRead } from '../../data/queries.js';
import { Problem, isTooLate } from '../../parts/states.js';
import { ApprovalCard } from './card.js';
import { withNews } from './waiting.js';

/** All the approvals that have been pending since this was first shown, in the order that they came. */
function useSeen(pending: Approval[] = []): Approval[] {
  const [seen, setSeen] = useState<Approval[]>([]);
  const updated = withNews(seen, pending);
  if (updated !== seen) setSeen(updated);
  return seen;
}

interface KeptProps {
  approval: Approval;
  isPending: boolean;
  showsRun: boolean;
  onFailed: (error: Error) => void;
}

function KeptCard({ approval, isPending, ...card }: KeptProps) {
  const settled = useRead(['approval', approval.id], (client) => client.approval(approval.id), {
    enabled: !isPending,
    on: ['approvals'],
  });
  return <ApprovalCard approval={settled.data ?? approval} {...card} />;
}

/** What a run and its sub-agents wait for. The cards go once none of them is pending. */
export function PendingApprovals({ run }: { run: Run }) {
  // Whoever lost the race for the last of them must be told so, though its card has gone.
  const [lost, setLost] = useState<{ error: Error; among: string[] }>();
  const pending = run.pending_approvals;
  if (lost && pending.some((id) => !lost.among.includes(id))) setLost(undefined);
  if (pending.length === 0) return <Problem error={lost?.error} />;
  return (
    <CardsOfRun run={run} onFailed={(error) => isTooLate(error) && setLost({ error, among: pending })} />
  );
}

function CardsOfRun({ run, onFailed }: { run: Run } & Pick<KeptProps, 'onFailed'>) {
  const pending = useRead(
    ['pending', run.id, run.pending_approvals],
    (client) => client.all<Approval>('/v1/approvals', { run_id: run.id, status: 'pending' }),
    { keepsPrevious: true, on: ['approvals'] },
  );
  return useSeen(pending.data).map((approval) => (
    <KeptCard
      key={approval.id}
      approval={approval}
      isPending={run.pending_approvals.includes(approval.id)}
      showsRun={approval.run_id !== run.id}
      onFailed={onFailed}
    />
  ));
}
