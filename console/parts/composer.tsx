import { Paperclip, X } from 'lucide-react';
import { type ReactNode, useRef, useState } from 'react';
import { usdLimit } from '../../src/sdk/client/format.js';
import {
  type Mode,
  PerdureError,
  type Run,
  type Submission,
  type Thread,
  type Upload,
} from '../../src/sdk/client/index.js';
import { useDraft } from '../data/drafts.js';
import { useAction, useAgents } from '../data/queries.js';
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
import { Problem, isUnreachable } from './states.js';

const SHOWN_TO_MODELS = /^image\/(png|jpeg|gif|webp)$/;

/** The stamps tell one set of files from another, since a file cannot be compared as JSON. */
interface Sent {
  fields: Fields;
  input: string;
  stamps: string[];
  /** The run that it steers. */
  runId: string | undefined;
}

const stampOf = ({ name, size, lastModified }: File) => [name, size, lastModified].join();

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
  const draft = useDraft(threadId ?? label);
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
  const send = useAction(
    async (client, { fields, input, runId }: Sent) => {
      const steeredRun =
        runId &&
        (await client.steer(runId, input).catch((error: unknown) => {
          // The run has answered meanwhile, so the message starts the next.
          if (!(error instanceof PerdureError && error.code === 'run_ended')) throw error;
        }));
      if (steeredRun) return steeredRun;
      const uploads = files.map((file): Upload => ({
        path: file.name,
        content: file,
        as: fields.show_images && SHOWN_TO_MODELS.test(file.type) ? 'image' : undefined,
      }));
      const submission = submissionOf({ agent: kept?.agent, ...fields }, input);
      return client.submit({ ...submission, thread_id: threadId, chat: isChat }, { uploads });
    },
    (run, { input, stamps }) => {
      draft.dropSent(input);
      setFiles((now) => now.filter((file) => !stamps.includes(stampOf(file))));
      onSent?.(run);
    },
  );
  return (
    <form
      className="composer stack"
      onInvalid={({ target }) => (target as Element).closest('details')?.setAttribute('open', '')}
      onKeyDown={submitOnControlEnter}
      onDragOver={(event) => event.dataTransfer.types.includes('Files') && event.preventDefault()}
      onDrop={(event) => {
        if (event.dataTransfer.files.length > 0) event.preventDefault();
        attach(event.dataTransfer.files);
      }}
      onSubmit={(event) => {
        event.preventDefault();
        if (send.isPending) return;
        const [input, stamps, last] = [draft.text, files.map(stampOf), send.variables];
        // A message whose reply was lost may have started the live run, so it is sent again as it was, not as steering.
        const isRetry =
          isUnreachable(send.error) && last?.input === input && last.stamps.join() === stamps.join();
        const isNowSteered = isRetry && last.runId !== target?.id;
        send.mutate(
          isNowSteered ? last : { fields: fieldsOf(event.currentTarget), input, stamps, runId: target?.id },
        );
      }}
    >
      {!threadId && <AgentField initial={agent} />}
      {isAgentGone && !target && (
        <p className="notice warn" role="status">
          The agent {kept.agent} is no longer available. Choose another to go on with this chat.
        </p>
      )}
      <Field label={label}>
        <textarea
          required
          autoFocus
          rows={threadId ? 2 : 6}
          value={draft.text}
          onChange={({ target }) => draft.write(target.value)}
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
        <details key={kept && describeKept(kept)} open={isAgentGone ? true : undefined}>
          <summary>Options {kept && <small>{describeKept(kept)}</small>}</summary>
          <div className="fields">
            {threadId && <AgentField initial={kept?.agent} />}
            <ModelField placeholder={kept?.model ?? 'The agent’s'} />
            <Field label="Spend at most" hint="USD">
              <UsdInput name="max_usd" placeholder={capOf(kept?.budget.max_usd) ?? 'The agent’s cap'} />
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
            <textarea
              name="context"
              className="code"
              rows={2}
              spellCheck={false}
              placeholder={kept?.has_context ? 'As before. Write {} for none.' : undefined}
            />
          </Field>
        </details>
      </fieldset>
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

function submissionOf({ agent = '', model, max_usd, mode, context }: Fields, input: string): Submission {
  return {
    agent,
    input,
    model: model?.trim(),
    mode: mode as Mode | undefined,
    budget: max_usd === undefined ? undefined : { max_usd: Number(max_usd) },
    context: context === undefined ? undefined : (parseField('Context', context) as Submission['context']),
  };
}
