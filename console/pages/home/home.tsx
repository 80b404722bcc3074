// What whoever is on call looks at first.
import { useState } from 'react';
import { Link } from 'wouter';
import { costOf, count, duration, usdLimit } from '../../../src/sdk/client/format.js';
import type { FailureGroup, Overview } from '../../../src/sdk/client/index.js';
import { useTimely } from '../../data/clock.js';
import { addressOfRuns } from '../../data/filters.js';
import { usePages, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Choice } from '../../parts/forms.js';
import { Badge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { WAITED_FOR } from '../runs/filters.js';
import { PauseButton, Pauses } from './pauses.js';

const HOUR_MS = 3_600_000;
const PERIODS = [
  [24, '24 hours'],
  [7 * 24, '7 days'],
  [30 * 24, '30 days'],
] as const;

export function Home() {
  const overview = useRead(['overview'], (client) => client.overview());
  return (
    <Page title="Home" actions={useMay('admin') && <PauseButton />}>
      <Pauses />
      <Loaded query={overview}>
        {(now) => (
          <div className="cards fills">
            <Waits overview={now} />
            <Limits spend={now.spend} />
          </div>
        )}
      </Loaded>
      <Failures />
    </Page>
  );
}

function Waits({ overview: { running, queued, waiting } }: { overview: Overview }) {
  return (
    <section className="card stack" aria-label="Live runs">
      <h2>Live runs</h2>
      <div className="facts">
        <Link to={addressOfRuns({ status: 'running' })}>{running.toLocaleString('en')} running</Link>
        <Link to={addressOfRuns({ status: 'queued' })}>{queued.toLocaleString('en')} queued</Link>
      </div>
      {waiting.length === 0 && <p className="muted">No run is waiting.</p>}
      {waiting.map(({ waiting_for, runs, since }) => (
        <div key={waiting_for} className="between">
          <Link to={waiting_for === 'approval' ? '/approvals' : addressOfRuns({ waiting_for })}>
            {count(runs, 'run')} waiting for {WAITED_FOR[waiting_for]}
          </Link>
          <time dateTime={since} title={`Since ${new Date(since).toLocaleString()}`} className="muted">
            {runs > 1 ? 'the longest for' : 'for'} <Span since={since} />
          </time>
        </div>
      ))}
    </section>
  );
}

const Span = ({ since }: { since: string }) => useTimely(() => spanOf(Date.now() - Date.parse(since)));

function spanOf(ms: number): string {
  if (ms < 60_000) return 'under a minute';
  if (ms < HOUR_MS) return `${Math.floor(ms / 60_000)} min`;
  return ms < 48 * HOUR_MS ? duration(ms) : count(Math.floor(ms / (24 * HOUR_MS)), 'day');
}

const PERIOD_NAMES = { day: 'today', month: 'this month' };

function Limits({ spend }: Pick<Overview, 'spend'>) {
  const allowances = useRead(['allowances'], (client) => client.allowances());
  const figure = (amount: number) => amount.toLocaleString('en', { maximumFractionDigits: 9 });
  return (
    <section className="card stack" aria-label="Spend and allowances">
      <h2>
        Spend and allowances <small>days and months in UTC</small>
      </h2>
      {spend.map(({ period, limit_usd, ...usage }) => (
        <Gauge key={period} name={`Models ${PERIOD_NAMES[period]}`} used={usage.cost_usd} limit={limit_usd}>
          {`${costOf(usage)}${limit_usd === null ? ', with no quota' : ` of ${usdLimit(limit_usd)}`}`}
        </Gauge>
      ))}
      <Loaded query={allowances}>
        {(all) =>
          all.map(
            ({ name, period, limit, used }) =>
              period !== 'run' && (
                <Gauge
                  key={name + period}
                  name={`${name} ${PERIOD_NAMES[period]}`}
                  used={used ?? 0}
                  limit={limit}
                >
                  {`${figure(used ?? 0)} of ${figure(limit)}`}
                </Gauge>
              ),
          )
        }
      </Loaded>
    </section>
  );
}

function Gauge({
  name,
  used,
  limit,
  children,
}: {
  name: string;
  used: number;
  limit: number | null;
  children: string;
}) {
  return (
    <div className="gauge">
      <div className="between">
        <span>{name}</span>
        <span className="figure">{children}</span>
      </div>
      {limit !== null && (
        <meter aria-label={name} value={used} max={limit} low={limit * 0.8} high={limit * 0.99} optimum={0} />
      )}
    </div>
  );
}

function Failures() {
  const [openedAt] = useState(Date.now);
  const [hours, setHours] = useState<number>(24);
  const failed_after = new Date(openedAt - hours * HOUR_MS).toISOString();
  const groups = usePages<FailureGroup>('/v1/failures', { failed_after, limit: 20 });
  return (
    <section className="stack" aria-label="Failures">
      <div className="between">
        <h2>Failures</h2>
        <Choice label="Period" options={PERIODS} value={hours} onChange={setHours} />
      </div>
      <Loaded query={groups} empty="Nothing has failed in this time.">
        {(groups) => (
          <ul className="list">
            {groups.map((group) => (
              <FailureRow key={group.id} group={group} since={failed_after} />
            ))}
          </ul>
        )}
      </Loaded>
      <More pages={groups} />
    </section>
  );
}

function FailureRow({ group, since }: { group: FailureGroup; since: string }) {
  const { kind, agent, code, tool, message, runs, last_at } = group;
  const cause = kind === 'run' ? { error_code: code } : {};
  return (
    <li>
      <Link
        to={addressOfRuns({ agent, ...cause, failed_tool: tool ?? undefined, failed_after: since })}
        className="run-row brief"
      >
        <span className="status">
          <Badge status={kind === 'run' ? 'failed' : 'changed'}>
            {kind === 'run' ? `${count(runs, 'run')} failed` : `${count(group.count, 'call')} failed`}
          </Badge>
        </span>
        <span className="task">
          <span className="clip" title={message}>
            {message}
          </span>
          <small className="clip">
            {[agent, tool, code, kind === 'call' && `in ${count(runs, 'run')}`].filter(Boolean).join(' · ')}
          </small>
        </span>
        <span className="figure when">
          <When at={last_at} />
        </span>
      </Link>
    </li>
  );
}
