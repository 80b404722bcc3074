import { useState } from 'react';
import { Link } from 'wouter';
import { asText, costOf, visible } from '../../../src/sdk/client/format.js';
import type { Run } from '../../../src/sdk/client/index.js';
import type { Task } from '../../../src/features/strategies/planner/tree.js';
import { usePages } from '../../data/queries.js';
import { Badge, RunBadge } from '../../parts/labels.js';
import { Boundary, Loaded, More } from '../../parts/states.js';
import { Plain } from '../../parts/text.js';

export function Trees({ run, plan }: { run: Run; plan: unknown }) {
  return (
    <>
      {plan != null && (
        <section className="card stack">
          <h2>Plan</h2>
          <Boundary>
            <Plan runId={run.id} plan={plan} />
          </Boundary>
        </section>
      )}
      <section className="card stack">
        <h2>Sub-agents</h2>
        <SubAgents of={run} />
      </section>
    </>
  );
}

/** What the built-in strategies publish. One of the user's own may publish anything. */
interface Published {
  route?: string;
  agent?: string;
  tree?: Task | null;
  steps?: {
    id: string;
    running?: number;
    completed?: number;
    skipped?: number;
    failed?: number;
    cancelled?: number;
    total?: number;
  }[];
  speaking?: string | null;
  messages?: { agent: string; step: number }[];
}

function Plan({ runId, plan }: { runId: string; plan: unknown }) {
  const { route, agent, tree, steps, speaking, messages } = plan as Published;
  if (route === 'simple') return <p>The task needed no plan, and went straight to {agent}.</p>;
  if (route === 'complex' && tree) return <Tasks runId={runId} tasks={[tree]} />;
  if (speaking !== undefined && messages)
    return (
      <ol className="tree">
        {messages.map(({ agent, step }) => (
          <li key={step}>
            <div className="node">
              <Badge status="done" /> <Link to={`/runs/${runId}/steps/${step}`}>{agent}</Link>
            </div>
          </li>
        ))}
        {speaking && (
          <li>
            <div className="node">
              <Badge status="running" /> {speaking}
            </div>
          </li>
        )}
      </ol>
    );
  if (Array.isArray(steps) && steps.every((step) => typeof step?.id === 'string'))
    return (
      <ol className="tree">
        {steps.map(({ id, total, ...counts }) => (
          <li key={id}>
            <div className="node">
              <code>{id}</code>
              {Object.entries(counts)
                .filter(([, number]) => number > 0)
                .map(([status, number]) => (
                  <Badge key={status} status={status === 'skipped' ? '' : status}>
                    {number > 1 || total ? `${number} ${status}` : status}
                  </Badge>
                ))}
              {total !== undefined && <small>of {total}</small>}
            </div>
          </li>
        ))}
      </ol>
    );
  return <Plain>{asText(plan)}</Plain>;
}

function Tasks({ runId, tasks }: { runId: string; tasks: Task[] }) {
  return (
    <ol className="tree">
      {tasks.map(
        ({ id, status, goal, milestone, check, check_changes, verified_by, steps, subtasks, abandoned }) => (
          <li key={id}>
            <div className="node">
              <Badge status={status} /> <span>{goal}</span>
              {steps.map((step) => (
                <Link key={step} to={`/runs/${runId}/steps/${step}`}>
                  step {step}
                </Link>
              ))}
            </div>
            {milestone && (
              <small>
                Done when: {milestone}
                {verified_by && ` (checked by a ${verified_by})`}
              </small>
            )}
            {check && (
              <div>
                <small>
                  Check: <code>{visible(check)}</code>
                </small>
              </div>
            )}
            {/* The plans that version 0.1 stored have no such list. */}
            {check_changes?.map((change, index) => (
              <details key={index}>
                <summary>
                  <Badge status="changed" /> {visible(change.description)}
                </summary>
                <Plain>{change.failure}</Plain>
              </details>
            ))}
            {abandoned.map(({ failure, subtasks }, index) => (
              <details key={index}>
                <summary>
                  Attempt {index + 1} was given up: {failure}
                </summary>
                <Tasks runId={runId} tasks={subtasks} />
              </details>
            ))}
            {subtasks.length > 0 && <Tasks runId={runId} tasks={subtasks} />}
          </li>
        ),
      )}
    </ol>
  );
}

function SubAgents({ of }: { of: Run }) {
  const pages = usePages<Run>('/v1/runs', { parent_run_id: of.id });
  return (
    <>
      <Loaded query={pages}>
        {(runs) =>
          runs.length === 0 ? (
            <p className="muted">It has started none.</p>
          ) : (
            <ol className="tree">
              {runs.toReversed().map((run) => (
                <SubAgent key={run.id} run={run} />
              ))}
            </ol>
          )
        }
      </Loaded>
      <More pages={pages} />
    </>
  );
}

function SubAgent({ run }: { run: Run }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <li>
      <div className="node">
        <RunBadge run={run} /> <Link to={`/runs/${run.id}`}>{run.agent}</Link>
        <span className="clip">{run.task}</span>
        <small>{costOf(run.usage)}</small>
        <button className="link" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          its sub-agents
        </button>
      </div>
      {isOpen && <SubAgents of={run} />}
    </li>
  );
}
