// Turns the command's options into a backtest, estimates it, and sees it through.
import { randomUUID } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { NewBacktest as NewBacktestSchema } from '../../domain/backtest.js';
import type { Candidate } from '../../domain/rehearsal.js';
import { type RunFilter, hasEnded } from '../../domain/run.js';
import { knownNames } from '../../domain/text.js';
import { pauseOrThrow } from '../../sdk/client/events.js';
import { count, usd, usdLimit } from '../../sdk/client/format.js';
import type { BacktestEstimate, BacktestInfo, NewBacktest, Perdure } from '../../sdk/client/index.js';
import { type Target, withService } from '../connect.js';
import { type FilterOptions, filterOf, isFiltered } from '../filters.js';
import { cancellingOnInterrupt } from '../terminal/interrupt.js';
import { note, print, printJson } from '../terminal/output.js';
import { type ReportOptions, awaitReport, presentReport } from './attend.js';

const MAX_SENDS = 5;
const ON_OTHERS_RUNS = 'To try it on another’s runs, give --agent and --from-agent.';
const DEFAULT_LIMIT = NewBacktestSchema.shape.limit.parse(undefined);

/** Here `config` is the candidate, and `agent` is the agent to try. */
export interface BacktestOptions extends Target, FilterOptions, ReportOptions {
  serviceConfig?: string;
  fromAgent?: string;
  instructions?: string;
  maxUsd?: number;
  dryRun?: boolean;
  reads?: NewBacktest['reads'];
  playOut?: boolean;
  ignore?: string[];
  control?: boolean;
  judge?: string;
  rubric?: string;
  limit?: number;
}

export async function backtest(runIds: string[], options: BacktestOptions): Promise<void> {
  requireSoundOptions(runIds, options);
  const { url, data, detach, serviceConfig, junit } = options;
  const completeCandidate =
    options.config === undefined ? undefined : await prepareCandidate(options.config, options);
  if (junit) await mkdir(dirname(junit), { recursive: true });
  const target = { url, data, detach, config: serviceConfig, configFlag: '--service-config' };
  await withService(target, async ({ client }) => {
    const { candidate, warnings } = (await completeCandidate?.(client)) ?? {};
    await carryOut(client, { ...requestOf(runIds, options), candidate }, { ...options, warnings });
  });
}

function requireSoundOptions(runIds: string[], options: BacktestOptions): void {
  const { maxUsd, dryRun, rubric, judge, fromAgent, limit, detach, junit, tolerate } = options;
  const stray = runIds.find((id) => !id.startsWith('run_'));
  if (stray !== undefined)
    throw new Error(
      `"${stray}" is not a run’s id. A candidate goes after --config, and \`perdure backtests\` lists, shows, cancels and deletes backtests.`,
    );
  if (maxUsd === undefined && !dryRun)
    throw new Error(
      'Give --max-usd, the most that the whole backtest may cost. --dry-run gives an estimate.',
    );
  if (rubric !== undefined && judge === undefined)
    throw new Error('--rubric needs --judge, the model that applies it.');
  if (runIds.length > 0 && (limit !== undefined || isFiltered({ ...options, agent: fromAgent })))
    throw new Error('Give runs or filters, and not both.');
  if ((detach || dryRun) && (junit ?? tolerate) !== undefined)
    throw new Error(
      `With ${detach ? '--detach' : '--dry-run'} there is no report for --junit or --tolerate.`,
    );
}

const withoutVersion = (agent: string | undefined) => agent?.replace(/@\d+$/, '');

function requestOf(runIds: string[], options: BacktestOptions): NewBacktest {
  const { agent, model, instructions, reads, ignore, control, judge, rubric, limit } = options;
  const which =
    runIds.length > 0
      ? { run_ids: runIds }
      : { ...filterOf(options, 'were submitted'), from_agent: options.fromAgent, limit };
  return {
    ...which,
    agent,
    model,
    instructions,
    reads,
    play_out: options.playOut,
    ignore,
    control,
    judge: judge === undefined ? undefined : { model: judge, rubric },
    budget: { max_usd: options.maxUsd ?? 0 },
  };
}

