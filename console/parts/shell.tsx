import {
  Activity,
  BookOpen,
  Bot,
  CalendarClock,
  ChartColumn,
  Inbox,
  LogOut,
  MessagesSquare,
  Plus,
} from 'lucide-react';
import type { ReactNode } from 'react';
import { Link, useLocation } from 'wouter';
import { useAction, useInbox } from '../data/queries.js';
import { setToken, useMay, useSession } from '../data/session.js';
import icon from '../icon.svg';
import { Boundary } from './states.js';
import { ThemeButton } from './theme.js';

const SECTIONS = [
  ['/runs', 'Runs', Activity],
  ['/approvals', 'Approvals', Inbox],
  ['/chat', 'Chat', MessagesSquare],
  ['/usage', 'Usage', ChartColumn],
  ['/agents', 'Agents', Bot],
  ['/skills', 'Skills', BookOpen],
  ['/schedules', 'Schedules', CalendarClock],
] as const;

export function Shell({ children }: { children: ReactNode }) {
  const { identity } = useSession();
  const [location] = useLocation();
  const inbox = useInbox();
  const waiting = inbox.data?.length ?? 0;
  const signOut = useAction(
    (client) => client.request('DELETE', '/v1/session'),
    () => {
      setToken(null);
      sessionStorage.clear();
    },
  );
  return (
    <div className="shell">
      <header className="side">
        <Link to="/runs" className="brand">
          <img src={icon} alt="" /> Perdure
        </Link>
        {useMay('submit') && (
          <Link to="/new" className="button primary new">
            <Plus /> New task
          </Link>
        )}
        <nav aria-label="Sections">
          {SECTIONS.map(([to, name, Icon]) => (
            <Link key={to} to={to} aria-current={location.startsWith(to) ? 'page' : undefined}>
              <Icon /> <span className="name">{name}</span>
              {to === '/approvals' && waiting > 0 && (
                <span className="count">
                  {waiting}
                  {inbox.hasNextPage && '+'}
                  <span className="unseen"> waiting</span>
                </span>
              )}
            </Link>
          ))}
        </nav>
        <div className="account">
          <span className="who">
            {identity.key}
            <small>{identity.tenant}</small>
          </span>
          <ThemeButton />
          <button
            className="quiet icon"
            onClick={() => signOut.mutate()}
            aria-label="Sign out"
            title="Sign out"
          >
            <LogOut />
          </button>
        </div>
      </header>
      <main>
        {signOut.isError && (
          <p className="notice bad" role="alert">
            You are still signed in, because the service could not end your session. Try again.
          </p>
        )}
        {inbox.isError && (
          <p className="notice warn offline" role="status">
            The service cannot be reached. What you see may be old; still trying…
          </p>
        )}
        <Boundary key={location.split('/', 3).join('/')}>{children}</Boundary>
      </main>
    </div>
  );
}
