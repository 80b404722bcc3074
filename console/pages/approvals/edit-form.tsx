import { type ChangeEvent, useId, useState } from 'react';
import { asText, visible } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { Field, Form, parseField } from '../../parts/forms.js';
import { type ArgumentField, argumentsFrom, fieldsFor, isJsonObject, textOf } from './arguments.js';
import type { FormProps } from './decision-form.js';

const HINTS = { text: '', choice: '', number: 'number', integer: 'whole number', json: 'JSON' };

/** A field for each argument, made from the tool's schema. */
export function EditForm({
  approval,
  deciding,
  draft,
  onType,
  takesFocus,
  onCancel,
}: FormProps & { approval: Approval }) {
  const [fault, setFault] = useState<Error>();
  const fields = fieldsFor(approval.parameters, approval.arguments);
  const { text: json, texts = {} } = draft;

  function approve() {
    setFault(undefined);
    try {
      const edited = json === undefined ? argumentsFrom(fields, texts) : parseField('The text', json);
      if (!isJsonObject(edited)) throw new Error('The text must be an object, such as {"plan": "pro"}.');
      deciding.send({ decision: 'approve', arguments: edited });
    } catch (error) {
      setFault(error as Error);
    }
  }

  return (
    <Form
      action={{ ...deciding, mutate: approve, error: fault ?? deciding.error }}
      label="Approve as edited"
      onCancel={onCancel}
    >
      {json !== undefined ? (
        <Field label="Arguments" hint="JSON">
          <textarea
            className="code"
            autoFocus={takesFocus}
            spellCheck={false}
            value={json}
            onChange={({ target }) => onType({ text: target.value })}
          />
        </Field>
      ) : (
        <>
          {fields.map((field, index) => (
            <ArgumentInput
              key={field.name}
              field={field}
              text={textOf(field, texts)}
              takesFocus={takesFocus && index === 0}
              onType={(text) => onType({ texts: { ...texts, [field.name]: text } })}
            />
          ))}
          <button
            type="button"
            className="link"
            onClick={() => onType({ text: asText(argumentsFrom(fields, texts, { keepsFaulty: true })) })}
          >
            Edit as JSON
          </button>
        </>
      )}
    </Form>
  );
}

interface InputProps {
  field: ArgumentField;
  text: string;
  takesFocus: boolean;
  onType: (text: string) => void;
}

function ArgumentInput({ field, text, takesFocus, onType }: InputProps) {
  const { name, kind, options, description, whenEmpty } = field;
  const descriptionId = useId();
  const control = {
    value: text,
    autoFocus: takesFocus,
    'aria-describedby': description && descriptionId,
    onChange: ({ target }: ChangeEvent<HTMLElement & { value: string }>) => onType(target.value),
  };
  return (
    <div className="argument">
      <Field label={visible(name)} hint={[HINTS[kind], whenEmpty && 'optional'].filter(Boolean).join(', ')}>
        {kind === 'choice' ? (
          <select {...control}>
            {(whenEmpty ?? text === '') && <option value="">(not set)</option>}
            {options.map((option) => (
              <option key={JSON.stringify(option)} value={JSON.stringify(option)}>
                {typeof option === 'boolean' ? (option ? 'Yes' : 'No') : visible(asText(option))}
              </option>
            ))}
          </select>
        ) : kind === 'number' || kind === 'integer' ? (
          // It is no `type="number"`, which would drop the comma of "1,200" in silence, or read it by the locale.
          <input className="code" autoComplete="off" {...control} />
        ) : (
          <textarea className="code" rows={1} spellCheck={false} {...control} />
        )}
      </Field>
      {description && <small id={descriptionId}>{visible(description)}</small>}
    </div>
  );
}