/** Reads the file before any service is started. The function that it returns says what of the file is not tried. */
async function prepareCandidate(
  path: string,
  options: BacktestOptions,
): Promise<(client: Perdure) => Promise<{ candidate: Candidate; warnings: string[] }>> {
  const { candidateOf, readCandidateFile } = await import('./candidate.js');
  const file = await readCandidateFile(path, options.data);
  const agent = withoutVersion(options.agent ?? options.fromAgent);
  return async (client) => {
    const [deployed, allowances] = await Promise.all([client.agents(), client.allowances()]);
    const candidate = candidateOf(file, { agent, models: [options.model, options.judge], deployed });
    const names = Object.keys(candidate.agents);
    if (names.length > 0) note(`Agents from ${path}: ${names.join(', ')}.`, 'dim');
    if (file.untried.length > 0)
      note(`Not tried, as the service’s own apply: ${file.untried.join(', ')}.`, 'dim');
    const known = deployed.map(({ name }) => name);
    const unknown = [...file.agents.keys()].filter((name) => !known.includes(name));
    const isNoneTried = agent === undefined ? unknown.length === file.agents.size : names.length === 0;
    // A misspelt agent would otherwise pass as "all the same".
    if (unknown.length > 0 && isNoneTried)
      throw new Error(
        `None of the agents in ${path} would be tried, and the service has no "${unknown[0]}" ${knownNames(known)}. ${ON_OTHERS_RUNS}`,
      );
    const dropped = new Set(allowances.map(({ name }) => name).filter((name) => !file.allowances.has(name)));
    const warnings = [
      agent !== undefined &&
        !file.agents.has(agent) &&
        `${path} has no agent "${agent}", so its own settings are the deployed ones.`,
      ...(agent === undefined ? unknown : []).map(
        (name) => `The service has no agent "${name}". ${ON_OTHERS_RUNS}`,
      ),
      dropped.size > 0 &&
        `${path} lacks these allowances of the service, so it is tried without them: ${[...dropped].join(', ')}.`,
    ].filter((warning) => warning !== false);
    return { candidate, warnings };
  };
}

/** Prints the estimate, and unless this is a dry run, starts the backtest and reports on it. */
export async function carryOut(
  client: Perdure,
  request: NewBacktest,
  options: Omit<BacktestOptions, 'data'>,
): Promise<void> {
  const estimate = await client.estimateBacktest(request);
  const limit = request.limit ?? DEFAULT_LIMIT;
  const filter = {
    ...filterOf(options, 'were submitted'),
    agent: request.from_agent ?? withoutVersion(request.agent),
  };
  const isAtLimit = !request.run_ids && estimate.runs + estimate.not_run === limit;
  const isCut = isAtLimit && (await hasMoreThan(limit, client, filter));
  (options.dryRun && !options.json ? print : note)(describeEstimate(estimate, options.maxUsd));
  const warnings = [...(options.warnings ?? []), ...estimate.warnings];
  for (const warning of warnings) note(warning, 'yellow');
  if (isCut)
    note(
      `More runs match than the newest ${limit.toLocaleString('en')}. Raise --limit to take them in.`,
      'yellow',
    );
  if (estimate.unpriced)
    note('A run whose model has no price is not rehearsed. Give the model a `price`.', 'yellow');
  if (estimate.cost_usd > (options.maxUsd ?? Infinity))
    note('That is over the cap. If runs are left out for it, the backtest does not pass.', 'yellow');
  if (options.dryRun)
    return options.json ? printJson({ ...estimate, warnings, more_runs_match: isCut }) : undefined;

  if (options.detach) {
    const started = await start(client, request);
    return options.json ? printJson(started) : print(started.id);
  }
  const starting = start(client, request);
  const report = await cancellingOnInterrupt(
    async () => client.cancelBacktest((await starting).id),
    async () => {
      const { id } = await starting;
      note(`Started ${id}. Ctrl-C cancels it.`, 'dim');
      return awaitReport(client, id);
    },
  );
  await presentReport(report, { ...options, warnings });
}

function describeEstimate(
  { runs, free_runs, not_run, cost_usd }: BacktestEstimate,
  maxUsd: number | undefined,
): string {
  const cap = maxUsd === undefined ? '' : `, with a cap of ${usdLimit(maxUsd)}`;
  return [
    `Estimate: ${count(runs, 'run')} for about ${usd(cost_usd)}${cap}.`,
    free_runs > 0 &&
      `${free_runs === runs ? 'All' : free_runs.toLocaleString('en')} should need no model call.`,
    not_run > 0 && `${not_run.toLocaleString('en')} more cannot be rehearsed.`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** Whether more runs that have ended match the filter. */
async function hasMoreThan(limit: number, client: Perdure, filter: RunFilter): Promise<boolean> {
  let found = 0;
  for (let cursor: string | null | undefined; cursor !== null && found <= limit;) {
    const page = await client.runs({ ...filter, cursor, limit: Math.min(limit + 1, 1000) });
    found += page.data.filter(hasEnded).length;
    cursor = page.next_cursor;
  }
  return found > limit;
}

/** A request whose answer was lost is sent again under the same key, so that only one backtest spends money. */
async function start(client: Perdure, request: NewBacktest): Promise<BacktestInfo> {
  const idempotencyKey = randomUUID();
  for (let sends = 1; ; sends++) {
    try {
      return await client.startBacktest(request, { idempotencyKey });
    } catch (error) {
      if (sends === MAX_SENDS) throw error;
      await pauseOrThrow(error, sends, {});
    }
  }
}
