import { type ReactNode, useEffect, useRef } from 'react';
import { useLocation } from 'wouter';
import { count, usd } from '../../../src/sdk/client/format.js';
import type { BacktestEstimate, NewBacktest } from '../../../src/sdk/client/index.js';
import { useDraft } from '../../data/drafts.js';
import { type Filters, bodyOf, entriesOf } from '../../data/filters.js';
import { useAction, useAgents } from '../../data/queries.js';
import { Dialog, DraftArea, Field, type Fields, Form, ModelField, UsdInput } from '../../parts/forms.js';
import { Problem } from '../../parts/states.js';
import { describeFilter } from '../runs/filters.js';

function requestOf(filters: Filters, fields: Fields): NewBacktest {
  const { agent: from_agent, ...filter } = bodyOf(filters);
  return {
    ...filter,
    from_agent,
    limit: Number(fields.limit),
    agent: fields.agent ?? from_agent,
    model: fields.model?.trim(),
    instructions: fields.instructions,
    budget: { max_usd: Number(fields.max_usd) },
    reads: fields.recorded ? 'recorded' : 'live',
    control: fields.control !== undefined,
    judge: fields.judge === undefined ? undefined : { model: fields.judge.trim() },
  };
}

/** Nothing is spent until the estimate for these very settings has been shown. */
export function StartBacktest({ filters, onClose }: { filters: Filters; onClose: () => void }) {
  const [, navigate] = useLocation();
  const agents = useAgents().data?.filter(({ problem }) => !problem) ?? [];
  const estimate = useAction((client, fields: Fields) => client.estimateBacktest(requestOf(filters, fields)));
  const draft = useDraft('backtest');
  const start = useAction(
    (client, fields: Fields) => client.startBacktest(requestOf(filters, fields)),
    ({ id }) => {
      draft.write('');
      navigate(`/backtests/${id}`);
    },
  );
  const which = entriesOf(filters).map(([name, value]) => describeFilter(name, value));
  return (
    <Dialog title="Backtest these runs" onClose={onClose}>
      <div className="stack" onChange={() => estimate.reset()}>
        <Form action={estimate} label="Estimate the cost" onCancel={onClose}>
          <p className="muted words">
            {which.length > 0 ? `${which.join('; ')}.` : 'No filter is set.'} Each run is done again with your
            change. No outside effect is sent, but model calls are real and are charged.
          </p>
          <div className="fields">
            <Field label="Agent to try" hint={filters.agent ? undefined : 'on its own runs'}>
              <select name="agent">
                <option value="">Each run’s own</option>
                {agents.map(({ name }) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
            </Field>
            <ModelField placeholder="The agent’s" />
          </div>
          <Field label="Added instructions">
            <DraftArea name="instructions" draft={draft} />
          </Field>
          <div className="fields">
            <Field label="How many" hint="the newest">
              <input name="limit" type="number" min={1} max={10_000} required defaultValue={100} />
            </Field>
            <Field label="Spend at most" hint="USD in all">
              <UsdInput name="max_usd" required />
            </Field>
          </div>
          <details>
            <summary>Options</summary>
            <div className="stack tight">
              <label className="check">
                <input type="checkbox" name="control" /> Also rerun the unchanged agent, to tell a change from
                chance
              </label>
              <label className="check">
                <input type="checkbox" name="recorded" /> Make no read that the original did not make
              </label>
              <Field label="Judge" hint="a model that compares answers which differ">
                <input name="judge" spellCheck={false} autoCapitalize="off" />
              </Field>
            </div>
          </details>
        </Form>
        {estimate.data && (
          <Estimate estimate={estimate.data} cap={Number(estimate.variables.max_usd)}>
            <button
              className="primary"
              aria-busy={start.isPending}
              onClick={() => !start.isPending && start.mutate(estimate.variables)}
            >
              Backtest {count(estimate.data.runs, 'run')}
            </button>
          </Estimate>
        )}
        <Problem error={start.error} />
      </div>
    </Dialog>
  );
}

function Estimate({
  estimate,
  cap,
  children,
}: {
  estimate: BacktestEstimate;
  cap: number;
  children: ReactNode;
}) {
  const notice = useRef<HTMLDivElement>(null);
  useEffect(() => void notice.current?.scrollIntoView({ block: 'nearest' }), []);
  const { runs, free_runs, not_run, cost_usd, unpriced } = estimate;
  const warnings = [
    cost_usd > cap && 'That is over the cap, so some runs are likely to be left out.',
    unpriced && 'Some runs need a model with no price, and will be left out.',
    not_run > 0 && `${count(not_run, 'further run')} cannot be rehearsed.`,
    ...estimate.warnings,
  ].filter((warning) => warning !== false);
  return (
    <div
      ref={notice}
      className={warnings.length > 0 || runs === 0 ? 'notice warn' : 'notice good'}
      role="status"
    >
      <div>
        <strong>
          {runs === 0
            ? 'No run that can be rehearsed matches.'
            : `About ${usd(cost_usd)} for ${count(runs, 'run')}.`}
        </strong>
        {free_runs > 0 && <p>{count(free_runs, 'run')} can reuse the original’s replies at no cost.</p>}
        {warnings.map((warning) => (
          <p key={warning}>{warning}</p>
        ))}
      </div>
      {runs > 0 && children}
    </div>
  );
}
