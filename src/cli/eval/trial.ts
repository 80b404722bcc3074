import { type Decision, type Perdure, type Run, type Upload, hasEnded } from '../../sdk/client/index.js';
import { MAX_TIMER_MS, durationMs } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import { type Grading, faultOf } from './checks.js';
import { type Task, hasMaskedContext } from './suite.js';

export interface Trial {
  task: Task;
  agent: string;
  model: string | undefined;
  uploads: Upload[];
  /** Which repeat of the task this is, counted from 1. */
  attempt: number;
}

export interface Result {
  task: string;
  model: string;
  attempt: number;
  /** `error` means that it could not be run or checked. */
  outcome: 'passed' | 'failed' | 'error';
  faults: string[];
  run_id: string | null;
  cost_usd: number;
  unpriced: boolean;
  seconds: number;
}

/** `live` holds the run's id for as long as it may be spending. */
export async function runTrial(trial: Trial, grading: Grading, live: Set<string>): Promise<Result> {
  const { task, agent, model, uploads, attempt } = trial;
  const { name, checks, timeout = '10m', workdir: _w, approvals: _p, answer: _a, ...terms } = task;
  const { client } = grading;
  let run: Run | undefined;
  const resultOf = (outcome: Result['outcome'], faults: string[]): Result => ({
    task: name,
    model: model ?? run?.model ?? agent,
    attempt,
    outcome,
    faults,
    run_id: run?.id ?? null,
    cost_usd: run?.usage.cost_usd ?? 0,
    unpriced: run?.usage.unpriced ?? false,
    seconds: run?.ended_at
      ? (Date.parse(run.ended_at) - Date.parse(run.started_at ?? run.created_at)) / 1000
      : 0,
  });
  if (hasMaskedContext(task))
    return resultOf('error', [
      'It was not run, as its context is masked. Fill in the values, or save it again with --with-context.',
    ]);
  try {
    const budget = { ...terms.budget, on_exceeded: 'fail' as const };
    run = await client.submit(
      { ...terms, agent, model, budget, metadata: { eval: name.slice(0, 256) } },
      { uploads },
    );
    const { id } = run;
    live.add(id);
    const overdue = setTimeout(
      () => void client.cancel(id).catch(() => undefined),
      Math.min(durationMs(timeout), MAX_TIMER_MS),
    );
    run = await answerApprovals(client, id, task).finally(() => clearTimeout(overdue));
    if (run.status !== 'completed')
      return resultOf('failed', [
        run.error
          ? `The run failed (${run.error.code}): ${run.error.message}`
          : `The run was cancelled; its time limit is ${timeout}.`,
      ]);
    const faults: (string | false)[] = [];
    for (const check of checks) faults.push(await faultOf(check, task, run, grading));
    const found = faults.filter((fault) => fault !== false);
    return resultOf(found.length > 0 ? 'failed' : 'passed', found);
  } catch (error) {
    if (run && !hasEnded(run)) await client.cancel(run.id).catch(() => undefined);
    return resultOf('error', [messageOf(error)]);
  } finally {
    live.delete(run?.id ?? '');
  }
}

async function answerApprovals(client: Perdure, id: string, { approvals, answer }: Task): Promise<Run> {
  const decisions: Record<string, Decision> = {
    tool_call:
      approvals === 'approve'
        ? { decision: 'approve' }
        : { decision: 'deny', reason: 'Nobody is here to approve it.' },
    question: { decision: 'answer', answer: answer ?? 'Nobody is here to answer. Use your own judgement.' },
    unknown_outcome: { decision: 'abandon' },
  };
  for await (const event of client.events(id)) {
    const decision = event.type === 'approval.requested' && decisions[event.data.kind];
    if (!decision) continue;
    await client
      .decide(event.data.id, { ...decision, actor: 'perdure eval' })
      .catch((error: { code?: string }) => {
        if (error.code !== 'approval_closed') throw error as Error;
      });
  }
  return client.run(id);
}
