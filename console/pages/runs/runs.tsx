import { useState } from 'react';
import { Link } from 'wouter';
import { count, elapsed, costOf } from '../../../src/sdk/client/format.js';
import type { Run } from '../../../src/sdk/client/index.js';
import { type Filters, addressOfRuns, bodyOf, entriesOf, useFilters } from '../../data/filters.js';
import { usePages } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { RunBadge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { StartBacktest } from '../backtests/start.js';
import { CancelMany, ReplayMany } from './bulk.js';
import { DecideMany } from './decide.js';
import { FilterBar } from './filters.js';

export function Runs() {
  const [filters, setFilters] = useFilters();
  const runs = usePages<Run>('/v1/runs', { ...filters, limit: 50 });
  const first = <>No runs yet. {useMay('submit') && <Link to="/new">Start the first</Link>}</>;
  return (
    <Page title="Runs" actions={<ManyRuns filters={filters} />}>
      <FilterBar filters={filters} onChange={setFilters} />
      <Loaded query={runs} empty={entriesOf(filters).length > 0 ? 'No run matches.' : first}>
        {(runs) => <RunList runs={runs} />}
      </Loaded>
      <More pages={runs} />
    </Page>
  );
}

/** What can be done to all the runs that match. Each shows them first. */
function ManyRuns({ filters }: { filters: Filters }) {
  // Back changes the filters under an open dialog, whose preview or estimate would then be of other runs.
  const [dialog, setDialog] = useState<{ name?: string; at: string }>();
  const at = addressOfRuns(filters);
  if (dialog && dialog.at !== at) setDialog(undefined);
  const [opened, open] = [dialog?.name, (name?: string) => setDialog({ name, at })];
  const props = { filter: bodyOf(filters), onClose: () => open(undefined) };
  const [maySubmit, mayApprove] = [useMay('submit'), useMay('approve')];
  const areRoots = !filters.parent_run_id;
  const offered = [
    mayApprove && areRoots && 'Decide',
    maySubmit && 'Cancel',
    maySubmit && areRoots && 'Replay',
    maySubmit && areRoots && !filters.rehearsal && 'Backtest',
  ].filter((name) => name !== false);
  return (
    <>
      {offered.map((name) => (
        <button key={name} title={`${name} all that match`} onClick={() => open(name)}>
          {name}…
        </button>
      ))}
      {opened === 'Decide' && <DecideMany {...props} />}
      {opened === 'Cancel' && <CancelMany {...props} />}
      {opened === 'Replay' && <ReplayMany {...props} />}
      {opened === 'Backtest' && <StartBacktest filters={filters} onClose={props.onClose} />}
    </>
  );
}

function RunList({ runs }: { runs: Run[] }) {
  return (
    <ul className="list">
      {runs.map((run) => (
        <li key={run.id}>
          <Link to={`/runs/${run.id}`} className="run-row">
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
                  run.score !== null && `rated ${run.score >= 0.5 ? 'good' : 'bad'}`,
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
