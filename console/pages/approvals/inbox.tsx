import { useEffect, useState } from 'react';
import { Link, useLocation } from 'wouter';
import type { Perdure } from '../../../src/sdk/client/index.js';
import { useInbox, useRead } from '../../data/queries.js';
import { useClient, useMay } from '../../data/session.js';
import { Page } from '../../parts/page.js';
import { Loaded, Loading, Problem } from '../../parts/states.js';
import { BulkBar } from './bulk.js';
import { ApprovalCard } from './card.js';
import { CardList, type Layout } from './list.js';
import { useSelection } from './selection.js';
import { type Waiting, useWaiting } from './waiting.js';

interface Visit {
  tool?: string;
  waiting?: Waiting;
  layout: Layout;
}

/** Each session's latest list, so that Back finds its cards where they were. */
const visits = new WeakMap<Perdure, Visit>();

export function Inbox({ tool }: { tool?: string }) {
  const keys = (
    <p className="muted keys">
      <kbd>j</kbd> <kbd>k</kbd> move · <kbd>a</kbd> approve · <kbd>e</kbd> edit · <kbd>d</kbd> deny
    </p>
  );
  const counts = useInbox().data;
  const total =
    tool === undefined ? counts?.pending : (counts?.tools.find((each) => each.tool === tool)?.pending ?? 0);
  return (
    <Page title="Approvals" actions={keys} isNarrow>
      <div className="inbox-head">
        <p className="muted clip">{total !== undefined && `${total.toLocaleString('en')} waiting`}</p>
        <ToolFilter tool={tool} tools={counts?.tools ?? []} />
      </div>
      <Cards key={tool} tool={tool} total={total ?? 0} />
    </Page>
  );
}

function ToolFilter({ tool, tools }: { tool?: string; tools: { tool: string; pending: number }[] }) {
  const [, navigate] = useLocation();
  const isListed = tool === undefined || tools.some((each) => each.tool === tool);
  return (
    <select
      aria-label="Tool"
      value={tool ?? ''}
      onChange={({ target: { value } }) =>
        navigate(value ? `/approvals/of/${encodeURIComponent(value)}` : '/approvals')
      }
    >
      <option value="">All tools</option>
      {(isListed ? tools : [...tools, { tool, pending: 0 }]).map((each) => (
        <option key={each.tool} value={each.tool}>
          {each.tool} ({each.pending.toLocaleString('en')})
        </option>
      ))}
    </select>
  );
}

function Cards({ tool, total }: { tool?: string; total: number }) {
  const client = useClient();
  const [visit] = useState((): Visit => {
    const latest = visits.get(client);
    const isBack = (history.state as { scrollY?: number } | null)?.scrollY !== undefined;
    return isBack && latest && latest.tool === tool
      ? latest
      : { tool, layout: { measured: [], heights: new Map() } };
  });
  const [lastInView, setLastInView] = useState(0);
  const { waiting, update, page } = useWaiting(tool, lastInView, visit.waiting);
  useEffect(() => void visits.set(client, { ...visit, waiting }), [client, visit, waiting]);
  const selection = useSelection(waiting.approvals);
  const maySelect = useMay('approve');

  return (
    <Loaded
      query={{ ...page, data: waiting.isWhole === undefined ? undefined : waiting.approvals }}
      empty="Nothing is waiting for a decision."
    >
      {(approvals) => (
        <>
          {maySelect && <BulkBar selection={selection} tool={tool} />}
          <CardList
            approvals={approvals}
            total={total}
            layout={visit.layout}
            selection={maySelect ? selection : undefined}
            onRead={update}
            onReach={setLastInView}
          />
          {!waiting.isWhole && page.isFetching && <Loading />}
          {!waiting.isWhole && <Problem error={page.error} retry={() => page.refetch()} />}
        </>
      )}
    </Loaded>
  );
}

export function OneApproval({ id }: { id: string }) {
  const approval = useRead(['approval', id], (client) => client.approval(id), { on: ['approvals'] });
  return (
    <Page title="Approval" trail={<Link to="/approvals">Approvals</Link>} isNarrow>
      <Loaded query={approval}>{(approval) => <ApprovalCard approval={approval} showsRun />}</Loaded>
    </Page>
  );
}
