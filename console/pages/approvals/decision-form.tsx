import type { Decision } from '../../../src/sdk/client/index.js';
import { Field, Form } from '../../parts/forms.js';
import type { Asking, Draft } from './draft.js';
import type { Deciding } from './deciding.js';

const FORMS = {
  deny: { label: 'Deny', name: 'reason', field: 'Reason', hint: 'the model reads it' },
  answer: { label: 'Answer', name: 'answer', field: 'Your answer', hint: undefined },
  done: {
    label: 'Mark as done',
    name: 'result',
    field: 'Its result',
    hint: 'if you know it; the model reads it',
  },
  retry: {
    label: 'Send it again',
    name: 'reason',
    field: 'Note',
    hint: 'if it did take effect, it will now do so twice',
  },
  abandon: { label: 'Give it up', name: 'reason', field: 'Reason', hint: 'the model reads it' },
};

export interface FormProps {
  deciding: Deciding;
  draft: Draft;
  onType: (draft: Draft) => void;
  /** It was opened just now. A form that has only scrolled back into view must not take the focus. */
  takesFocus: boolean;
  onCancel?: () => void;
}

/** A decision that comes with one text. */
export function DecisionForm({
  asking,
  deciding,
  draft,
  onType,
  takesFocus,
  onCancel,
}: FormProps & { asking: Exclude<Asking, 'edit'> }) {
  const { label, name, field, hint } = FORMS[asking];
  return (
    <Form
      action={{ ...deciding, mutate: (fields) => deciding.send({ decision: asking, ...fields } as Decision) }}
      label={label}
      isDanger={asking === 'deny' || asking === 'retry'}
      onCancel={onCancel}
    >
      <Field label={field} hint={hint}>
        <textarea
          name={name}
          rows={2}
          required={asking === 'answer'}
          autoFocus={takesFocus}
          value={draft.text ?? ''}
          onChange={({ target }) => onType({ text: target.value })}
        />
      </Field>
    </Form>
  );
}
