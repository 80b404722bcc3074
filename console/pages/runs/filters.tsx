import { Search, SlidersHorizontal, X } from 'lucide-react';
import { useState } from 'react';
import { localTime } from '../../../src/sdk/client/format.js';
import type { RunFilter, WaitReason } from '../../../src/sdk/client/index.js';
import { type Filters, LABEL, entriesOf } from '../../data/filters.js';
import { useAgents } from '../../data/queries.js';
import { Choice, Dialog, Field, type Fields, Form, fieldsOf } from '../../parts/forms.js';

const STATUSES = [
  [undefined, 'All'],
  ['queued', 'Queued'],
  ['running', 'Running'],
  ['waiting', 'Waiting'],
  ['failed', 'Failed'],
  ['completed', 'Completed'],
  ['cancelled', 'Cancelled'],
] as const;

export const WAITED_FOR: Record<WaitReason, string> = {
  approval: 'a decision',
  budget: 'a higher limit',
  time: 'a time',
  signal: 'a signal',
  callback: 'a callback',
  pause: 'the end of a pause',
};

interface Control {
  label: string;
  choices?: Record<string, string>;
  isTime?: true;
}

/** Its type makes sure that a filter which the API gains is offered here too. */
const FURTHER: Record<Exclude<keyof RunFilter, 'q' | 'status' | 'agent' | 'metadata'>, Control> = {
  waiting_for: { label: 'Waiting for', choices: WAITED_FOR },
  agent_version: { label: 'Agent’s version' },
  error_code: { label: 'Error code' },
  failed_tool: { label: 'Failed tool' },
  created_after: { label: 'Submitted after', isTime: true },
  created_before: { label: 'Submitted before', isTime: true },
  failed_after: { label: 'Failed after', isTime: true },
  failed_before: { label: 'Failed before', isTime: true },
  feedback: { label: 'Feedback', choices: { good: 'good', bad: 'bad', any: 'good or bad', none: 'none' } },
  corrected: {
    label: 'An approver',
    choices: { denied: 'denied a call', edited: 'edited a call', any: 'denied or edited a call' },
  },
  thread_id: { label: 'Thread' },
  subject: { label: 'Browser’s user' },
  replay_of: { label: 'Replays of run' },
  parent_run_id: { label: 'Sub-agents of run' },
  rehearsal: { label: 'Kind', choices: { true: 'rehearsals' } },
};
const CONTROLS = new Map<string, Control>(Object.entries(FURTHER));

interface Props {
  filters: Filters;
  onChange: (next: Filters) => void;
}

export function FilterBar({ filters, onChange }: Props) {
  const [isOpen, setOpen] = useState(false);
  const agents = new Set([...(useAgents().data ?? []).map(({ name }) => name), filters.agent ?? ''].sort());
  const further = entriesOf(filters).filter(([name]) => !['q', 'status', 'agent'].includes(name));
  const search = (form: HTMLFormElement) => {
    const { q } = fieldsOf(form);
    if (q !== filters.q) onChange({ ...filters, q });
  };
  return (
    <>
      <form
        role="search"
        className="row"
        onSubmit={(event) => {
          event.preventDefault();
          search(event.currentTarget);
        }}
      >
        <input
          key={filters.q}
          name="q"
          type="search"
          className="grows"
          aria-label="Words in the task or the answer"
          placeholder="Words in the task or the answer"
          maxLength={256}
          defaultValue={filters.q}
          // Words that stand in the field must hold for whatever is pressed next, such as Cancel.
          onBlur={({ target: { form } }) => form && search(form)}
        />
        <button className="icon" aria-label="Search" title="Search">
          <Search />
        </button>
        <select
          aria-label="Agent"
          value={filters.agent ?? ''}
          onChange={({ target }) => onChange({ ...filters, agent: target.value })}
        >
          <option value="">Every agent</option>
          {[...agents].filter(Boolean).map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <button type="button" onClick={() => setOpen(true)}>
          <SlidersHorizontal /> More filters
        </button>
      </form>
      <Choice<string | undefined>
        label="Status"
        options={STATUSES}
        value={filters.status}
        onChange={(status) => onChange({ ...filters, status })}
      />
      {further.length > 0 && (
        <ul className="chips" aria-label="Filters">
          {further.map(([name, value]) => (
            <li key={name}>
              {describeFilter(name, value)}
              <button
                className="quiet icon"
                aria-label={`Remove the filter ${describeFilter(name, value)}`}
                onClick={() => onChange({ ...filters, [name]: undefined })}
              >
                <X />
              </button>
            </li>
          ))}
        </ul>
      )}
      {isOpen && <FurtherFilters filters={filters} onChange={onChange} onClose={() => setOpen(false)} />}
    </>
  );
}

export function describeFilter(name: string, value: string): string {
  if (name.startsWith(LABEL)) return `Label ${name.slice(LABEL.length)}: ${value}`;
  const { label, choices, isTime } = CONTROLS.get(name) ?? {
    label: { q: 'Words', status: 'Status', agent: 'Agent' }[name] ?? name,
  };
  return `${label}: ${choices?.[value] ?? (isTime && asLocal(value) ? localTime(value) : value)}`;
}

function FurtherFilters({ filters, onChange, onClose }: Props & { onClose: () => void }) {
  const [error, setError] = useState<Error | null>(null);
  const labels = entriesOf(filters).filter(([name]) => name.startsWith(LABEL));

  function apply({ labels: lines = '', ...fields }: Fields) {
    const next: Filters = { q: filters.q, status: filters.status, agent: filters.agent };
    for (const [name, text] of entriesOf(fields))
      next[name] = CONTROLS.get(name)?.isTime ? new Date(text).toISOString() : text.trim();
    for (const line of lines.split('\n').filter((each) => each.trim())) {
      const [, name, value] = /^\s*([\w-]+)\s*[=:]\s*(.*\S)/.exec(line) ?? [];
      if (!name) return setError(new Error(`Write each label as name=value, unlike “${line.trim()}”.`));
      next[LABEL + name] = value;
    }
    onChange(next);
    onClose();
  }

  return (
    <Dialog title="More filters" onClose={onClose}>
      <Form action={{ mutate: apply, isPending: false, error }} label="Apply" onCancel={onClose}>
        <div className="fields">
          {[...CONTROLS].map(([name, { label, choices, isTime }]) => (
            <Field key={name} label={label}>
              {choices ? (
                <select name={name} defaultValue={filters[name]}>
                  <option value="">{name === 'rehearsal' ? 'real runs' : 'Any'}</option>
                  {Object.entries(choices).map(([value, words]) => (
                    <option key={value} value={value}>
                      {words}
                    </option>
                  ))}
                </select>
              ) : isTime ? (
                <input name={name} type="datetime-local" step={1} defaultValue={asLocal(filters[name])} />
              ) : (
                <input name={name} defaultValue={filters[name]} spellCheck={false} autoCapitalize="off" />
              )}
            </Field>
          ))}
        </div>
        <Field label="Labels" hint="name=value, one on each line">
          <textarea
            name="labels"
            rows={2}
            className="code"
            defaultValue={labels.map(([name, value]) => `${name.slice(LABEL.length)}=${value}`).join('\n')}
          />
        </Field>
      </Form>
    </Dialog>
  );
}

/** A time as its field takes it: in the reader's zone, and without that zone. */
function asLocal(timestamp = ''): string | undefined {
  const time = new Date(timestamp);
  if (Number.isNaN(time.getTime())) return undefined;
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}
