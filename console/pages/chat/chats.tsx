import { Link, useLocation } from 'wouter';
import { count, standingOf } from '../../../src/sdk/client/format.js';
import type { Thread } from '../../../src/sdk/client/index.js';
import { usePages } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Composer } from '../../parts/composer.js';
import { Choice } from '../../parts/forms.js';
import { Badge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';

const KINDS = [
  [false, 'Chats'],
  [true, 'All threads'],
] as const;

export function Chats({ isAll = false }: { isAll?: boolean }) {
  const [, navigate] = useLocation();
  const threads = usePages<Thread>('/v1/threads', { chat: !isAll, limit: 30 });
  return (
    <Page title="Chat" isNarrow>
      {useMay('submit') && (
        <div className="card">
          <Composer
            label="Message"
            button="Send"
            isChat
            onSent={(run) => navigate(`/chat/${run.thread_id}`)}
          />
        </div>
      )}
      <Choice
        label="Threads"
        options={KINDS}
        value={isAll}
        onChange={(to) => navigate(to ? '/chat/all' : '/chat', { replace: true })}
      />
      <Loaded query={threads} empty={isAll ? 'No threads yet.' : 'No chats yet.'}>
        {(threads) => (
          <ul className="list">
            {threads.map((thread) => (
              <ThreadRow key={thread.id} thread={thread} />
            ))}
          </ul>
        )}
      </Loaded>
      <More pages={threads} />
    </Page>
  );
}

function ThreadRow({ thread: { id, title, runs, newest, created_at } }: { thread: Thread }) {
  return (
    <li>
      <Link to={`/chat/${id}`} className="run-row brief">
        <span className="status">{newest && <Badge status={newest.status}>{standingOf(newest)}</Badge>}</span>
        <span className="task">
          <span className="clip">{title ?? 'An empty thread'}</span>
          <small className="clip">{newest && `${newest.agent} · ${count(runs, 'run')}`}</small>
        </span>
        <span className="figure when">
          <When at={newest?.created_at ?? created_at} />
        </span>
      </Link>
    </li>
  );
}
