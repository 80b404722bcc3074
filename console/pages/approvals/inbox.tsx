import { type KeyboardEvent, useEffect, useRef } from 'react';
import { Link } from 'wouter';
import type { Approval } from '../../../src/sdk/client/index.js';
import { useInbox, useRead } from '../../data/queries.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { ApprovalCard, isShortcut } from './card.js';
import { KeptCard, useSeen } from './kept.js';

export function Inbox() {
  const keys = (
    <p className="muted keys">
      <kbd>j</kbd> <kbd>k</kbd> move · <kbd>a</kbd> approve · <kbd>e</kbd> edit · <kbd>d</kbd> deny
    </p>
  );
  const inbox = useInbox();
  const seen = useSeen(inbox.isFetchedAfterMount ? inbox.data : undefined);
  const shown = inbox.isFetchedAfterMount && inbox.data ? seen : undefined;
  return (
    <Page title="Approvals" actions={seen.length > 0 && keys} isNarrow>
      <Loaded query={{ ...inbox, data: shown }} empty="Nothing is waiting for a decision.">
        {(approvals) => <Cards approvals={approvals} pending={new Set(inbox.data?.map(({ id }) => id))} />}
      </Loaded>
      <More pages={inbox} />
    </Page>
  );
}

function Cards({ approvals, pending }: { approvals: Approval[]; pending: Set<string> }) {
  const list = useRef<HTMLDivElement>(null);
  const cards = () => [...(list.current?.querySelectorAll<HTMLElement>('.approval') ?? [])];
  useEffect(() => list.current?.querySelector<HTMLElement>('.approval')?.focus({ preventScroll: true }), []);

  function move(event: KeyboardEvent) {
    const by = { j: 1, k: -1 }[event.key];
    if (by && isShortcut(event))
      cards()[cards().findIndex((card) => card.contains(document.activeElement)) + by]?.focus();
  }

  return (
    <div className="stack" ref={list} onKeyDown={move}>
      {approvals.map((approval) => (
        <KeptCard key={approval.id} approval={approval} isPending={pending.has(approval.id)} showsRun />
      ))}
    </div>
  );
}

export function OneApproval({ id }: { id: string }) {
  const approval = useRead(['approval', id], (client) => client.approval(id));
  return (
    <Page title="Approval" trail={<Link to="/approvals">Approvals</Link>} isNarrow>
      <Loaded query={approval}>{(approval) => <ApprovalCard approval={approval} showsRun />}</Loaded>
    </Page>
  );
}
