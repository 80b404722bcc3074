import { Bot, Folder, RotateCcw, X } from 'lucide-react';
import { type ReactNode, useEffect, useRef, useState } from 'react';
import { Link } from 'wouter';
import { asText, count, elapsed, costOf, nameOfStep } from '../../../src/sdk/client/format.js';
import { path } from '../../../src/sdk/client/http.js';
import { type Run, type Step, hasEnded } from '../../../src/sdk/client/index.js';
import { save } from '../../data/download.js';
import { isOpen } from '../../data/feed.js';
import { useAction, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Choice } from '../../parts/forms.js';
import { Badge } from '../../parts/labels.js';
import { Loaded, Problem } from '../../parts/states.js';
import { Arguments, Markdown, Plain } from '../../parts/text.js';
import { Changes } from './files.js';
import { ReplayDialog } from './replay.js';
import type { TokenUsage } from '../../../src/domain/money.js';

type Of<Kind> = Extract<Step, { kind: Kind }>;

const Part = ({ title, children }: { title: string; children: ReactNode }) => (
  <div className="stack tight">
    <h3>{title}</h3>
    {children}
  </div>
);

export function StepDetail({ run, step, live }: { run: Run; step: Step; live?: string }) {
  const [isReplaying, setReplaying] = useState(false);
  const mayReplay = useMay('submit') && hasEnded(run) && !run.parent_run_id;
  const head = useRef<HTMLDivElement>(null);
  // On a narrow screen, the list that it was chosen from is below it.
  useEffect(() => void head.current?.scrollIntoView({ block: 'nearest' }), []);
  return (
    <section className="detail stack" aria-label={`Step ${step.step}`}>
      <div className="detail-head" ref={head}>
        <h2>
          Step {step.step}: {nameOfStep(step)}
        </h2>
        <Link to={`/runs/${run.id}`} className="button quiet icon" aria-label="Close the step">
          <X />
        </Link>
      </div>
      <div className="facts">
        <Badge status={step.status} />
        {step.kind === 'tool' && step.verdict && (
          <span title={step.verdict_reason ?? undefined}>verdict in a real run: {step.verdict}</span>
        )}
        {step.reused && <span>taken from the original run</span>}
        {step.started_at && <span>{new Date(step.started_at).toLocaleTimeString()}</span>}
        {elapsed(step) && <span>{elapsed(step)}</span>}
        {step.kind === 'model' && <span>{costOf(step)}</span>}
        {step.kind === 'model' && <Tokens step={step} />}
        {step.attempts > 1 && <span>{count(step.attempts, 'attempt')}</span>}
        {step.caller_step && (
          <Link to={`/runs/${run.id}/steps/${step.caller_step}`}>called by step {step.caller_step}</Link>
        )}
      </div>
      <div className="row">
        {mayReplay && (
          <button onClick={() => setReplaying(true)}>
            <RotateCcw /> Replay from here
          </button>
        )}
        {!isOpen(step) && (
          <Link to={`/runs/${run.id}/files/${step.step}`} className="button">
            <Folder /> Files after it
          </Link>
        )}
        {step.kind === 'tool' && step.child_run_id && (
          <Link to={`/runs/${step.child_run_id}`} className="button">
            <Bot /> Its sub-agent
          </Link>
        )}
      </div>
      {step.kind === 'model' ? (
        <ModelCall run={run} step={step} live={live} />
      ) : (
        <ToolCall run={run} step={step} live={live} />
      )}
      {isReplaying && <ReplayDialog run={run} from={step.step} onClose={() => setReplaying(false)} />}
    </section>
  );
}

function Tokens({ step }: { step: Of<'model'> }) {
  const usage = step.reply?.usage as TokenUsage | undefined;
  if (!usage) return null;
  const { fresh_input, cached_input, cache_write, output } = usage;
  return (
    <span>
      {count(fresh_input + cached_input + cache_write, 'token')} in
      {cached_input > 0 && ` (${cached_input} cached)`}, {output.toLocaleString('en')} out
    </span>
  );
}

