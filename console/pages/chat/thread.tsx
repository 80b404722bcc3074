import { useQueryClient } from '@tanstack/react-query';
import { useEffect, useRef } from 'react';
import { Link } from 'wouter';
import { count, costOf, nameOfStep } from '../../../src/sdk/client/format.js';
import { path } from '../../../src/sdk/client/http.js';
import { type Run, hasEnded } from '../../../src/sdk/client/index.js';
import { isOpen, useFeed } from '../../data/feed.js';
import { POLL_MS, usePages, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Composer } from '../../parts/composer.js';
import { RunBadge } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { Markdown } from '../../parts/text.js';
import { Answer } from '../run/answer.js';
import { Attention, CancelButton } from '../run/attention.js';
import { Activity, Artifacts } from '../run/overview.js';
import { gistOfStep } from '../run/timeline.js';

const RECENT_STEPS = 6;

export function Thread({ id }: { id: string }) {
  const runs = usePages<Run>('/v1/runs', { thread_id: id, limit: 20 }, { refetchInterval: POLL_MS });
  const maySend = useMay('submit');
  // The oldest that is live has the thread; the rest wait behind it.
  const active = runs.data?.findLast((run) => !hasEnded(run));
  const latest = runs.data?.[0];
  const turns = useStuckToEnd();
  return (
    <Page
      title={latest ? `Chat with ${latest.agent}` : 'Chat'}
      trail={
        <>
          <Link to="/chat">Chat</Link>
          <code>{id}</code>
        </>
      }
      actions={active && <CancelButton run={active} />}
      isNarrow
    >
      <More pages={runs} />
      <div className="turns" ref={turns}>
        <Loaded query={runs} empty="There are no messages in this thread.">
          {(runs) =>
            runs.toReversed().map((run) => (
              <div key={run.id} className="stack">
                <Inputs run={run} />
                {run === active ? <LiveTurn id={run.id} /> : <PastTurn run={run} />}
              </div>
            ))
          }
        </Loaded>
      </div>
      {maySend && latest && (
        <div className="card docked">
          <Composer
            label={active ? 'Steer the run' : 'Message'}
            button="Send"
            agent={latest.agent}
            threadId={id}
            steered={active}
          />
        </div>
      )}
    </Page>
  );
}

/** The page follows what is added, unless the reader has scrolled away from its end. */
function useStuckToEnd() {
  const element = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const page = document.documentElement;
    let height = 0;
    const observer = new ResizeObserver(() => {
      if (scrollY + innerHeight >= height - 80) scrollTo(0, page.scrollHeight);
      height = page.scrollHeight;
    });
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return element;
}

function Inputs({ run }: { run: Run }) {
  const inputs = useRead(['inputs', run.id], (client) =>
    client.all<{ text: string }>(path`/v1/runs/${run.id}/messages`),
  );
  return (inputs.data ?? [{ text: run.task }]).map(({ text }, index) => (
    <p key={index} className="bubble words">
      {text}
    </p>
  ));
}

function PastTurn({ run }: { run: Run }) {
  return (
    <>
      {run.status === 'completed' && <Answer run={run} />}
      <Attention run={run} />
      {run.artifacts.length > 0 && <Artifacts run={run} />}
      <Footer run={run} />
    </>
  );
}

function LiveTurn({ id }: { id: string }) {
  const feed = useFeed(id);
  const { run, steps } = feed;
  const cache = useQueryClient();
  const isOver = run && hasEnded(run);
  useEffect(() => void (isOver && cache.invalidateQueries({ queryKey: ['/v1/runs'] })), [cache, isOver]);
  if (!run) return <Activity feed={feed} />;
  if (isOver) return <PastTurn run={run} />;
  return (
    <>
      {steps
        .filter((step) => !isOpen(step))
        .slice(-RECENT_STEPS)
        .map((step) =>
          step.kind === 'tool' ? (
            <Link key={step.step} to={`/runs/${id}/steps/${step.step}`} className="called clip">
              <b>{nameOfStep(step)}</b> {gistOfStep(step)}
            </Link>
          ) : (
            step.purpose === 'turn' && step.text && <Markdown key={step.step}>{step.text}</Markdown>
          ),
        )}
      {run.status !== 'waiting' && <Activity feed={feed} />}
      <Attention run={run} />
      <Footer run={run} />
    </>
  );
}

function Footer({ run }: { run: Run }) {
  return (
    <div className="facts">
      {run.status !== 'completed' && <RunBadge run={run} />}
      <Link to={`/runs/${run.id}`}>
        {count(run.usage.turns, 'turn')} · {costOf(run.usage)}
      </Link>
    </div>
  );
}
