import { useEffect, useRef } from 'react';
import { Link } from 'wouter';
import { type Run, hasEnded } from '../../../src/sdk/client/index.js';
import { usePages, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Composer } from '../../parts/composer.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { CancelButton } from '../run/attention.js';
import { Exchange } from './exchange.js';

export function Thread({ id }: { id: string }) {
  const thread = useRead(['thread', id], (client) => client.thread(id));
  const runs = usePages<Run>('/v1/runs', { thread_id: id, limit: 10 });
  const maySend = useMay('submit');
  // Runs that are queued wait behind one that has begun, and the oldest of them is next.
  const live = runs.data?.filter((run) => !hasEnded(run));
  const active = live?.find(({ status }) => status !== 'queued') ?? live?.at(-1);
  const agent = thread.data?.newest?.agent;
  const first = runs.hasNextPage ? undefined : runs.data?.at(-1);
  const origin = first?.replay_of ?? thread.data?.forked_from;
  const turns = useStuckToEnd();
  return (
    <Page
      title={agent ? `Chat with ${agent}` : 'Chat'}
      trail={
        <>
          <Link to="/chat">Chat</Link>
          <code>{id}</code>
        </>
      }
      actions={active && <CancelButton key={active.id} run={active} />}
      isNarrow
    >
      {origin && (
        <p className="muted">
          This chat branched off at <Link to={`/runs/${origin}`}>a run of another</Link>. The agent also knows
          what was said there before.
        </p>
      )}
      <More pages={runs} />
      <div className="turns" ref={turns}>
        <Loaded query={thread}>
          {() => (
            <Loaded query={runs} empty="There are no messages in this thread.">
              {(runs) =>
                runs
                  // A replay in the same thread has taken the place of its original.
                  .filter((run) => !runs.some(({ replay_of }) => replay_of === run.id))
                  .toReversed()
                  .map((run) => <Exchange key={run.id} run={run} isActive={run === active} />)
              }
            </Loaded>
          )}
        </Loaded>
      </div>
      {maySend && thread.data && runs.data && (
        <div className="card docked">
          <Composer label="Message" button="Send" isChat thread={thread.data} steered={active} />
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
