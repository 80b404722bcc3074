// One decision on many calls: select, read what will be decided, confirm, and see each outcome.
import { memo, useRef, useState } from 'react';
import { count, visible } from '../../../src/sdk/client/format.js';
import type { Approval, Decided } from '../../../src/sdk/client/index.js';
import { useAction, useRead } from '../../data/queries.js';
import { Dialog, Field } from '../../parts/forms.js';
import { Badge } from '../../parts/labels.js';
import { Loaded, Problem } from '../../parts/states.js';
import { Patch } from '../../parts/text.js';
import { CallDetail } from './request.js';
import { MAX_SELECTED, type Selection, findSelectable, hasWarning } from './selection.js';
import { useSteady } from './steady.js';

const WORDS = {
  approve: { verb: 'Approve', done: 'approved', tone: 'primary' },
  deny: { verb: 'Deny', done: 'denied', tone: 'danger' },
};

/** The approvals are those that were selected when it was opened, whatever has come or gone since. */
export interface Proposal {
  decision: keyof typeof WORDS;
  approvals: Approval[];
}

/** It is always there, and always as high, so that selecting moves no card. */
export function BulkBar({ selection, tool }: { selection: Selection; tool?: string }) {
  const [proposal, setProposal] = useState<Proposal>();
  const selectAll = useAction((client) => findSelectable(client, tool), selection.set);
  const { approvals } = selection;
  const isEmpty = approvals.length === 0;
  const status = selectAll.error
    ? 'That failed. Try again.'
    : `${approvals.length.toLocaleString('en')} selected${approvals.length === MAX_SELECTED ? ' (the limit)' : ''}`;
  return (
    <div className="bulk-bar" role="group" aria-label="Decide many">
      <button
        aria-busy={selectAll.isPending}
        onClick={() => (isEmpty ? selectAll.mutate() : selection.set([]))}
      >
        {isEmpty ? 'Select all' : 'Clear'}
      </button>
      <span className="muted clip" role="status">
        {status}
      </span>
      {(['approve', 'deny'] as const).map((decision) => (
        <button key={decision} disabled={isEmpty} onClick={() => setProposal({ decision, approvals })}>
          {WORDS[decision].verb}…
        </button>
      ))}
      {proposal && (
        <BulkDialog
          {...proposal}
          onDecided={() => selection.set([])}
          onClose={() => setProposal(undefined)}
        />
      )}
    </div>
  );
}

export function BulkDialog({
  onDecided,
  onClose,
  ...proposal
}: Proposal & { onDecided?: () => void; onClose: () => void }) {
  const { decision, approvals } = proposal;
  const { verb, done } = WORDS[decision];
  const [openedAt] = useState(Date.now);
  // It is read once, so that what is confirmed is what was read.
  const trial = useRead(
    ['bulk trial', openedAt],
    (client) => client.decideMany({ decision, approval_ids: approvals.map(({ id }) => id), dry_run: true }),
    { isFixed: true },
  );
  const decide = useAction(
    (client, request: { approval_ids: string[]; reason?: string }) =>
      client.decideMany({ decision, ...request }),
    onDecided,
  );
  return (
    <Dialog title={decide.data ? 'What was decided' : `${verb} these calls?`} onClose={onClose}>
      <Loaded query={trial}>
        {({ data: tried }) => {
          const items = new Map(
            [...tried, ...(decide.data?.data ?? [])].map((item) => [item.approval_id, item]),
          );
          const taken = [...items.values()].filter(({ refusal }) => !refusal).map((item) => item.approval_id);
          const left = approvals.length - taken.length;
          const isOver = decide.data !== undefined;
          return (
            <div className="stack bulk">
              <p role="status">
                {count(taken.length, 'approval')} {isOver ? (taken.length === 1 ? 'was' : 'were') : 'will be'}{' '}
                {done}
                {left > 0 && `, and ${left.toLocaleString('en')} ${isOver ? 'could not be' : 'cannot be'}`}.
              </p>
              <ol tabIndex={0} aria-label="Calls">
                {approvals.map((approval) => (
                  <BulkItem
                    key={approval.id}
                    approval={approval}
                    item={items.get(approval.id)}
                    done={isOver ? done : undefined}
                  />
                ))}
              </ol>
              {isOver || taken.length === 0 ? (
                <div className="row">
                  <button autoFocus onClick={onClose}>
                    Close
                  </button>
                </div>
              ) : (
                <Confirmation
                  decision={decision}
                  label={`${verb} ${taken.length.toLocaleString('en')}`}
                  isPending={decide.isPending}
                  error={decide.error}
                  onConfirm={(reason) => decide.mutate({ approval_ids: taken, reason })}
                  onCancel={onClose}
                />
              )}
            </div>
          );
        }}
      </Loaded>
    </Dialog>
  );
}

interface ConfirmationProps {
  decision: Proposal['decision'];
  label: string;
  isPending: boolean;
  error: Error | null;
  onConfirm: (reason?: string) => void;
  onCancel: () => void;
}

function Confirmation({ decision, label, isPending, error, onConfirm, onCancel }: ConfirmationProps) {
  const [reason, setReason] = useState('');
  const buttons = useRef<HTMLDivElement>(null);
  const isSteady = useSteady(buttons, label);
  return (
    <>
      {decision === 'deny' && (
        <Field label="Reason" hint="each run’s model reads it">
          <textarea rows={1} value={reason} onChange={({ target }) => setReason(target.value)} />
        </Field>
      )}
      <Problem error={error} />
      <div className="row" ref={buttons}>
        <button
          className={WORDS[decision].tone}
          aria-disabled={!isSteady}
          aria-busy={isPending}
          onClick={() => isSteady && !isPending && onConfirm(reason.trim() || undefined)}
        >
          {label}
        </button>
        <button onClick={onCancel}>Back</button>
      </div>
    </>
  );
}

interface ItemProps {
  approval: Approval;
  item?: Decided;
  /** Once the decision has been sent: its word. */
  done?: string;
}

const BulkItem = memo(function BulkItem({ approval, item, done }: ItemProps) {
  const refusal = item?.refusal;
  return (
    <li className="stack tight">
      <div className="detail-head">
        <span className="clip">
          <b>{approval.tool}</b>{' '}
          <span className="muted">{visible(`${approval.agent}: ${approval.task}`)}</span>
        </span>
        {refusal ? (
          <Badge status="skipped">left out</Badge>
        ) : (
          done && (
            <Badge status="done">{item?.status === 'pending' ? `${done}, waits for a worker` : done}</Badge>
          )
        )}
      </div>
      {refusal && (
        <p>{refusal.code === 'approval_closed' ? 'It had already been settled.' : refusal.message}</p>
      )}
      {hasWarning(approval) && <p className="notice warn">{visible(approval.why)}</p>}
      {(approval.calls ?? [approval]).map((call) => (
        <div key={call.step} className="stack tight">
          <CallDetail call={{ ...call, diff: null }} isNamed={approval.calls !== null} />
          {call.diff && <FoldedDiff diff={call.diff} />}
        </div>
      ))}
    </li>
  );
});

/** It is drawn only once opened, as there may be a thousand. */
function FoldedDiff({ diff }: { diff: string }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>The diff</summary>
      {isOpen && <Patch keepsHeader>{diff}</Patch>}
    </details>
  );
}
