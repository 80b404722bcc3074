// A card that is settled stays in its list, or the next would slide under a finger that was about to tap.
import { useState } from 'react';
import type { Approval, Run } from '../../../src/sdk/client/index.js';
import { useRead } from '../../data/queries.js';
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
}

function KeptCard({ approval, isPending, showsRun }: KeptProps) {
  const settled = useRead(['approval', approval.id], (client) => client.approval(approval.id), {
    enabled: !isPending,
    on: ['approvals'],
  });
  return <ApprovalCard approval={settled.data ?? approval} showsRun={showsRun} />;
}

/** What a run and its sub-agents wait for. The cards go once none of them is pending. */
export function PendingApprovals({ run }: { run: Run }) {
  return run.pending_approvals.length > 0 && <CardsOfRun run={run} />;
}

function CardsOfRun({ run }: { run: Run }) {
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
    />
  ));
}
