import { Square } from 'lucide-react';
import { useState } from 'react';
import { Link } from 'wouter';
import { type Run, hasEnded } from '../../../src/sdk/client/index.js';
import { useAction } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Dialog, type Fields, Form } from '../../parts/forms.js';
import { Problem } from '../../parts/states.js';
import { PendingApprovals } from '../approvals/kept.js';
import { BudgetButton } from './budget.js';

/** These have a card or a notice of their own, or are over in a moment. */
const SHOWN_APART = ['approval', 'budget', 'held_money'];

/** What keeps a run from going on. */
export function Attention({ run }: { run: Run }) {
  const { error, retrying, budget_shortfall: shortfall } = run;
  const replay = run.replayed_by.at(-1);
  return (
    <>
      {error && (
        <div className="notice bad">
          <div>
            <strong>
              It failed: <code>{error.code}</code>
            </strong>
            <p className="words">{error.message}</p>
          </div>
          {replay && (
            <Link to={`/runs/${replay}`} className="button">
              See its replay
            </Link>
          )}
        </div>
      )}
      {retrying && (
        <div className="notice warn" role="status">
          <div>
            <strong>Trying again</strong>
            <p className="words">{retrying.message}</p>
          </div>
        </div>
      )}
      {shortfall && (
        <div className="notice warn" role="status">
          <div>
            <strong>Paused at its limit</strong>
            <p className="words">{shortfall.message}</p>
          </div>
          {shortfall.limit.startsWith('max_') && (
            <BudgetButton run={run} className="primary" label="Top up" />
          )}
        </div>
      )}
      {run.waits
        .filter(({ kind }) => !SHOWN_APART.includes(kind))
        .map(({ run_id, step, kind, detail, until }) => (
          <div key={`${run_id} ${step}`} className="notice" role="status">
            <div>
              <strong className="words">Waiting for {detail ?? kind}</strong>
              {until && (
                <p>
                  Until <time dateTime={until}>{new Date(until).toLocaleString()}</time>
                  {kind !== 'time' && ' at the latest'}
                </p>
              )}
            </div>
          </div>
        ))}
      <PendingApprovals run={run} />
      {!hasEnded(run) && run.granted.map((tool) => <Grant key={tool} run={run} tool={tool} />)}
    </>
  );
}

function Grant({ run, tool }: { run: Run; tool: string }) {
  const withdraw = useAction((client) => client.withdrawGrants(run.id, tool));
  const mayWithdraw = useMay('approve');
  return (
    <div className="notice warn" role="status">
      <div>
        <strong className="words">{tool} is allowed for the rest of the run</strong>
        <p>Its calls are made without asking, unless a rule or an allowance stops them.</p>
        <Problem error={withdraw.error} />
      </div>
      {mayWithdraw && (
        <button onClick={() => !withdraw.isPending && withdraw.mutate()} aria-busy={withdraw.isPending}>
          Withdraw
        </button>
      )}
    </div>
  );
}

export function CancelButton({ run }: { run: Run }) {
  const [isAsking, setAsking] = useState(false);
  const close = () => setAsking(false);
  const cancel = useAction((client, _fields: Fields) => client.cancel(run.id), close);
  if (!useMay('submit')) return null;
  return (
    <>
      <button type="button" onClick={() => setAsking(true)}>
        <Square /> Cancel run
      </button>
      {isAsking && (
        <Dialog title="Cancel this run?" onClose={close}>
          <Form action={cancel} label="Cancel it" isDanger onCancel={close}>
            <p>
              Its calls in flight and its sub-agents are stopped. What it has done is kept, and a replay can
              go on from there.
            </p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
