// One run of a thread, as a conversation: all that was said, called, asked and decided, in the order that it happened.
import { Paperclip } from 'lucide-react';
import { type ReactNode, useState } from 'react';
import { Link } from 'wouter';
import {
  costOf,
  count,
  fullOutcomeOf,
  gistOfApproval,
  nameOfStep,
  visible,
} from '../../../src/sdk/client/format.js';
import {
  type Approval,
  type Run,
  type RunInput,
  type Step,
  hasEnded,
} from '../../../src/sdk/client/index.js';
import { saveFile } from '../../data/download.js';
import { isOpen, useFeed } from '../../data/feed.js';
import { useAction, useRead } from '../../data/queries.js';
import { Badge, RunBadge } from '../../parts/labels.js';
import { Problem } from '../../parts/states.js';
import { Arguments, Markdown, Plain } from '../../parts/text.js';
import { Answer } from '../run/answer.js';
import { Attention } from '../run/attention.js';
import { Activity, Artifacts } from '../run/overview.js';
import { gistOfStep } from '../run/timeline.js';

/** A longer run shows only its last steps at first, though all of its messages. */
const STEPS_AT_FIRST = 100;

type Call = Extract<Step, { kind: 'tool' }>;

/** Only the active run is followed. It stays so once it has ended, so that nothing is drawn anew. */
export function Exchange({ run, isActive }: { run: Run; isActive: boolean }) {
  const [isFollowed, setFollowed] = useState(isActive);
  if (isActive && !isFollowed) setFollowed(true);
  return <div className="stack">{isFollowed ? <Followed listed={run} /> : <Stored run={run} />}</div>;
}

function Followed({ listed }: { listed: Run }) {
  const feed = useFeed(listed.id);
  const run = feed.run ?? listed;
  return (
    <Conversation run={run} steps={feed.steps} error={feed.error}>
      {!hasEnded(run) && run.status !== 'waiting' && <Activity feed={feed} />}
    </Conversation>
  );
}

function Stored({ run }: { run: Run }) {
  const steps = useRead(['steps', run.id, run.status], (client) => client.steps(run.id), { isFixed: true });
  return <Conversation run={run} steps={steps.data ?? []} error={steps.error} />;
}

interface Props {
  run: Run;
  steps: Step[];
  error: Error | null | undefined;
  children?: ReactNode;
}

function Conversation({ run, steps, error, children }: Props) {
  const [isWhole, setWhole] = useState(false);
  const freshness = { isFixed: hasEnded(run), keepsPrevious: true };
  const inputs = useRead(['inputs', run.id, run.status], (client) => client.inputs(run.id), freshness);
  const approvals = useRead(
    ['asked', run.id, run.status],
    (client) => client.all<Approval>('/v1/approvals', { run_id: run.id, limit: 1000 }),
    { ...freshness, on: ['approvals'] },
  );
  const [task = { text: run.task, files: [], images: 0, step: null }, ...later] = inputs.data ?? [];
  const told = steps.filter((step) => isTold(step, run, steps));
  const shown = isWhole ? told : told.slice(-STEPS_AT_FIRST);
  const entries = [
    ...later.map((input, index) => ({
      // A message stands before the reply that first read it.
      place: (input.step ?? Number.MAX_SAFE_INTEGER) - 0.5,
      node: <Message key={`message ${index}`} run={run} input={input} />,
    })),
    ...shown.map((step) => ({
      place: step.step,
      node:
        step.kind === 'model' ? (
          <Markdown key={step.step}>{step.text ?? ''}</Markdown>
        ) : (
          <ToolCall key={step.step} runId={run.id} call={step} approvals={approvals.data ?? []} />
        ),
    })),
    ...(approvals.data ?? []).flatMap((approval) => {
      const call = approval.status === 'pending' ? undefined : callAround(approval, run, steps);
      const isShown = call && (shown.length === told.length || call.step >= (shown[0]?.step ?? 0));
      return isShown
        ? { place: call.step + 0.25, node: <Settled key={approval.id} approval={approval} /> }
        : [];
    }),
  ].sort((a, b) => a.place - b.place);
  const isUnread = ({ place }: { place: number }) => place > (steps.at(-1)?.step ?? 0);
  return (
    <>
      <Message run={run} input={task} />
      {shown.length < told.length && (
        <button className="more" onClick={() => setWhole(true)}>
          Show {count(told.length - shown.length, 'earlier step')}
        </button>
      )}
      {entries.filter((entry) => !isUnread(entry)).map(({ node }) => node)}
      {children}
      {entries.filter(isUnread).map(({ node }) => node)}
      {run.status === 'completed' && <Answer run={run} />}
      <Problem error={error ?? inputs.error ?? approvals.error} />
      <Attention run={run} />
      {run.artifacts.length > 0 && <Artifacts run={run} />}
      <div className="facts">
        {run.status !== 'completed' && <RunBadge run={run} />}
        <Link to={`/runs/${run.id}`}>
          {run.agent} · {count(run.usage.turns, 'turn')} · {costOf(run.usage)}
        </Link>
      </div>
    </>
  );
}

