import { useVirtualizer } from '@tanstack/react-virtual';
import { Bot, GitFork, Sparkles, Wrench } from 'lucide-react';
import { type KeyboardEvent, memo, useEffect, useRef } from 'react';
import { Link, useLocation } from 'wouter';
import { elapsed, gistOf, nameOfStep, oneLine, usd } from '../../../src/sdk/client/format.js';
import { type Run, type Step, hasEnded } from '../../../src/sdk/client/index.js';
import type { Feed } from '../../data/feed.js';
import { Badge } from '../../parts/labels.js';
import { Overview } from './overview.js';
import { StepDetail } from './step.js';

const ROW_PX = 56;
const MOVES: Record<string, number> = {
  j: 1,
  ArrowDown: 1,
  k: -1,
  ArrowUp: -1,
  Home: -Infinity,
  End: Infinity,
};

export function Timeline({ run, feed, selected }: { run: Run; feed: Feed; selected?: number }) {
  const step = feed.steps.find(({ step }) => step === selected);
  return (
    <div className={step ? 'split has-detail' : 'split'}>
      <StepList run={run} steps={feed.steps} selected={step?.step} />
      {step ? (
        <StepDetail key={step.step} run={run} step={step} live={feed.live.get(step.step)} />
      ) : (
        <Overview run={run} feed={feed} />
      )}
    </div>
  );
}

/** Only the rows in view exist, however long the run. */
function StepList({ run, steps, selected }: { run: Run; steps: Step[]; selected?: number }) {
  const [, navigate] = useLocation();
  const scroller = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(selected === undefined && !hasEnded(run));
  const rows = useVirtualizer({
    count: steps.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_PX,
    overscan: 12,
  });
  const index = steps.findIndex(({ step }) => step === selected);
  useEffect(() => void (index >= 0 && rows.scrollToIndex(index)), [rows, index]);
  useEffect(
    () => void (isAtEnd.current && index < 0 && steps.length > 0 && rows.scrollToIndex(steps.length - 1)),
    [rows, index, steps.length],
  );

  function move(event: KeyboardEvent) {
    const by = MOVES[event.key];
    if (!by || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    // The row that has the focus may be about to leave the page.
    scroller.current?.focus();
    const to = steps[Math.max(0, Math.min(steps.length - 1, index + by))];
    if (to) navigate(`/runs/${run.id}/steps/${to.step}`, { replace: true });
  }

  const start = Date.parse(run.started_at ?? run.created_at);
  const last = steps.findLast(({ started_at }) => started_at);
  const span = Math.max(
    1,
    Date.parse(run.ended_at ?? last?.ended_at ?? last?.started_at ?? run.created_at) - start,
  );
  return (
    <div
      ref={scroller}
      className="steps"
      role="region"
      aria-label="Steps"
      tabIndex={0}
      onKeyDown={move}
      onScroll={({ currentTarget: box }) =>
        (isAtEnd.current = box.scrollHeight - box.scrollTop - box.clientHeight < ROW_PX * 3)
      }
    >
      {steps.length === 0 && <p className="muted pad">No steps{hasEnded(run) ? '' : ' yet'}.</p>}
      <ol style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start: top }) => {
          const step = steps[index] as Step;
          return (
            <li
              key={step.step}
              aria-posinset={index + 1}
              aria-setsize={steps.length}
              style={{ height: ROW_PX, transform: `translateY(${top}px)` }}
            >
              <StepRow
                runId={run.id}
                step={step}
                isSelected={step.step === selected}
                start={start}
                span={span}
              />
            </li>
          );
        })}
      </ol>
    </div>
  );
}

export function gistOfStep(step: Step): string {
  // The task of a titled step begins with the run's own, and would be the same on every row.
  if (step.kind === 'tool') return step.title ? oneLine(step.result ?? '', 100) : gistOf(step.arguments);
  const calls = (step.reply?.calls ?? []) as { name: string }[];
  return oneLine(
    step.text ||
      step.error?.message ||
      (calls.length > 0 ? `Calls ${calls.map(({ name }) => name).join(', ')}` : ''),
    120,
  );
}

interface RowProps {
  runId: string;
  step: Step;
  isSelected: boolean;
  /** When the run started, and how long it has gone on: the scale of the row's bar. */
  start: number;
  span: number;
}

const StepRow = memo(function StepRow({ runId, step, isSelected, start, span }: RowProps) {
  const Icon =
    step.kind === 'model' ? Sparkles : step.child_run_id ? Bot : step.caller_step ? GitFork : Wrench;
  const share = (at: string | null) =>
    at ? Math.min(100, Math.max(0, ((Date.parse(at) - start) / span) * 100)) : 100;
  return (
    <Link
      to={`/runs/${runId}/steps/${step.step}`}
      className={`step ${step.kind} ${step.caller_step ? 'nested' : ''}`}
      aria-current={isSelected ? 'step' : undefined}
    >
      <span className="number">{step.step}</span>
      <Icon aria-label={step.kind} role="img" />
      <span className="what">
        <span className="clip">
          <b>{nameOfStep(step)}</b>{' '}
          {step.kind === 'model' && step.purpose !== 'turn' && <small>{step.purpose}</small>}
        </span>
        <small className="clip">{gistOfStep(step)}</small>
      </span>
      <span className="figures">
        {step.reused && step.status !== 'held' ? (
          <Badge status="reused" />
        ) : step.status === 'completed' ? (
          <span>{elapsed(step)}</span>
        ) : (
          <Badge status={step.status} />
        )}
        {step.kind === 'model' && step.cost_usd > 0 && <small>{usd(step.cost_usd)}</small>}
      </span>
      {step.started_at && !step.reused && (
        <span
          className="bar"
          style={{
            left: `${share(step.started_at)}%`,
            width: `${share(step.ended_at) - share(step.started_at)}%`,
          }}
        />
      )}
    </Link>
  );
});
