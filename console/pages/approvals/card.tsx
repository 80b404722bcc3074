import { type KeyboardEvent, type ReactNode, useId, useRef, useState } from 'react';
import { headlineOf, visible } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { Problem, isTooLate } from '../../parts/states.js';
import { type Choice, type Mode, choicesOf } from './choices.js';
import { isOpen, useDeciding } from './deciding.js';
import { DecisionForm, type FormProps } from './decision-form.js';
import { useCardDraft } from './draft.js';
import { EditForm } from './edit-form.js';
import { Outcome, WhyNotMine } from './outcome.js';
import { Origin, Request } from './request.js';
import { useHeldHeight, useSteady } from './steady.js';

/** How much of a card must be on screen for a key to act on it. */
const IN_SIGHT_PX = 80;

export function isShortcut({ target, ctrlKey, metaKey, altKey }: KeyboardEvent): boolean {
  return !(ctrlKey || metaKey || altKey || (target as Element).closest('form, dialog'));
}

interface Props {
  approval: Approval;
  showsRun?: boolean;
  /** Stands beside the heading for as long as this key may decide it. */
  selector?: ReactNode;
  /** How high each card of a list last was while open, for a list that drops cards and draws them again. */
  heights?: Map<string, number>;
  /** It is called even if the card has gone by then. */
  onFailed?: (error: Error) => void;
}

export function ApprovalCard({ approval: given, showsRun, selector, heights, onFailed }: Props) {
  const [heading, card] = [useId(), useRef<HTMLElement>(null)];
  const [draft, setDraft] = useCardDraft(given.id);
  const [opened, setOpened] = useState<Mode>();
  const [approval, deciding] = useDeciding(given, () => open('choosing'), onFailed);
  const mode = approval.kind === 'question' ? 'answer' : (opened ?? draft.asking ?? 'choosing');
  const isMine = isOpen(approval) && approval.may_decide === true;
  const choices = isMine ? choicesOf(approval, mode) : [];
  const isSteady = useSteady(card, mode === 'granting');
  const height = useHeldHeight(card, !isOpen(approval), approval.id, heights);

  function open(next: Mode) {
    setOpened(next);
    if (draft.asking) setDraft();
    // The focus does not go on to the next card, where a second press of a key would decide it unseen.
    // Nor does a slow reply take it from wherever it has gone since.
    const { activeElement, body } = document;
    if (activeElement === body || card.current?.contains(activeElement))
      card.current?.focus({ preventScroll: true });
  }

  function choose(choice: Choice) {
    if (!isSteady || deciding.isPending) return;
    if ('sends' in choice) return deciding.send(choice.sends);
    deciding.reset();
    open(choice.opens);
  }

  function onKeyDown(event: KeyboardEvent) {
    const choice = choices.find(({ key }) => key === event.key);
    if (!choice || event.repeat || !isShortcut(event)) return;
    event.preventDefault();
    // A card keeps the focus when it is scrolled away, and must not be decided there.
    const { top, bottom } = event.currentTarget.getBoundingClientRect();
    if (bottom > IN_SIGHT_PX && top < innerHeight - IN_SIGHT_PX) choose(choice);
    else event.currentTarget.scrollIntoView();
  }

  const asking = isMine && mode !== 'choosing' && mode !== 'granting' ? mode : undefined;
  const form: FormProps = {
    deciding,
    draft,
    onType: (typed) => setDraft({ ...typed, asking }),
    takesFocus: opened === asking,
    onCancel: asking === 'answer' ? undefined : () => open('choosing'),
  };
  // A form shows its own error. The one that lost a race has gone by now, and its error must not go with it.
  const error = deciding.error && (isMine ? !asking : isTooLate(deciding.error)) ? deciding.error : null;

  return (
    <article
      ref={card}
      className={`approval card stack ${isOpen(approval) ? 'pending' : 'settled'}`}
      style={{ height }}
      tabIndex={0}
      aria-labelledby={heading}
      onKeyDown={onKeyDown}
    >
      <div>
        <div className="headline">
          <h2 id={heading}>{visible(headlineOf(approval))}</h2>
          {isMine && selector}
        </div>
        <Origin approval={approval} showsRun={showsRun} />
      </div>
      <Request approval={approval} isEditing={asking === 'edit'} />
      {asking === 'edit' && <EditForm approval={approval} {...form} />}
      {asking && asking !== 'edit' && <DecisionForm key={asking} asking={asking} {...form} />}
      {isMine && mode === 'granting' && <GrantWarning approval={approval} />}
      {choices.length > 0 && (
        <div className="row decide">
          {choices.map((choice) => (
            <button
              key={choice.name}
              className={choice.tone}
              onClick={() => choose(choice)}
              aria-disabled={!isSteady}
              aria-keyshortcuts={choice.key}
              aria-busy={deciding.isPending}
            >
              {choice.name}
            </button>
          ))}
        </div>
      )}
      <Problem error={error} />
      {isOpen(approval) ? !isMine && <WhyNotMine approval={approval} /> : <Outcome approval={approval} />}
    </article>
  );
}

function GrantWarning({ approval }: { approval: Approval }) {
  const tools = [...new Set((approval.calls ?? [approval]).map(({ tool }) => tool))].join(', ');
  return (
    <p role="alert">
      This approves the call. Later calls of <strong>{visible(tools)}</strong> in this run and its sub-agents
      are then made without asking, whatever their arguments, unless a rule or an allowance stops them. You
      can withdraw that on the run’s page.
    </p>
  );
}