const VIEWS = [
  ['turn', 'This turn'],
  ['prompt', 'What the model saw'],
  ['body', 'Raw request'],
  ['reply', 'Raw reply'],
] as const;

function ModelCall({ run, step, live }: { run: Run; step: Of<'model'>; live?: string }) {
  const [view, setView] = useState<(typeof VIEWS)[number][0]>('turn');
  const calls = (step.reply?.calls ?? []) as { name: string; arguments: string }[];
  const text = step.text ?? live;
  return (
    <>
      <Choice label="View" options={VIEWS} value={view} onChange={setView} />
      {view === 'turn' && (
        <>
          {step.messages.length > 0 && (
            <Part title="New to the model">
              {step.messages.map((text, index) => (
                <p key={index} className="words said" tabIndex={0}>
                  {text}
                </p>
              ))}
            </Part>
          )}
          {text && (
            <Part title="Reply">
              <Markdown>{text}</Markdown>
            </Part>
          )}
          {calls.map((call, index) => (
            <Part key={index} title={`Calls ${call.name}`}>
              <Plain>{call.arguments}</Plain>
            </Part>
          ))}
          {step.error && <p className="notice bad words">{step.error.message}</p>}
        </>
      )}
      {(view === 'prompt' || view === 'body') && (
        <SentRequest runId={run.id} step={step.step} isRaw={view === 'body'} />
      )}
      {view === 'reply' &&
        (step.reply ? <Plain>{asText(step.reply)}</Plain> : <p className="muted">It has no reply.</p>)}
    </>
  );
}

function SentRequest({ runId, step, isRaw }: { runId: string; step: number; isRaw: boolean }) {
  const request = useRead(['request', runId, step], (client) => client.modelRequest(runId, step), { on: [] });
  return (
    <Loaded query={request}>
      {({ body, instructions, tools, messages }) =>
        isRaw ? (
          body ? (
            <Plain>{asText(body)}</Plain>
          ) : (
            <p className="muted">Its provider is no longer in the config.</p>
          )
        ) : (
          <>
            <Part title="Instructions">
              <Plain>{instructions}</Plain>
            </Part>
            <details>
              <summary>
                {count(tools.length, 'tool')}
                {tools.length > 0 && `: ${tools.map(({ name }) => name).join(', ')}`}
              </summary>
              <Plain>{asText(tools)}</Plain>
            </details>
            {messages.map(({ role, text, calls = [], images }, index) => (
              <Part key={index} title={images ? `${role}, with ${count(images, 'image')}` : role}>
                <Plain>
                  {[text, ...calls.map((call) => `→ ${call.name} ${call.arguments}`)]
                    .filter(Boolean)
                    .join('\n')}
                </Plain>
              </Part>
            ))}
          </>
        )
      }
    </Loaded>
  );
}

function ToolCall({ run, step, live }: { run: Run; step: Of<'tool'>; live?: string }) {
  const whole = useAction(async (client) =>
    save(
      `${run.id}-${step.step}.txt`,
      await (await client.send('GET', path`/v1/runs/${run.id}/steps/${step.step}/result`)).blob(),
    ),
  );
  return (
    <>
      <Part title="Arguments">
        {step.arguments ? (
          <Arguments values={step.arguments} />
        ) : (
          <p className="muted">They were not valid.</p>
        )}
      </Part>
      {step.result === null ? (
        live && (
          <Part title="Output so far">
            <Plain isTail>{live}</Plain>
          </Part>
        )
      ) : (
        <Part title="Result">
          <Plain>{step.result}</Plain>
          {step.result_cut && (
            <button className="link" onClick={() => whole.mutate()}>
              The model saw it cut. Download all of it
            </button>
          )}
          <Problem error={whole.error} />
        </Part>
      )}
      {step.snapshot && (
        <Part title="Changes to the files">
          <Changes runId={run.id} from={step.step - 1} step={step.step} />
        </Part>
      )}
    </>
  );
}
