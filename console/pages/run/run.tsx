import { Download, MessagesSquare, RotateCcw } from 'lucide-react';
import { useState } from 'react';
import { Link } from 'wouter';
import { asText, count, elapsed } from '../../../src/sdk/client/format.js';
import { type Run, hasEnded } from '../../../src/sdk/client/index.js';
import { save } from '../../data/download.js';
import { useFeed } from '../../data/feed.js';
import { useAction } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Badge, RunBadge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loading, Problem } from '../../parts/states.js';
import { Attention, CancelButton } from './attention.js';
import { Spend } from './budget.js';
import { Files } from './files.js';
import { ReplayDialog } from './replay.js';
import { Timeline } from './timeline.js';
import { Trees } from './trees.js';

const TABS = [
  ['steps', 'Timeline'],
  ['files', 'Files'],
  ['tree', 'Plan and sub-agents'],
] as const;

export function RunPage({ id, tab = 'steps', step }: { id: string; tab?: string; step?: string }) {
  const feed = useFeed(id);
  const { run, steps, plan, error } = feed;
  if (!run) return <Page title="Run">{error ? <Problem error={error} /> : <Loading />}</Page>;
  const at = step !== undefined && /^\d+$/.test(step) ? Number(step) : undefined;
  const hasTree = plan != null || steps.some((step) => step.kind === 'tool' && step.child_run_id);
  const { input_tokens, output_tokens } = run.usage;
  return (
    <Page title={run.task || run.id} trail={<Trail run={run} />} actions={<Actions run={run} />}>
      <div className="facts">
        <RunBadge run={run} />
        {run.rehearsal && <Badge status="rehearsal" />}
        <span>
          {run.agent} on {run.model}
        </span>
        <span>
          submitted <When at={run.created_at} />
        </span>
        {run.waiting_since && (
          <span>
            began to wait <When at={run.waiting_since} />
          </span>
        )}
        {run.ended_at && run.started_at && <span>took {elapsed(run)}</span>}
        <span title={`${input_tokens} in, ${output_tokens} out`}>
          {count(input_tokens + output_tokens, 'token')}
        </span>
        <Spend run={run} />
      </div>
      <Problem error={error} />
      <Attention run={run} />
      <nav className="tabs" aria-label="Views of the run">
        {TABS.filter(([name]) => name !== 'tree' || hasTree).map(([name, label]) => (
          <Link key={name} to={`/runs/${id}/${name}`} aria-current={name === tab ? 'page' : undefined}>
            {label}
          </Link>
        ))}
      </nav>
      {tab === 'files' ? (
        <Files run={run} steps={steps} step={at} />
      ) : tab === 'tree' ? (
        <Trees run={run} plan={plan} />
      ) : (
        <Timeline run={run} feed={feed} selected={at} />
      )}
    </Page>
  );
}

function Trail({ run }: { run: Run }) {
  return (
    <>
      <Link to="/runs">Runs</Link>
      {run.parent_run_id && <Link to={`/runs/${run.parent_run_id}/tree`}>Parent run</Link>}
      {run.replay_of && <Link to={`/runs/${run.replay_of}`}>The run it replays</Link>}
      <code>{run.id}</code>
    </>
  );
}

function Actions({ run }: { run: Run }) {
  const [isReplaying, setReplaying] = useState(false);
  const exporting = useAction(async (client) => save(`${run.id}.json`, asText(await client.export(run.id))));
  // No chat can go on from a rehearsal, and it cannot be exported.
  const isRealRoot = !run.parent_run_id && !run.rehearsal;
  const isMine = useMay('submit') && !run.parent_run_id;
  return (
    <>
      {isRealRoot && (
        <Link to={`/chat/${run.thread_id}`} className="button">
          <MessagesSquare /> Chat
        </Link>
      )}
      {hasEnded(run) && isRealRoot && (
        <button onClick={() => exporting.mutate()} title="A recording for perdure verify">
          <Download /> Export
        </button>
      )}
      {isMine && hasEnded(run) && (
        <button
          className={run.status === 'failed' ? 'primary' : undefined}
          onClick={() => setReplaying(true)}
        >
          <RotateCcw /> Replay
        </button>
      )}
      {!hasEnded(run) && <CancelButton run={run} />}
      {isReplaying && <ReplayDialog run={run} onClose={() => setReplaying(false)} />}
      <Problem error={exporting.error} />
    </>
  );
}
