import {
  type ComponentProps,
  type KeyboardEvent,
  type ReactNode,
  useEffect,
  useId,
  useRef,
  useState,
} from 'react';
import { requireExactNumbers } from '../../src/domain/numbers.js';
import type { useDraft } from '../data/drafts.js';
import { useAgents, useRead } from '../data/queries.js';
import { useSession } from '../data/session.js';
import { Problem } from './states.js';

/** A form's filled-in fields, by name. */
export type Fields = Partial<Record<string, string>>;

export function fieldsOf(form: HTMLFormElement): Fields {
  return Object.fromEntries(
    [...new FormData(form)].filter(
      (entry): entry is [string, string] => typeof entry[1] === 'string' && entry[1].trim() !== '',
    ),
  );
}

export function parseField(name: string, text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    requireExactNumbers(text);
    return value;
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw new Error(`${name}: ${(error as Error).message}`);
    throw new Error(
      /^[^"[{]*\d[^"[{]*$/.test(text)
        ? `${name} must be a plain number, such as 1200 or 12.5, with no commas, spaces or units.`
        : `${name} must be written as JSON, such as {"plan": "pro"}. Check its quotes, commas and brackets.`,
    );
  }
}

export function submitOnControlEnter(event: KeyboardEvent<HTMLFormElement>): void {
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  event.currentTarget.requestSubmit();
}

interface FormProps {
  action: { mutate: (fields: Fields) => void; isPending: boolean; error: Error | null };
  label: string;
  isDanger?: boolean;
  onCancel?: () => void;
  children: ReactNode;
}

export function Form({ action, label, isDanger, onCancel, children }: FormProps) {
  return (
    <form
      className="stack"
      onKeyDown={(event) => (event.key === 'Escape' ? onCancel?.() : submitOnControlEnter(event))}
      onSubmit={(event) => {
        event.preventDefault();
        if (!action.isPending) action.mutate(fieldsOf(event.currentTarget));
      }}
    >
      {children}
      <Problem error={action.error} />
      <div className="row">
        <button className={isDanger ? 'danger' : 'primary'} aria-busy={action.isPending}>
          {label}
        </button>
        {onCancel && (
          <button type="button" onClick={onCancel}>
            Back
          </button>
        )}
      </div>
    </form>
  );
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ReactNode }) {
  return (
    <label className="field">
      <span>
        {label} {hint && <small>{hint}</small>}
      </span>
      {children}
    </label>
  );
}

/** A dialog's text, which outlasts Escape, Back and a reload. */
export function DraftArea({ name, draft }: { name: string; draft: ReturnType<typeof useDraft> }) {
  return (
    <textarea name={name} rows={3} value={draft.text} onChange={({ target }) => draft.write(target.value)} />
  );
}

export const UsdInput = (props: ComponentProps<'input'>) => (
  <input type="number" min={0} step="any" inputMode="decimal" {...props} />
);

/** If the chosen agent is deleted, the field says so and stays empty. No other takes its place unasked. */
export function AgentField({ initial }: { initial?: string }) {
  const agents = useAgents().data?.filter(({ problem }) => !problem);
  const names = agents?.map(({ name }) => name) ?? [];
  const [chosen, choose] = useState(initial);
  const first = names.includes('default') ? 'default' : names[0];
  if (chosen === undefined && first) choose(first);
  const isGone = agents && chosen !== undefined && !names.includes(chosen);
  return (
    <Field label="Agent">
      <select
        name="agent"
        required
        value={isGone ? '' : chosen}
        onChange={({ target }) => choose(target.value)}
      >
        {isGone && <option value="">{chosen} is gone: choose another</option>}
        {(agents ? names : [chosen]).map((name) => name && <option key={name}>{name}</option>)}
      </select>
    </Field>
  );
}

/** Any `provider/model` may be typed. Only an admin can list the config's own, so the agents' are offered too. */
export function ModelField({ placeholder, initial }: { placeholder: string; initial?: string }) {
  const id = useId();
  const { roles } = useSession().identity;
  const providers = useRead(
    ['providers'],
    (client) => client.all<{ models: { name: string }[] }>('/v1/providers'),
    {
      enabled: roles.includes('admin'),
      on: [],
    },
  );
  const named = providers.data?.flatMap(({ models }) => models.map(({ name }) => name)) ?? [];
  const used = useAgents().data?.map(({ model }) => model) ?? [];
  return (
    <Field label="Model">
      <input
        name="model"
        defaultValue={initial}
        list={id}
        placeholder={placeholder}
        autoComplete="off"
        spellCheck={false}
      />
      <datalist id={id}>
        {[...new Set([...named, ...used])].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </Field>
  );
}

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ReactNode;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    return () => {
      if (opener instanceof HTMLElement) opener.focus();
    };
  }, []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={id}>
      <h2 id={id}>{title}</h2>
      {children}
    </dialog>
  );
}

interface ChoiceProps<T> {
  label: string;
  options: readonly (readonly [value: T, name: string])[];
  value: T;
  onChange: (value: T) => void;
}

export function Choice<T>({ label, options, value, onChange }: ChoiceProps<T>) {
  return (
    <div className="choice" role="group" aria-label={label}>
      {options.map(([option, name]) => (
        <button key={name} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {name}
        </button>
      ))}
    </div>
  );
}
