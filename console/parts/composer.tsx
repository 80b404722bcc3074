import { Paperclip, X } from 'lucide-react';
import { type ReactNode, useRef, useState } from 'react';
import type { Mode, Run, Submission, Upload } from '../../src/sdk/client/index.js';
import { useAction } from '../data/queries.js';
import {
  AgentField,
  Field,
  type Fields,
  ModelField,
  UsdInput,
  fieldsOf,
  parseField,
  submitOnControlEnter,
} from './forms.js';
import { bytes } from './labels.js';
import { Problem } from './states.js';

const SHOWN_TO_MODELS = /^image\/(png|jpeg|gif|webp)$/;

interface Props {
  label: string;
  button: string;
  agent?: string;
  /** Its agent is then among the options, and Enter sends. */
  threadId?: string;
  /** What is written goes to this run, not to a new one. */
  steered?: Run;
  actions?: ReactNode;
  onSent?: (run: Run) => void;
}

/** Where a task, or the next message of a thread, is written. */
export function Composer({ label, button, agent, threadId, steered, actions, onSent }: Props) {
  const [input, setInput] = useState('');
  const [files, setFiles] = useState<File[]>([]);
  const picker = useRef<HTMLInputElement>(null);
  // A request whose answer was lost can then be sent again without starting a second run.
  const attempt = useRef<string>(undefined);
  const attach = (added: FileList | null) => {
    const fresh = [...(added ?? [])];
    attempt.current = undefined;
    setFiles((before) => [
      ...before.filter(({ name }) => !fresh.some((file) => file.name === name)),
      ...fresh,
    ]);
  };
  const send = useAction(
    (client, fields: Fields) =>
      steered && files.length === 0
        ? client.steer(steered.id, input)
        : client.submit(submissionOf(fields, input, threadId), {
            uploads: files.map((file): Upload => ({
              path: file.name,
              content: file,
              as: fields.show_images && SHOWN_TO_MODELS.test(file.type) ? 'image' : undefined,
            })),
            idempotencyKey: (attempt.current ??= crypto.getRandomValues(new Uint32Array(4)).join('-')),
          }),
    (run) => {
      attempt.current = undefined;
      setInput('');
      setFiles([]);
      onSent?.(run);
    },
  );
  return (
    <form
      className="composer stack"
      onChange={() => (attempt.current = undefined)}
      onKeyDown={submitOnControlEnter}
      onDragOver={(event) => event.dataTransfer.types.includes('Files') && event.preventDefault()}
      onDrop={(event) => {
        if (event.dataTransfer.files.length > 0) event.preventDefault();
        attach(event.dataTransfer.files);
      }}
      onSubmit={(event) => {
        event.preventDefault();
        if (!send.isPending) send.mutate(fieldsOf(event.currentTarget));
      }}
    >
      {!threadId && <AgentField defaultValue={agent} />}
      <Field label={label}>
        <textarea
          required
          autoFocus
          rows={threadId ? 2 : 6}
          value={input}
          onChange={({ target }) => setInput(target.value)}
          onPaste={({ clipboardData }) => attach(clipboardData.files)}
          onKeyDown={(event) => {
            if (!threadId || event.key !== 'Enter' || event.shiftKey || event.nativeEvent.isComposing) return;
            event.preventDefault();
            event.stopPropagation();
            event.currentTarget.form?.requestSubmit();
          }}
        />
      </Field>
      {files.length > 0 && (
        <ul className="chips" aria-label="Attached files">
          {files.map((file) => (
            <li key={file.name}>
              {file.name} <small>{bytes(file.size)}</small>
              <button
                type="button"
                className="quiet icon"
                aria-label={`Remove ${file.name}`}
                onClick={() => {
                  attempt.current = undefined;
                  setFiles(files.filter((other) => other !== file));
                }}
              >
                <X />
              </button>
            </li>
          ))}
        </ul>
      )}
      {files.some(({ type }) => SHOWN_TO_MODELS.test(type)) && (
        <label className="check">
          <input type="checkbox" name="show_images" defaultChecked /> Show the images to the model
        </label>
      )}
      <details>
        <summary>Options</summary>
        <div className="fields">
          {threadId && <AgentField defaultValue={agent} />}
          <ModelField placeholder="The agent’s" />
          <Field label="Spend at most" hint="USD">
            <UsdInput name="max_usd" placeholder="The agent’s cap" />
          </Field>
          <Field label="Mode">
            <select name="mode">
              <option value="">Unchanged</option>
              <option value="plan">plan: change nothing</option>
              <option value="build">build</option>
            </select>
          </Field>
        </div>
        <Field label="Context" hint="JSON that reaches tools, never the model">
          <textarea name="context" className="code" rows={2} spellCheck={false} />
        </Field>
      </details>
      <Problem error={send.error} />
      <div className="row">
        <button className="primary" aria-busy={send.isPending}>
          {button}
        </button>
        <button type="button" onClick={() => picker.current?.click()}>
          <Paperclip /> Attach files
        </button>
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ target }) => {
            attach(target.files);
            target.value = '';
          }}
        />
        {actions}
      </div>
    </form>
  );
}

function submissionOf(
  { agent = '', model, max_usd, mode, context }: Fields,
  input: string,
  threadId?: string,
): Submission {
  return {
    agent,
    input,
    thread_id: threadId,
    model: model?.trim(),
    mode: mode as Mode | undefined,
    budget: max_usd === undefined ? undefined : { max_usd: Number(max_usd) },
    context: context === undefined ? undefined : (parseField('Context', context) as Submission['context']),
  };
}
