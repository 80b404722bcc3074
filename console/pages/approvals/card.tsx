import { type KeyboardEvent, useId, useRef, useState } from 'react';
import { Link } from 'wouter';
import { asText, headlineOf, visible } from '../../../src/sdk/client/format.js';
import type { Approval, Decision, Run } from '../../../src/sdk/client/index.js';
import { useAction, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { When } from '../../parts/labels.js';
import { Problem, isTooLate } from '../../parts/states.js';
import { Arguments, Markdown, Patch } from '../../parts/text.js';
import { type Asking, DecisionForm } from './decision-form.js';
import { useHeldHeight, useSteady } from './steady.js';

export function isShortcut({ target, ctrlKey, metaKey, altKey }: KeyboardEvent): boolean {
  return !(ctrlKey || metaKey || altKey || (target as Element).closest('form, dialog'));
}

interface Props {
  approval: Approval;
  showsRun?: boolean;
}

export function ApprovalCard({ approval: given, showsRun }: Props) {
  const [heading, card] = [useId(), useRef<HTMLElement>(null)];
  const [asking, setAsking] = useState<Asking>();
  const [decided, setDecided] = useState<Approval>();
  const [isGranting, setGranting] = useState(false);
  const [lateError, setLateError] = useState<Error>();
  // A decision that no worker has taken yet is stored, and the approval is still pending.
  const approval = decided && decided.status !== 'pending' ? decided : given;
  const { id, kind, calls, status } = approval;
  const hasRole = useMay('approve');
  const isOpen = status === 'pending' && !decided;
  // The service gives this token only to a key that may decide.
  const isMine = isOpen && approval.signal_token !== undefined;
  const isSteady = useSteady(card, isGranting);
  const height = useHeldHeight(card, !isOpen);
  const tools = visible([...new Set((calls ?? [approval]).map(({ tool }) => tool))].join(', '));

  function settle(result: Approval) {
    setDecided(result);
    // The focus does not go on to the next card, where a second press of a key would decide it unseen.
    card.current?.focus({ preventScroll: true });
  }
  // The form that lost a race goes away when the outcome is shown, and its error must not go with it.
  const fail = (error: Error) => isTooLate(error) && setLateError(error);
  const decide = useAction((client, decision: Decision) => client.decide(id, decision), settle);
  const send = (decision: Decision) => () => !decide.isPending && decide.mutate(decision);
  const ask = (what: Asking) => () => setAsking(what);

  function setConfirming(isOpen: boolean) {
    setGranting(isOpen);
    card.current?.focus({ preventScroll: true });
  }

  const confirmation = [
    { name: 'Back', act: () => setConfirming(false) },
    {
      name: 'Allow without asking',
      act: send({ decision: 'approve', for_rest_of_run: true }),
      tone: 'danger',
    },
  ];
  const choices: { name: string; act: () => unknown; key?: string; tone?: string }[] = isGranting
    ? confirmation
    : kind === 'unknown_outcome'
      ? [
          { name: 'It took effect', act: ask('done') },
          { name: 'Send it again', act: ask('retry') },
          { name: 'Give it up', act: ask('abandon') },
        ]
      : [
          ...(approval.already_made
            ? [
                { name: 'Use its result', act: send({ decision: 'done' }), tone: 'primary' },
                { name: 'Make it again', act: send({ decision: 'approve' }) },
              ]
            : [{ name: 'Approve', act: send({ decision: 'approve' }), key: 'a', tone: 'primary' }]),
          ...(calls ? [] : [{ name: 'Edit', act: ask('edit'), key: 'e' }]),
          { name: 'Deny', act: ask('deny'), key: 'd' },
          {
            name: 'Approve for the rest of the run',
            act: () => setConfirming(true),
            tone: 'quiet',
          },
        ];
  const form = kind === 'question' ? 'answer' : asking;

  function onKeyDown(event: KeyboardEvent) {
    const choice = choices.find(({ key }) => key === event.key);
    if (!choice || !isMine || !isSteady || form || event.repeat || !isShortcut(event)) return;
    event.preventDefault();
    choice.act();
  }

  function back() {
    setAsking(undefined);
    card.current?.focus();
  }

  return (
    <article
      ref={card}
      className={`approval card stack ${status}`}
      style={{ height }}
      tabIndex={0}
      aria-labelledby={heading}
      onKeyDown={onKeyDown}
    >
      <div>
        <h2 id={heading}>{visible(headlineOf(approval))}</h2>
        <p className="muted">
          {showsRun && <AskingRun approval={approval} />}
          Asked <When at={approval.created_at} />
          {status === 'pending' && approval.expires_at && (
            <>
              {' '}
              · expires <When at={approval.expires_at} />
            </>
          )}
          {approval.approvers && ` · for ${approval.approvers.join(', ')}`}
        </p>
      </div>
      {kind !== 'question' && approval.detail && <p className="muted">{approval.detail}</p>}
      {!(isMine && form === 'edit') && <Asked approval={approval} />}
      {isMine && form && (
        <DecisionForm
          key={form}
          approval={approval}
          asking={form}
          onDecided={settle}
          onFailed={fail}
          onCancel={asking && back}
        />
      )}
      {isMine && isGranting && (
        <p role="alert">
          This approves the call. Later calls of <strong>{tools}</strong> in this run and its sub-agents are
          then made without asking, whatever their arguments, unless a rule or an allowance stops them. You
          can withdraw that on the run’s page.
        </p>
      )}
      {isMine && !form && (
        <div className="row decide">
          {choices.map(({ name, act, key, tone }) => (
            <button
              key={name}
              className={tone}
              onClick={isSteady ? act : undefined}
              aria-disabled={!isSteady}
              aria-keyshortcuts={key}
              aria-busy={decide.isPending}
            >
              {name}
            </button>
          ))}
        </div>
      )}
      {isOpen && !isMine && <p className="muted">{whyNotMine(approval, hasRole)}</p>}
      <Problem error={decide.error ?? (isMine ? undefined : lateError)} />
      {status === 'pending' && decided && (
        <p className="outcome" role="status">
          Your decision is stored, and waits for a worker.
        </p>
      )}
      {status !== 'pending' && (
        <p className="outcome" role="status">
          {outcomeOf(approval)}
        </p>
      )}
    </article>
  );
}

function whyNotMine({ approvers }: Approval, hasRole: boolean): string {
  if (!hasRole) return 'This key lacks the role “approve”.';
  const who = approvers
    ? `one of ${approvers.join(', ')}`
    : 'another key than those that submitted or steered the run';
  return `This key may not decide this. It needs ${who}.`;
}

function AskingRun({ approval: { run_id, step } }: { approval: Approval }) {
  const run = useRead<Run>(['run', run_id], (client) => client.run(run_id)).data;
  return (
    <Link className="clip" to={`/runs/${run_id}/steps/${step}`}>
      {run ? `${run.agent}: ${run.task}` : run_id}
    </Link>
  );
}

function Asked({ approval }: { approval: Approval }) {
  if (approval.kind === 'question') return <Markdown>{asText(approval.arguments.question)}</Markdown>;
  const edited = approval.edited_arguments && {
    ...approval,
    arguments: approval.edited_arguments,
    diff: null,
  };
  return (approval.calls ?? [edited ?? approval]).map(({ step, tool, arguments: values, diff }) => (
    <div key={step} className="stack tight">
      {approval.calls && <h3>{tool}</h3>}
      {diff ? (
        <>
          <Arguments values={{ path: values.path ?? tool }} />
          <Patch>{diff}</Patch>
          <details>
            <summary>The arguments</summary>
            <Arguments values={values} />
          </details>
        </>
      ) : (
        <Arguments values={values} />
      )}
    </div>
  ));
}

const DECIDED: Record<string, string> = {
  approve: 'Approved',
  deny: 'Denied',
  answer: 'Answered',
  done: 'Marked as done',
  retry: 'Sent again',
  abandon: 'Given up',
};

export function outcomeOf({
  status,
  decision,
  edited_arguments,
  actor,
  key,
  answer,
  reason,
}: Approval): string {
  if (status === 'expired') return 'It expired with no decision.';
  if (status === 'cancelled') return 'Its run no longer needs a decision.';
  const [who, words] = [actor ?? key, answer ?? reason];
  return `${DECIDED[decision ?? ''] ?? 'Decided'}${edited_arguments ? ' as edited' : ''}${who ? ` by ${who}` : ''}${words ? `: ${words}` : '.'}`;
}
