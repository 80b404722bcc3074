import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Command } from 'commander';
import {
  asText,
  costOf,
  describeWait,
  elapsed,
  gistOf,
  gistOfApproval,
  nameOfStep,
  nextDeadlineOf,
  oneLine,
  relativeTime,
  standingOf,
} from '../../sdk/client/format.js';
import { type Approval, type Perdure, type Run, type Step, hasEnded } from '../../sdk/client/index.js';
import { type Target, connecting, withService } from '../connect.js';
import { type FilterOptions, filterOf, noteUnknownNames, withFilters } from '../filters.js';
import { examples, jsonOption, wholeNumber } from '../options.js';
import { showApproval } from '../terminal/approval.js';
import { fetchStep } from '../terminal/follow.js';
import { note, print, printJson, printTable } from '../terminal/output.js';
import { outlineOf } from '../terminal/plan.js';
import { describeVerdict } from '../terminal/verdicts.js';
import { waitsToShow } from '../terminal/waits.js';
import { attend, summaryOf } from './attend.js';

type Printing = Target & { json?: boolean };

type Filter = Printing & FilterOptions & { limit: number };

export function addInspectCommands(program: Command): void {
  withFilters(
    connecting(program, 'runs')
      .description('List runs, newest first')
      .option('-n, --limit <number>', 'how many', wholeNumber(1000, 1), 20)
      .addOption(jsonOption()),
    'were submitted',
  )
    .addHelpText('after', examples('perdure runs --search "order 4711"', 'perdure runs --waiting-for signal'))
    .action((options: Filter) => withService(options, ({ client }) => listRuns(client, options)));

  connecting(program, 'show')
    .description('Show a run with its steps and what it waits for, or one step in full')
    .argument('<run>')
    .option('--step <number>', 'this step alone', wholeNumber(2 ** 31 - 1, 1))
    .option('--request', 'with --step: the exact request that the model was sent')
    .option('-f, --follow', 'stream it to its end, answering approvals; Ctrl-C leaves it running')
    .addOption(jsonOption())
    .action((id: string, options: Printing & { step?: number; request?: boolean; follow?: boolean }) =>
      withService(options, async (connection) => {
        const { client } = connection;
        if (options.step !== undefined) return showStep(client, id, { ...options, step: options.step });
        if (options.request) throw new Error('--request needs --step.');
        const run = await client.run(id);
        return options.follow
          ? attend(connection, run, { json: options.json, wait: true })
          : showRun(client, run, options);
      }),
    );

  connecting(program, 'approvals')
    .description('List what waits for a decision, or show one approval in full')
    .argument('[approval]')
    .addOption(jsonOption())
    .action((id: string | undefined, options: Printing) =>
      withService(options, async ({ client }) => {
        if (id !== undefined) {
          const approval = await client.approval(id);
          return options.json ? printJson(approval) : showApproval(approval, print);
        }
        const pending = await client.all<Approval>('/v1/approvals', { status: 'pending' });
        if (options.json) return printJson(pending);
        if (pending.length === 0) return note('Nothing waits for a decision.');
        const rows = pending.map((each) => [
          each.id,
          `${each.kind}${each.already_made ? ' (already made)' : ''}${each.allowances ? ' (past an allowance)' : ''}`,
          each.tool,
          relativeTime(each.created_at),
          oneLine(each.task, 30),
          gistOfApproval(each, 60),
        ]);
        printTable(['Approval', 'Kind', 'Tool', 'Asked', 'Task', 'Call'], rows);
      }),
    );

  connecting(program, 'export')
    .description('Write a redacted recording of a run, for `perdure verify`')
    .argument('<run>')
    .option('-o, --out <file>', 'where to (default: standard output)')
    .option('--with-context', 'keep the values of its context, which a pipeline or middleware may read')
    .addHelpText('after', examples('perdure export run_… --out test/refund.json'))
    .action((id: string, options: Target & { out?: string; withContext?: boolean }) =>
      withService(options, async ({ client }) => {
        const recording = await client.export(id, { context: options.withContext });
        if (!hasEnded(recording.runs[0]))
          note('The run is still live, so this holds only its steps so far.', 'yellow');
        if (!options.out) return printJson(recording);
        await mkdir(dirname(options.out), { recursive: true });
        await writeFile(options.out, `${JSON.stringify(recording, null, 2)}\n`);
      }),
    );
}

