import {
  Activity,
  BookOpen,
  Bot,
  CalendarClock,
  ChartColumn,
  Ellipsis,
  FlaskConical,
  House,
  Inbox,
  KeyRound,
  LogOut,
  MessagesSquare,
  Plus,
} from 'lucide-react';
import type { ReactNode } from 'react';
import { Link, useLocation } from 'wouter';
import { forgetDrafts } from '../data/drafts.js';
import { useAction, useInbox } from '../data/queries.js';
import { setToken, useMay, useSession } from '../data/session.js';
import icon from '../icon.svg';
import { Page } from './page.js';
import { Boundary } from './states.js';
import { ThemeButton } from './theme.js';

const SECTIONS = [
  ['/', 'Home', House],
  ['/runs', 'Runs', Activity],
  ['/approvals', 'Approvals', Inbox],
  ['/chat', 'Chat', MessagesSquare],
  ['/backtests', 'Backtests', FlaskConical],
  ['/usage', 'Usage', ChartColumn],
  ['/agents', 'Agents', Bot],
  ['/skills', 'Skills', BookOpen],
  ['/schedules', 'Schedules', CalendarClock],
  ['/keys', 'Keys', KeyRound],
] as const;

/** A phone's bar has room for this many sections. The rest are on a page of their own. */
const IN_THE_BAR = 4;

function useSections() {
  const isAdmin = useMay('admin');
  return SECTIONS.filter(([to]) => to !== '/keys' || isAdmin);
}

export function MoreSections() {
  return (
    <Page title="More" isNarrow>
      <ul className="list">
        {useSections()
          .slice(IN_THE_BAR)
          .map(([to, name, Icon]) => (
            <li key={to}>
              <Link to={to} className="row pad">
                <Icon /> {name}
              </Link>
            </li>
          ))}
      </ul>
    </Page>
  );
}

export function Shell({ children }: { children: ReactNode }) {
  const { identity, isCutOff } = useSession();
  const [location] = useLocation();
  const waiting = useInbox().data?.pending ?? 0;
  const signOut = useAction(
    (client) => client.request('DELETE', '/v1/session'),
    () => {
      setToken(null);
      forgetDrafts();
    },
  );
  return (
    <div className="shell">
      <header className="side">
        <Link to="/" className="brand">
          <img src={icon} alt="" /> Perdure
        </Link>
        {useMay('submit') && (
          <Link to="/new" className="button primary new">
            <Plus /> New task
          </Link>
        )}
        <nav aria-label="Sections">
          {useSections().map(([to, name, Icon], index) => (
            <Link
              key={to}
              to={to}
              className={index < IN_THE_BAR ? undefined : 'when-wide'}
              aria-current={`/${location.split('/')[1]}` === to ? 'page' : undefined}
            >
              <Icon /> <span className="name">{name}</span>
              {to === '/approvals' && waiting > 0 && (
                <span className="count">
                  {waiting.toLocaleString('en')}
                  <span className="unseen"> waiting</span>
                </span>
              )}
            </Link>
          ))}
          <Link to="/more" className="when-narrow" aria-current={location === '/more' ? 'page' : undefined}>
            <Ellipsis /> <span className="name">More</span>
          </Link>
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
        {isCutOff && (
          <p className="notice warn offline" role="status">
            The service cannot be reached. What you see may be old; still trying…
          </p>
        )}
        {/* A list is the same page whatever its filters. */}
        <Boundary
          key={location
            .replace(/\/where\/.*/s, '')
            .split('/', 3)
            .join('/')}
        >
          {children}
        </Boundary>
      </main>
    </div>
  );
}