/** Steps in flight are shown as activity, and the last reply as the answer. */
function isTold(step: Step, run: Run, steps: Step[]): boolean {
  if (isOpen(step)) return false;
  if (step.kind === 'tool') return step.caller_step === null;
  const isAnswer = run.status === 'completed' && step === steps.findLast(isTurn);
  return isTurn(step) && Boolean(step.text) && !isAnswer;
}

/** For an approval that a sub-agent or a script asked for: the run's own call within which it did. */
function callAround(
  { run_id, step: asking, created_at }: Approval,
  run: Run,
  steps: Step[],
): Call | undefined {
  const calls = steps.filter((step) => step.kind === 'tool');
  if (run_id === run.id) {
    const caller = calls.find(({ step }) => step === asking)?.caller_step;
    return calls.find(({ step }) => step === caller);
  }
  return (
    calls.find(({ child_run_id }) => child_run_id === run_id) ??
    calls.findLast(({ child_run_id, started_at }) => child_run_id && started_at && started_at <= created_at)
  );
}

const isTurn = (step: Step) => step.kind === 'model' && step.purpose === 'turn';

function Message({ run, input: { text, files, images } }: { run: Run; input: RunInput }) {
  const download = useAction((client, name: string) => saveFile(client, run.id, name, 0));
  return (
    <div className="bubble stack tight">
      <p className="words">{text}</p>
      {files.map((name) => (
        // A run has no files until its turn in the thread has come.
        <button
          key={name}
          className="link"
          disabled={!run.started_at}
          title={`Download ${name}`}
          onClick={() => download.mutate(name)}
        >
          <Paperclip /> <span className="clip">{visible(name)}</span>
        </button>
      ))}
      {images > 0 && <small>The model was shown {count(images, 'image')}.</small>}
      <Problem error={download.error} />
    </div>
  );
}

function Settled({ approval }: { approval: Approval }) {
  const { kind, run_id, step, agent, tool, answer, edited_arguments } = approval;
  if (kind === 'question')
    return (
      <>
        <Markdown>{visible(String(approval.arguments.question))}</Markdown>
        {answer === null ? <small>Nobody answered.</small> : <p className="bubble words">{answer}</p>}
      </>
    );
  const gist = gistOfApproval({ ...approval, arguments: edited_arguments ?? approval.arguments }, 100);
  return (
    <p className="muted words">
      <Link to={`/runs/${run_id}/steps/${step}`}>
        {agent}: {tool}
      </Link>{' '}
      {visible(gist)} · {fullOutcomeOf(approval)}
    </p>
  );
}

function ToolCall({ runId, call, approvals }: { runId: string; call: Call; approvals: Approval[] }) {
  const [isUnfolded, setUnfolded] = useState(false);
  const own = approvals.filter(
    ({ run_id, step, calls }) =>
      run_id === runId && (step === call.step || calls?.some((each) => each.step === call.step)),
  );
  const question = own.find(({ kind }) => kind === 'question');
  if (question) return <Settled approval={question} />;
  return (
    <details className="called" onToggle={({ currentTarget }) => setUnfolded(currentTarget.open)}>
      <summary>
        <b>{nameOfStep(call)}</b> {visible(gistOfStep(call))}{' '}
        {call.status !== 'completed' && <Badge status={call.status} />}
        {own.map((approval) => (
          <small key={approval.id} className="decided">
            {fullOutcomeOf(approval)}
          </small>
        ))}
      </summary>
      {isUnfolded && (
        <div className="stack tight">
          {call.arguments && <Arguments values={call.arguments} />}
          {call.result !== null && <Plain>{call.result}</Plain>}
          <Link to={`/runs/${runId}/steps/${call.step}`}>Step {call.step}</Link>
        </div>
      )}
    </details>
  );
}
