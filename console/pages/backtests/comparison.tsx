import { diffWordsWithSpace } from 'diff';
import { Link } from 'wouter';
import { describeJudgement } from '../../../src/sdk/reports/figures.js';
import { findingsOf } from '../../../src/sdk/reports/findings.js';
import { VERDICT_WORDS, asText, costOf, visible } from '../../../src/sdk/client/format.js';
import type { BacktestRun, Perdure, Run } from '../../../src/sdk/client/index.js';
import { useRead } from '../../data/queries.js';
import { Badge } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded } from '../../parts/states.js';
import { type Moment, type Row, align, momentsOf } from './align.js';
import { wordsOfVerdict } from './report.js';

/** Two texts that differ in more words than this are shown without marks. */
const MAX_EDITS = 500;

/** One run of a backtest, beside its original. */
export function Comparison({ id, runId }: { id: string; runId: string }) {
  const trial = useRead(
    ['trial', id, runId],
    async (client) => {
      const [run] = (await client.backtest(id, { run_id: runId })).runs;
      if (!run) throw new Error('This backtest has no such run.');
      return run;
    },
    { on: ['backtests'] },
  );
  return (
    <Page
      title={trial.data?.task ?? 'Run'}
      trail={
        <>
          <Link to="/backtests">Backtests</Link>
          <Link to={`/backtests/${id}/${trial.data?.verdict ?? ''}`}>The report</Link>
        </>
      }
    >
      <Loaded query={trial}>
        {(run) => (
          <>
            <Findings run={run} />
            {run.rehearsal_id ? (
              <Sides trial={run} rehearsalId={run.rehearsal_id} />
            ) : (
              <Link to={`/runs/${runId}`}>The original</Link>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Findings({ run }: { run: BacktestRun }) {
  return (
    <section className="card stack tight" aria-label="What differs">
      <div className="facts">
        <Badge status={run.verdict ?? ''}>{wordsOfVerdict(run.verdict)}</Badge>
        {run.correction && (
          <span>
            An approver corrected the original. This{' '}
            {run.correction === 'now_right' ? 'needs no such help' : 'would need that too'}.
          </span>
        )}
        {run.control && (
          <Link to={`/runs/${run.control.rehearsal_id}`}>
            The unchanged agent: {wordsOfVerdict(run.control.verdict)}
          </Link>
        )}
      </div>
      {findingsOf(run).map(({ title, details }, index) => (
        <p key={index} className="words">
          {visible(title)}
          <br />
          <small>{visible(details.join(' · '))}</small>
        </p>
      ))}
      {run.judgement && <p className="words">{describeJudgement(run.judgement)}</p>}
    </section>
  );
}

async function readRun(client: Perdure, id: string) {
  const run = await client.run(id);
  return { run, moments: momentsOf(run, await client.steps(id)) };
}

function Sides({ trial, rehearsalId }: { trial: BacktestRun; rehearsalId: string }) {
  const sides = useRead(
    ['sides', rehearsalId, trial.verdict],
    async (client) => {
      const [before, after] = await Promise.all([
        readRun(client, trial.run_id),
        readRun(client, rehearsalId),
      ]);
      return {
        runs: [before.run, after.run] as const,
        rows: align(before.moments, after.moments, trial.verdicts),
      };
    },
    { isFixed: trial.verdict !== null },
  );
  return (
    <Loaded query={sides}>
      {({ runs, rows: aligned }) => {
        // A rehearsal that is under way, or was stopped, lacks steps through no fault of the change.
        const isJudged = trial.verdict !== null && trial.verdict !== 'not_run';
        const rows = isJudged ? aligned : aligned.map((row) => ({ ...row, differs: false }));
        const first = rows.findIndex(({ differs }) => differs);
        return (
          <table className="sides">
            <thead>
              <tr>
                {runs.map((run, index) => (
                  <th key={run.id} scope="col">
                    <Link to={`/runs/${run.id}`}>{index === 0 ? 'Original' : 'Rehearsal'}</Link>{' '}
                    <small>
                      {run.agent} on {run.model} · {costOf(run.usage)}
                    </small>
                  </th>
                ))}
              </tr>
            </thead>
            {rows.map((row, index) => (
              <Compared key={index} row={row} runs={runs} isFirst={index === first} />
            ))}
          </table>
        );
      }}
    </Loaded>
  );
}

function Compared({ row, runs, isFirst }: { row: Row; runs: readonly [Run, Run]; isFirst: boolean }) {
  const [before, after] = [textOf(row.before), textOf(row.after)];
  const isPair = row.differs && row.before && row.after;
  const parts = isPair ? diffWordsWithSpace(before, after, { maxEditLength: MAX_EDITS }) : undefined;
  const cell = (side: 'before' | 'after', run: Run, other: 'added' | 'removed') => {
    const moment = row[side];
    if (!moment) return <td className="muted">Nothing here.</td>;
    return (
      <td>
        <div className="row">
          <Heading moment={moment} runId={run.id} hasVerdict={row.verdict !== undefined} />
          {row.verdict && <mark>{VERDICT_WORDS[row.verdict[side]]}</mark>}
        </div>
        <p className={moment.kind === 'call' ? 'words code' : 'words'}>
          {parts?.map(
            (part, index) =>
              !part[other] &&
              (part.added || part.removed ? <mark key={index}>{part.value}</mark> : part.value),
          ) ?? (side === 'before' ? before : after)}
        </p>
      </td>
    );
  };
  return (
    <tbody className={isFirst ? 'differs first' : row.differs ? 'differs' : undefined}>
      {isFirst && (
        <tr>
          <th colSpan={2} scope="rowgroup">
            First difference
          </th>
        </tr>
      )}
      <tr>
        {cell('before', runs[0], 'added')}
        {cell('after', runs[1], 'removed')}
      </tr>
    </tbody>
  );
}

function Heading({ moment, runId, hasVerdict }: { moment: Moment; runId: string; hasVerdict: boolean }) {
  if (moment.kind === 'end') return <Badge status={moment.run.status} />;
  const status = moment.kind === 'call' ? moment.call.status : 'completed';
  return (
    <>
      <Link to={`/runs/${runId}/steps/${moment.step}`}>
        {moment.step}. {moment.kind === 'call' ? moment.call.name : 'It said'}
      </Link>
      {status !== 'completed' && !(hasVerdict && status === 'denied') && <Badge status={status} />}
    </>
  );
}

function textOf(moment: Moment | undefined): string {
  if (!moment) return '';
  if (moment.kind === 'said') return visible(moment.text);
  if (moment.kind === 'end') return visible(moment.run.error?.message ?? asText(moment.run.output ?? ''));
  const args = Object.entries(moment.call.arguments ?? {}).sort(([a], [b]) => a.localeCompare(b));
  return visible(args.map(([name, value]) => `${name}: ${asText(value)}`).join('\n'));
}
