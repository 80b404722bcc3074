// Finds the calls that a filter's runs wait on, and hands them to the inbox's own preview.
import { useId, useState } from 'react';
import { count } from '../../../src/sdk/client/format.js';
import type { Approval, Perdure, RunFilter } from '../../../src/sdk/client/index.js';
import { useRead } from '../../data/queries.js';
import { Dialog, Field } from '../../parts/forms.js';
import { Empty, Loaded } from '../../parts/states.js';
import { BulkDialog, type Proposal } from '../approvals/bulk.js';
import { hasWarning } from '../approvals/selection.js';

/** The oldest thousand, whole. The list of approvals knows no filter of runs, so a dry run says which they are. */
async function findCalls(client: Perdure, filter: RunFilter) {
  const tried = await client.decideMany({ ...filter, kind: 'tool_call', decision: 'deny', dry_run: true });
  const wanted = new Set(tried.data.map(({ approval_id }) => approval_id));
  const last = tried.data.at(-1)?.approval_id ?? '';
  const approvals: Approval[] = [];
  const query = { status: 'pending', kind: 'tool_call', limit: 1000 };
  for await (const approval of client.each<Approval>('/v1/approvals', query)) {
    if (approval.id > last) break;
    if (wanted.has(approval.id)) approvals.push(approval);
  }
  return { approvals, hasMore: tried.next_cursor !== null };
}

export function DecideMany({ filter, onClose }: { filter: RunFilter; onClose: () => void }) {
  const found = useRead(['preview', useId()], (client) => findCalls(client, filter), { isFixed: true });
  const [tool, setTool] = useState('');
  const [proposal, propose] = useState<Proposal>();
  if (proposal) return <BulkDialog {...proposal} onClose={onClose} />;
  return (
    <Dialog title="Decide these runs’ calls" onClose={onClose}>
      <Loaded query={found}>
        {({ approvals: all, hasMore }) => {
          const approvals = all.filter((each) => !tool || each.tool === tool);
          const ordinary = approvals.filter((each) => !hasWarning(each));
          return (
            <div className="stack">
              {all.length === 0 ? (
                <Empty>
                  No matching run waits on a call. Questions and unknown outcomes are in Approvals.
                </Empty>
              ) : (
                <Field label="Tool">
                  <select value={tool} onChange={({ target }) => setTool(target.value)}>
                    <option value="">Every tool</option>
                    {[...new Set(all.map((each) => each.tool))].sort().map((name) => (
                      <option key={name}>{name}</option>
                    ))}
                  </select>
                </Field>
              )}
              {ordinary.length < approvals.length && (
                <p className="notice warn">
                  Already made, or past an allowance: {count(approvals.length - ordinary.length, 'call')}.
                  Approve those one by one in Approvals.
                </p>
              )}
              {hasMore && <p className="notice warn">More calls wait. Do this again for the next of them.</p>}
              <div className="row">
                {ordinary.length > 0 && (
                  <button onClick={() => propose({ decision: 'approve', approvals: ordinary })}>
                    Approve {count(ordinary.length, 'call')}…
                  </button>
                )}
                {approvals.length > 0 && (
                  <button onClick={() => propose({ decision: 'deny', approvals })}>
                    Deny {count(approvals.length, 'call')}…
                  </button>
                )}
                <button onClick={onClose}>Back</button>
              </div>
            </div>
          );
        }}
      </Loaded>
    </Dialog>
  );
}
