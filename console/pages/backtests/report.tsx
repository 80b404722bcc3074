import { useInfiniteQuery } from '@tanstack/react-query';
import { useState } from 'react';
import { Link, useLocation } from 'wouter';
import { describeTried, figuresOf } from '../../../src/sdk/reports/figures.js';
import { findingsOf, groupFindings, trendsOf } from '../../../src/sdk/reports/findings.js';
import { count, usdLimit, usd, visible } from '../../../src/sdk/client/format.js';
import type { Backtest, BacktestInfo, BacktestRun } from '../../../src/sdk/client/index.js';
import { useAction, useRead } from '../../data/queries.js';
import { useClient, useMay } from '../../data/session.js';
import { Choice, Dialog, type Fields, Form } from '../../parts/forms.js';
import { Badge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More, isRefusal } from '../../parts/states.js';

const VERDICTS = ['changed', 'failed', 'same', 'not_run'] as const;
type Verdict = (typeof VERDICTS)[number];
const GROUPS_SHOWN = 10;

export const wordsOfVerdict = (verdict: string | null) => verdict?.replace('_', ' ') ?? 'under way';

export const leftOut = ({ summary: { not_run } }: BacktestInfo) =>
  not_run > 0 ? `, and ${not_run.toLocaleString('en')} not run` : '';

/** One that ended without trying all of its runs must not read as a pass. */
export function BacktestBadge({ backtest: { status, summary } }: { backtest: BacktestInfo }) {
  return <Badge status={status === 'completed' && summary.not_run > 0 ? 'incomplete' : status} />;
}