async function listRuns(client: Perdure, { limit, json, ...options }: Filter): Promise<void> {
  const filter = filterOf(options, 'were submitted');
  const { data, next_cursor } = await client.runs({ ...filter, limit });
  if (data.length === 0) await noteUnknownNames(client, filter);
  if (json) return printJson(data);
  if (data.length === 0) return note('There are no such runs.');
  const rows = data.map((run) => [
    run.id,
    standingWithDeadline(run),
    run.agent,
    costOf(run.usage),
    relativeTime(run.created_at),
    oneLine(run.task, 40),
  ]);
  printTable(['Run', 'Status', 'Agent', 'Cost', 'Submitted', 'Task'], rows);
  if (next_cursor) note('There are more. Raise --limit to see them.', 'dim');
}

function standingWithDeadline(run: Run): string {
  const deadline = nextDeadlineOf({ waits: waitsToShow(run) });
  return deadline ? `${standingOf(run)} (due ${relativeTime(deadline)})` : standingOf(run);
}

async function showRun(client: Perdure, run: Run, { json }: Printing): Promise<void> {
  const steps = await client.steps(run.id);
  if (json) return printJson({ ...run, steps });
  print(oneLine(run.task, 200), 'bold');
  const version = run.agent_version === null ? '' : ` (version ${run.agent_version})`;
  print(summaryOf(run, `${run.agent}${version} on ${run.model}`));
  const score = run.score === null ? '' : `; scored ${Number(run.score.toFixed(2))}`;
  print(`Thread ${run.thread_id}${run.replay_of ? `; a replay of ${run.replay_of}` : ''}${score}\n`, 'dim');
  if (run.rehearsal) {
    const original = run.rehearsal_of ? ` of ${run.rehearsal_of}` : '';
    print(`This is a rehearsal${original}. The calls marked "held" were not made.\n`, 'yellow');
  }
  if (steps.length > 0) printTable(['Step', 'Name', 'Status', 'Time', 'Cost', ''], steps.map(rowOf));
  if (steps.some((step) => step.kind === 'tool' && step.key !== null)) await showPlan(client, run);
  for (const wait of waitsToShow(run)) print(`\n${describeWait(wait, run.id)}`, 'yellow');
  if (run.retrying) print(`\nIt keeps trying after ${run.retrying.code}: ${run.retrying.message}`, 'yellow');
  if (run.granted.length > 0 && run.ended_at === null)
    print(
      `\nAllowed for the rest of the run: ${run.granted.join(', ')}. To end that: perdure withdraw ${run.id}`,
    );
  for (const id of run.pending_approvals) {
    print(`\n${id}`, 'dim');
    showApproval(await client.approval(id), print);
  }
  if (run.budget_shortfall)
    print(`\n${run.budget_shortfall.limit}: ${run.budget_shortfall.message}`, 'yellow');
  if (run.error) print(`\n${run.error.code}: ${run.error.message}`, 'red');
  if (run.artifacts.length > 0) print(`\nFiles: ${run.artifacts.map(({ path }) => path).join(', ')}`);
  if (run.status === 'completed') print(`\n${asText(run.output)}`);
}

async function showPlan(client: Perdure, { id }: Run): Promise<void> {
  const { plan } = await client.request<{ plan: unknown }>('GET', `/v1/runs/${encodeURIComponent(id)}/plan`);
  const lines = outlineOf(plan);
  if (lines.length > 0) print(`\n${lines.join('\n')}`);
}

function rowOf(step: Step): (string | number)[] {
  const [cost, gist] =
    step.kind === 'model'
      ? [costOf(step), oneLine(step.error?.message ?? step.text ?? '', 60)]
      : ['', step.child_run_id ?? gistOf(step.arguments, 60)];
  return [step.step, nameOfStep(step, 50), statusOf(step), elapsed(step), cost, gist];
}

function statusOf(step: Step): string {
  if (step.status !== 'held') return step.reused ? 'reused' : step.status;
  return step.kind === 'tool' && step.verdict ? `held (${step.verdict})` : 'held';
}

async function showStep(
  client: Perdure,
  id: string,
  options: Printing & { step: number; request?: boolean },
): Promise<void> {
  if (options.request) {
    const request = await client.modelRequest(id, options.step);
    return printJson(request.body ?? request);
  }
  const step = await fetchStep(client, id, options.step);
  if (step?.step !== options.step) throw new Error(`${id} has no step ${options.step}.`);
  if (options.json) return printJson(step);
  print(rowOf(step).slice(0, 5).filter(Boolean).join(' · '), 'bold');
  const parts =
    step.kind === 'model'
      ? { 'New to the model': step.messages.join('\n\n'), Reply: step.text, Error: step.error?.message }
      : {
          Arguments: asText(step.arguments),
          Verdict: step.verdict && describeVerdict(step.verdict, step.verdict_reason),
          Result: step.result,
        };
  for (const [title, text] of Object.entries(parts).filter(([, each]) => each)) {
    print(`\n${title}`, 'dim');
    print(text ?? '');
  }
}
