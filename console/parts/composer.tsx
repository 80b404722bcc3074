import { Paperclip, X } from 'lucide-react';
import { type ReactNode, useRef, useState } from 'react';
import { usdLimit } from '../../src/sdk/client/format.js';
import type { Run, Thread } from '../../src/sdk/client/index.js';
import { useDraft, useKept } from '../data/drafts.js';
import { useAgents } from '../data/queries.js';
import { SHOWN_TO_MODELS, stampOf, useSending } from '../data/sending.js';
import {
  AgentField,
  Field,
  type Fields,
  ModelField,
  UsdInput,
  fieldsOf,
  submitOnControlEnter,
} from './forms.js';
import { bytes } from './labels.js';
import { Problem } from './states.js';

const OPTIONS = ['agent', 'model', 'max_usd', 'mode', 'context'];

interface Props {
  label: string;
  button: string;
  agent?: string;
  /** Its runs are listed as a chat. */
  isChat?: boolean;
  /** The chat that it goes on with. Its agent is then among the options, and Enter sends. */
  thread?: Thread;
  /** What is written goes to this run, not to a new one. */
  steered?: Run;
  actions?: ReactNode;
  onSent?: (run: Run) => void;
}

/** Where a task, or the next message of a thread, is written. */
export function Composer({ label, button, agent, isChat, thread, steered, actions, onSent }: Props) {
  const threadId = thread?.id;
  const kept = thread?.newest;
  const agents = useAgents().data;
  const isAgentGone = kept && agents?.every(({ name, problem }) => name !== kept.agent || problem);
  const name = threadId ?? label;
  const draft = useDraft(name);
  // The options are kept with the words, which would otherwise come back to run under another agent and cap.
  const [options = {}, setOptions] = useKept<Fields>(`${name}.options`);
  const [wereOptionsKept] = useState(OPTIONS.some((option) => option !== 'agent' && options[option]));
  // A link to another agent outweighs an earlier choice.
  const chosenAgent = options.linked === agent ? options.agent : undefined;
  const [files, setFiles] = useState<File[]>([]);
  const picker = useRef<HTMLInputElement>(null);
  const attach = (added: FileList | null) => {
    const fresh = [...(added ?? [])];
    setFiles((before) => [
      ...before.filter(({ name }) => !fresh.some((file) => file.name === name)),
      ...fresh,
    ]);
  };
  // A message with files starts a run of its own, behind the live one.
  const target = files.length === 0 ? steered : undefined;
  const sending = useSending({
    name,
    files,
    threadId,
    isChat,
    onSent(run, { input, stamps, runId }) {
      draft.dropSent(input);
      if (run.id !== runId) setOptions();
      setFiles((now) => now.filter((file) => !stamps.includes(stampOf(file))));
      onSent?.(run);
    },
  });
  return (
    <form
      className="composer stack"
      onInvalid={({ target }) => (target as Element).closest('details')?.setAttribute('open', '')}
      onChange={({ target }) => {
        const { name: option, value } = target as Element as HTMLInputElement;
        if (!OPTIONS.includes(option)) return;
        setOptions({ ...options, linked: agent, agent: chosenAgent, [option]: value });
        sending.forget();
      }}
      onKeyDown={submitOnControlEnter}
      onDragOver={(event) => event.dataTransfer.types.includes('Files') && event.preventDefault()}
      onDrop={(event) => {
        if (event.dataTransfer.files.length > 0) event.preventDefault();
        attach(event.dataTransfer.files);
      }}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = { agent: kept?.agent, ...fieldsOf(event.currentTarget) };
        sending.send({ fields, input: draft.text, runId: target?.id });
      }}
    >
      {!threadId && <AgentField initial={chosenAgent ?? agent} />}
      {isAgentGone && !target && (
        <p className="notice warn" role="status">
          The agent {kept.agent} is no longer available. Choose another to go on with this chat.
        </p>
      )}
      <Field
        label={target ? 'Steer the run' : label}
        hint={steered && !target ? 'with files, it waits until the live run has ended' : undefined}
      >
        <textarea
          required
          autoFocus
          rows={threadId ? 2 : 6}
          value={draft.text}
          onChange={({ target }) => {
            draft.write(target.value);
            sending.onType(target.value);
          }}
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
                onClick={() => setFiles(files.filter((other) => other !== file))}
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
      {/* A live run has its settings already. */}
      <fieldset className="bare" hidden={target !== undefined} disabled={target !== undefined}>
        {/* Once a message has been sent, what was typed here is the thread's own. */}
        <details key={kept && describeKept(kept)} open={isAgentGone || wereOptionsKept ? true : undefined}>
          <summary>Options {kept && <small>{describeKept(kept)}</small>}</summary>
          <div className="fields">
            {threadId && <AgentField initial={chosenAgent ?? kept?.agent} />}
            <ModelField initial={options.model} placeholder={kept?.model ?? 'The agent’s'} />
            <Field label="Spend at most" hint="USD">
              <UsdInput
                name="max_usd"
                defaultValue={options.max_usd}
                placeholder={capOf(kept?.budget.max_usd) ?? 'The agent’s cap'}
              />
            </Field>
            <Field label="Mode">
              <select name="mode" defaultValue={options.mode}>
                <option value="">Unchanged</option>
                <option value="plan">plan: change nothing</option>
                <option value="build">build</option>
              </select>
            </Field>
          </div>
          <Field label="Context" hint="JSON that reaches tools, never the model">
            <textarea
              name="context"
              defaultValue={options.context}
              className="code"
              rows={2}
              spellCheck={false}
              placeholder={kept?.has_context ? 'As before. Write {} for none.' : undefined}
            />
          </Field>
        </details>
      </fieldset>
      <Problem error={sending.error} />
      {sending.isInDoubt(draft.text) && (
        <p className="notice warn" role="status">
          This may have been sent already. If you send it again unchanged, it is not done twice.
        </p>
      )}
      <div className="row">
        <button className="primary" aria-busy={sending.isPending}>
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

function capOf(max_usd: number | null | undefined): string | undefined {
  if (max_usd === undefined) return undefined;
  return max_usd === null ? 'no cap' : usdLimit(max_usd);
}

/** What the next message runs under, unless it says otherwise. */
function describeKept({
  agent,
  model,
  budget: { max_usd },
  has_context,
}: NonNullable<Thread['newest']>): string {
  const cap = max_usd === undefined ? undefined : `${capOf(max_usd)} for each message`;
  return [agent, model, cap, has_context && 'with context'].filter(Boolean).join(' · ');
}