export function BacktestPage({ id, verdict: asked }: { id: string; verdict?: string }) {
  const [, navigate] = useLocation();
  const report = useRead(['backtest', id], (client) => client.backtest(id, { limit: 0 }), {
    on: ['backtests'],
  });
  const verdict =
    VERDICTS.find((each) => each === asked) ??
    VERDICTS.find((each) => report.data?.summary[each]) ??
    'changed';
  return (
    <Page
      title={report.data ? `Backtest of ${describeTried(report.data)}` : 'Backtest'}
      trail={
        <>
          <Link to="/backtests">Backtests</Link>
          <code>{id}</code>
        </>
      }
      actions={
        useMay('submit') && report.data && !isRefusal(report.error) && <StopOrDelete backtest={report.data} />
      }
    >
      <Loaded query={report}>
        {(backtest) => (
          <>
            <Summary backtest={backtest} />
            <Choice
              label="Verdict"
              options={VERDICTS.map(
                (each) => [each, `${backtest.summary[each]} ${wordsOfVerdict(each)}`] as const,
              )}
              value={verdict}
              onChange={(to) => navigate(`/backtests/${id}/${to}`, { replace: true })}
            />
            <Trials id={id} verdict={verdict} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Summary({ backtest }: { backtest: Backtest }) {
  const { summary, total, cost_usd, budget, key, instructions, created_at } = backtest;
  const done = VERDICTS.reduce((sum, each) => sum + summary[each], 0);
  const figures = Object.entries(figuresOf(backtest)).filter(([, sentences]) => sentences.length > 0);
  return (
    <section className="card stack" aria-label="Summary">
      <div className="facts">
        <BacktestBadge backtest={backtest} />
        <span role="status">
          {(done - summary.not_run).toLocaleString('en')} of {count(total, 'run')} done{leftOut(backtest)}
        </span>
        <span>
          {usd(cost_usd)} of {usdLimit(budget.max_usd)}
        </span>
        <span>
          by {key}, <When at={created_at} />
        </span>
      </div>
      <div className="shares" aria-hidden>
        {VERDICTS.map((each) => (
          <span key={each} className={each} style={{ width: `${(100 * summary[each]) / (total || 1)}%` }} />
        ))}
      </div>
      {instructions && (
        <p className="words said" tabIndex={0}>
          {instructions}
        </p>
      )}
      {figures.map(([heading, sentences]) => (
        <p key={heading}>
          <b>{heading}:</b> {sentences.join(' ')}
        </p>
      ))}
    </section>
  );
}

function Trials({ id, verdict }: { id: string; verdict: Verdict }) {
  const client = useClient();
  const trials = useInfiniteQuery({
    queryKey: ['trials', id, verdict],
    queryFn: ({ pageParam: cursor }) => client.backtest(id, { verdict, cursor, limit: 200 }),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor,
    select: ({ pages }) => pages.flatMap((page) => page.runs),
    meta: { on: ['backtests'] },
  });
  return (
    <>
      <Loaded query={trials} empty="No run has this verdict.">
        {(runs) => (
          <>
            <Groups
              title={verdict === 'not_run' ? 'Why they were not run' : 'What differs'}
              runs={runs}
              isPart={trials.hasNextPage}
            />
            <ul className="list" aria-label="Runs">
              {runs.map((run) => (
                <TrialRow key={run.run_id} id={id} run={run} />
              ))}
            </ul>
          </>
        )}
      </Loaded>
      <More pages={trials} />
    </>
  );
}

function Groups({ title, runs, isPart }: { title: string; runs: BacktestRun[]; isPart: boolean }) {
  const groups = groupFindings(runs);
  if (groups.length === 0) return null;
  return (
    <section className="card stack tight" aria-label={title}>
      <h2>
        {title} {isPart && <small>in the first {count(runs.length, 'run')}</small>}
      </h2>
      {groups.slice(0, GROUPS_SHOWN).map((group) => (
        <p key={group.topic + group.title} className="words">
          {visible(group.title)}
          <br />
          <small>{visible([count(group.runs.size, 'run'), ...trendsOf(group)].join(' · '))}</small>
        </p>
      ))}
      {groups.length > GROUPS_SHOWN && (
        <small>And {count(groups.length - GROUPS_SHOWN, 'rarer difference')}.</small>
      )}
    </section>
  );
}

function TrialRow({ id, run }: { id: string; run: BacktestRun }) {
  const [first] = findingsOf(run);
  const gist = first
    ? [first.title, ...first.details].join(' · ')
    : run.answers?.differ && 'Only the wording differs';
  return (
    <li>
      <Link to={`/backtests/${id}/runs/${run.run_id}`} className="run-row brief">
        <span className="status">
          <Badge status={run.verdict ?? ''}>{wordsOfVerdict(run.verdict)}</Badge>
        </span>
        <span className="task">
          <span className="clip">{run.task}</span>
          <small className="clip">{visible(gist || '')}</small>
        </span>
        <span className="figure">{run.cost_usd && usd(run.cost_usd.after)}</span>
      </Link>
    </li>
  );
}

function StopOrDelete({ backtest: { id, ended_at } }: { backtest: Backtest }) {
  const [, navigate] = useLocation();
  // It is chosen when the dialog opens, so that a backtest which ends meanwhile is not deleted by a tap on Cancel.
  const [asked, ask] = useState<'Cancel' | 'Delete'>();
  const close = () => ask(undefined);
  const cancel = useAction((client, _fields: Fields) => client.cancelBacktest(id), close);
  const remove = useAction(
    (client, _fields: Fields) => client.deleteBacktest(id),
    () => navigate('/backtests'),
  );
  const verb = ended_at ? 'Delete' : 'Cancel';
  return (
    <>
      <button onClick={() => ask(verb)}>{verb}</button>
      {asked && (
        <Dialog title={`${asked} this backtest?`} onClose={close}>
          <Form action={asked === 'Cancel' ? cancel : remove} label={`${asked} it`} isDanger onCancel={close}>
            <p>
              {asked === 'Cancel'
                ? 'What it has found so far is kept.'
                : 'Its report and its rehearsals are deleted. The original runs are kept.'}
            </p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
