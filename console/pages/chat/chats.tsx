import { useLocation } from 'wouter';
import type { Run } from '../../../src/sdk/client/index.js';
import { usePages } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Composer } from '../../parts/composer.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { RunList } from '../runs.js';

export function Chats() {
  const [, navigate] = useLocation();
  const runs = usePages<Run>('/v1/runs', { limit: 30 });
  const toThread = ({ thread_id }: Run) => `/chat/${thread_id}`;
  return (
    <Page title="Chat" isNarrow>
      {useMay('submit') && (
        <div className="card">
          <Composer label="Message" button="Send" onSent={(run) => navigate(toThread(run))} />
        </div>
      )}
      <h2>Recent threads</h2>
      <Loaded query={runs} empty="No threads yet.">
        {(runs) => (
          <RunList
            runs={runs.filter(
              (run, index) => runs.findIndex(({ thread_id }) => thread_id === run.thread_id) === index,
            )}
            to={toThread}
          />
        )}
      </Loaded>
      <More pages={runs} />
    </Page>
  );
}
