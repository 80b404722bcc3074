import { useState } from 'react';
import { asText } from '../../../src/sdk/client/format.js';
import type { Approval, Decision } from '../../../src/sdk/client/index.js';
import { useAction } from '../../data/queries.js';
import { Field, type Fields, Form, parseField } from '../../parts/forms.js';

type Values = Approval['arguments'];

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

export type Asking = keyof typeof FORMS | 'edit';

interface Props {
  approval: Approval;
  asking: Asking;
  onDecided: (approval: Approval) => void;
  onFailed: (error: Error) => void;
  onCancel?: () => void;
}

/** A decision that takes more than a click. */
export function DecisionForm({ asking, ...props }: Props) {
  const decide = useAction(
    (client, fields: Fields) => client.decide(props.approval.id, { decision: asking, ...fields } as Decision),
    props.onDecided,
    props.onFailed,
  );
  if (asking === 'edit') return <EditForm {...props} />;
  const { label, name, field, hint } = FORMS[asking];
  return (
    <Form
      action={decide}
      label={label}
      isDanger={asking === 'deny' || asking === 'retry'}
      onCancel={props.onCancel}
    >
      <Field label={field} hint={hint}>
        <textarea name={name} rows={2} required={asking === 'answer'} autoFocus={asking !== 'answer'} />
      </Field>
    </Form>
  );
}

function EditForm({ approval, onDecided, onFailed, onCancel }: Omit<Props, 'asking'>) {
  // Only what was touched is taken from the form, since a text area rewrites line ends.
  const [edits, setEdits] = useState<ReadonlyMap<string, string>>(new Map());
  const [json, setJson] = useState<string>();
  const entries = Object.entries(approval.arguments);
  const edited = (read: typeof parseField): Values =>
    Object.fromEntries(
      entries.map(([name, value]) => {
        const text = edits.get(name);
        return [
          name,
          text === undefined
            ? value
            : typeof value === 'string'
              ? withLineEndsOf(value, text)
              : read(name, text),
        ];
      }),
    );
  const decide = useAction(
    (client, _fields: Fields) =>
      client.decide(approval.id, {
        decision: 'approve',
        arguments: json === undefined ? edited(parseField) : (parseField('The text', json) as Values),
      }),
    onDecided,
    onFailed,
  );
  return (
    <Form action={decide} label="Approve as edited" onCancel={onCancel}>
      {json !== undefined ? (
        <Field label="Arguments" hint="JSON">
          <textarea
            className="code"
            autoFocus
            spellCheck={false}
            value={json}
            onChange={({ target }) => setJson(target.value)}
          />
        </Field>
      ) : (
        <>
          {entries.map(([name, value], index) => (
            <Field key={name} label={name} hint={typeof value === 'string' ? undefined : 'JSON'}>
              <textarea
                className="code"
                rows={1}
                autoFocus={index === 0}
                spellCheck={false}
                value={edits.get(name) ?? asText(value)}
                onChange={({ target }) => setEdits(new Map(edits).set(name, target.value))}
              />
            </Field>
          ))}
          <button type="button" className="link" onClick={() => setJson(asText(edited(parseOrKeep)))}>
            Edit as JSON, to add or remove an argument
          </button>
        </>
      )}
    </Form>
  );
}

/** A text area gives every line end as LF. */
function withLineEndsOf(original: string, text: string): string {
  return original.includes('\r\n') ? text.replace(/\r?\n/g, '\r\n') : text;
}

function parseOrKeep(name: string, text: string): unknown {
  try {
    return parseField(name, text);
  } catch {
    return text;
  }
}
