import { Download } from 'lucide-react';
import { Link } from 'wouter';
import { MAX_LISTED_FILES } from '../../../src/domain/listed.js';
import { gistOf, nameOfStep } from '../../../src/sdk/client/format.js';
import { path } from '../../../src/sdk/client/http.js';
import { type Run, type RunEvent, hasEnded } from '../../../src/sdk/client/index.js';
import { saveFile } from '../../data/download.js';
import { useDraft } from '../../data/drafts.js';
import { type Feed } from '../../data/feed.js';
import { useAction, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Field, Form } from '../../parts/forms.js';
import { bytes } from '../../parts/labels.js';
import { Problem } from '../../parts/states.js';
import { Arguments, Markdown, Plain } from '../../parts/text.js';
import { Answer } from './answer.js';
import { RunFeedback } from './feedback.js';

const SHOWN_AT_ONCE = 5;

/** Beside the steps, while none is chosen. */
export function Overview({ run, feed }: { run: Run; feed: Feed }) {
  const inputs = useRead(['inputs', run.id], (client) => client.inputs(run.id));
  const warnings = useRead(['warnings', run.id, run.status], (client) =>
    client.request<{ data: Extract<RunEvent, { type: 'warning' }>[] }>(
      'GET',
      path`/v1/runs/${run.id}/events`,
      { query: { type: 'warning', limit: 20 } },
    ),
  );
  const maySteer = useMay('submit');
  return (
    <section className="detail stack" aria-label="Overview">
      <h2>Task</h2>
      {inputs.data?.map(({ text }, index) => (
        <p key={index} className="words said" tabIndex={0}>
          {text}
        </p>
      ))}
      {Object.keys(run.metadata).length > 0 && <Arguments values={run.metadata} />}
      {warnings.data?.data.map(({ id, data }) => (
        <p key={id} className="notice warn">
          Step {data.step}: {data.message}
        </p>
      ))}
      {run.status === 'completed' && (
        <>
          <h2>Answer</h2>
          <Answer run={run} />
        </>
      )}
      {run.artifacts.length > 0 && (
        <>
          <h2>Files it made or changed</h2>
          <Artifacts run={run} />
        </>
      )}
      {(run.status === 'running' || run.status === 'queued') && (
        <>
          <h2>Now</h2>
          <Activity feed={feed} />
        </>
      )}
      {maySteer && <Steer run={run} />}
      {!run.parent_run_id && !run.rehearsal && (hasEnded(run) || run.score !== null) && (
        <RunFeedback run={run} />
      )}
    </section>
  );
}

/** The tokens and the tool output of the steps in flight. */
export function Activity({ feed: { run, steps, live } }: { feed: Feed }) {
  const running = steps.filter(({ status }) => status === 'running').slice(-SHOWN_AT_ONCE);
  if (running.length === 0)
    return (
      <p className="loading inline">{run?.status === 'queued' ? 'Waiting for its turn…' : 'Working…'}</p>
    );
  return running.map((step) => {
    const text = live.get(step.step);
    if (step.kind === 'model')
      return text ? (
        <Markdown key={step.step}>{text}</Markdown>
      ) : (
        <p key={step.step} className="loading inline">
          Asking {step.name}…
        </p>
      );
    return (
      <div key={step.step} className="stack tight">
        <p className="loading inline">
          <b>{nameOfStep(step)}</b> {!step.title && <span className="clip">{gistOf(step.arguments)}</span>}
        </p>
        {text && <Plain isTail>{text}</Plain>}
      </div>
    );
  });
}

export function Artifacts({ run }: { run: Run }) {
  const download = useAction((client, name: string) => saveFile(client, run.id, name));
  return (
    <>
      <div className="row">
        {run.artifacts
          .filter(({ type }) => type === 'file')
          .map(({ path, size }) => (
            <button key={path} onClick={() => download.mutate(path)} aria-label={`Download ${path}`}>
              <Download /> <span className="clip">{path}</span> <small>{bytes(size)}</small>
            </button>
          ))}
        {run.artifacts.length >= MAX_LISTED_FILES && (
          <Link to={`/runs/${run.id}/files`}>These are the first {MAX_LISTED_FILES}. See all the files</Link>
        )}
      </div>
      <Problem error={download.error} />
    </>
  );
}

function Steer({ run }: { run: Run }) {
  const draft = useDraft(run.id);
  const steer = useAction(
    (client, input: string) => client.steer(run.id, input),
    (_run, input) => draft.dropSent(input),
  );
  if (hasEnded(run))
    return (
      draft.text !== '' &&
      !steer.isPending && (
        <div className="notice warn" role="status">
          <div>
            <strong>The run ended while you were writing this</strong>
            <p className="words">{draft.text}</p>
          </div>
          <button onClick={() => draft.write('')}>Discard</button>
        </div>
      )
    );
  return (
    <Form action={{ ...steer, mutate: () => steer.mutate(draft.text) }} label="Send">
      <Field label="Steer" hint="the model sees it at its next turn">
        <textarea rows={2} required value={draft.text} onChange={({ target }) => draft.write(target.value)} />
      </Field>
    </Form>
  );
}
