import { Link } from 'wouter';
import { describeTried } from '../../../src/sdk/reports/figures.js';
import { count, usd } from '../../../src/sdk/client/format.js';
import type { BacktestInfo } from '../../../src/sdk/client/index.js';
import { usePages } from '../../data/queries.js';
import { When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More } from '../../parts/states.js';
import { BacktestBadge, leftOut } from './report.js';

export function Backtests() {
  const backtests = usePages<BacktestInfo>('/v1/backtests', { limit: 20 }, { on: ['backtests'] });
  return (
    <Page title="Backtests">
      <p className="muted">
        A backtest does past runs again under a changed agent, and touches nothing outside. To start one,{' '}
        <Link to="/runs">filter the runs</Link> and press Backtest.
      </p>
      <Loaded query={backtests} empty="No backtests yet.">
        {(backtests) => (
          <ul className="list">
            {backtests.map((backtest) => (
              <BacktestRow key={backtest.id} backtest={backtest} />
            ))}
          </ul>
        )}
      </Loaded>
      <More pages={backtests} />
    </Page>
  );
}

function BacktestRow({ backtest }: { backtest: BacktestInfo }) {
  const { id, total, summary, cost_usd, key, created_at } = backtest;
  const differing = summary.changed + summary.failed;
  return (
    <li>
      <Link to={`/backtests/${id}`} className="run-row brief">
        <span className="status">
          <BacktestBadge backtest={backtest} />
        </span>
        <span className="task">
          <span className="clip">{describeTried(backtest)}</span>
          <small className="clip">
            {differing.toLocaleString('en')} of {count(total, 'run')} changed or failed{leftOut(backtest)} ·{' '}
            {usd(cost_usd)} · by {key}
          </small>
        </span>
        <span className="figure when">
          <When at={created_at} />
        </span>
      </Link>
    </li>
  );
}
