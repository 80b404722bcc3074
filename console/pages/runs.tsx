import { Link, useLocation } from 'wouter';
import { count, elapsed, costOf } from '../../src/sdk/client/format.js';
import type { Run } from '../../src/sdk/client/index.js';
import { POLL_MS, useAgents, usePages } from '../data/queries.js';
import { useMay } from '../data/session.js';
import { Choice } from '../parts/forms.js';
import { RunBadge, When } from '../parts/labels.js';
import { Page } from '../parts/page.js';
import { Loaded, More } from '../parts/states.js';

const STATUSES = [
  [undefined, 'All'],
  ['running', 'Running'],
  ['waiting', 'Waiting'],
  ['failed', 'Failed'],
  ['completed', 'Completed'],
] as const;

/** The filters are in the address, so that Back and a reload keep them. */
function addressOf(agent: string | undefined, status: string | undefined): string {
  if (agent) return `/runs/of/${agent}/${status ?? ''}`;
  return status ? `/runs/is/${status}` : '/runs';
}

export function Runs({ agent, status }: { agent?: string; status?: string }) {
  const [, navigate] = useLocation();
  const agents = useAgents().data ?? [];
  const runs = usePages<Run>('/v1/runs', { status, agent, limit: 50 }, { refetchInterval: POLL_MS });
  const first = <>No runs yet. {useMay('submit') && <Link to="/new">Start the first</Link>}</>;
  return (
    <Page title="Runs">
      <div className="row">
        <Choice<string | undefined>
          label="Status"
          options={STATUSES}
          value={status}
          onChange={(to) => navigate(addressOf(agent, to))}
        />
        <select
          aria-label="Agent"
          value={agent ?? ''}
          onChange={({ target }) => navigate(addressOf(target.value, status))}
        >
          <option value="">Every agent</option>
          {agents.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
      </div>
      <Loaded query={runs} empty={status || agent ? 'No run matches.' : first}>
        {(runs) => <RunList runs={runs} to={({ id }) => `/runs/${id}`} />}
      </Loaded>
      <More pages={runs} />
    </Page>
  );
}

export function RunList({ runs, to }: { runs: Run[]; to: (run: Run) => string }) {
  return (
    <ul className="list">
      {runs.map((run) => (
        <li key={run.id}>
          <Link to={to(run)} className="run-row">
            <span className="status">
              <RunBadge run={run} />
            </span>
            <span className="task">
              <span className="clip">{run.task || run.id}</span>
              <small className="clip">
                {[
                  run.agent,
                  run.replay_of && 'a replay',
                  run.usage.turns > 0 && count(run.usage.turns, 'turn'),
                  run.error?.message,
                ]
                  .filter(Boolean)
                  .join(' · ')}
              </small>
            </span>
            <span className="figure took">{elapsed(run)}</span>
            <span className="figure">{costOf(run.usage)}</span>
            <span className="figure when">
              <When at={run.created_at} />
            </span>
          </Link>
        </li>
      ))}
    </ul>
  );
}
