// `npm run chaos`: see docs/concepts/chaos.md.
import { mkdtempSync, writeFileSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { pino } from 'pino';
import { installFromConda, userCacheDir } from '../../src/platform/programs/install.js';
import { Teardown } from '../../src/platform/service/teardown.js';
import prepare from '../support/prepare.mjs';
import { Books } from './books.js';
import type { Programs } from './cluster.js';
import { hasOutsideEffect } from './ledger.js';
import { MUTANTS, type Mutant, type MutantName, buildMutant } from './mutants.js';
import {
  FAULT_KINDS,
  type FaultKind,
  LONG_SHAPES,
  type Plan,
  SHAPES,
  type Shape,
  makePlan,
  withRehearsals,
} from './plan.js';
import { findPostgres } from './postgres.js';
import { MAX_LIVE_JOBS, type Trial, runTrial } from './trial.js';

/** This seed's jobs include an edited payment, and a replay from before a change to the files. */
const MUTANT_PLAN = { seed: 9, runs: 12, faults: 2 };
const AIMED_PLAN = { seed: 9, runs: 3, faults: 1 };
/** A mutant may leave a run hanging, which a sound build would have finished several times over by then. */
const MUTANT_HEAL_MS = 90_000;
/** A fault can miss its moment. */
const MUTANT_TRIES = 3;
const MAX_BACKTESTS_SHOWN = 7;

const options = new Command('npm run chaos --')
  .description('With no --seed and no --mutant, it runs seeds 1 to 5 and then every mutant.')
  .option('--seed <n...>', 'the seeds to run', (text, earlier: number[] = []) => [...earlier, whole(text)])
  .option('--runs <n>', 'for each seed, replays, rehearsals and sub-agents aside', whole, 200)
  .option('--faults <n>', 'for each seed', whole, 40)
  .option('--live <n>', 'the next fault waits while more jobs than this are live', whole, MAX_LIVE_JOBS)
  .option('--minutes <n>', 'set no more faults for a seed after this long, and check what was done', whole)
  .addOption(new Option('--shape <name...>', 'deal only these kinds of work').choices([...new Set(SHAPES)]))
  .addOption(new Option('--fault <name...>', 'deal only these kinds of fault').choices(FAULT_KINDS))
  .addOption(new Option('--mutant <name...>', 'builds that must fail').choices(Object.keys(MUTANTS)))
  .parse()
  .opts<{
    seed?: number[];
    runs: number;
    faults: number;
    live: number;
    minutes?: number;
    shape?: Shape[];
    fault?: FaultKind[];
    mutant?: MutantName[];
  }>();
const seeds = options.seed ?? (options.mutant ? [] : [1, 2, 3, 4, 5]);
const mutants = options.mutant ?? (options.seed ? [] : (Object.keys(MUTANTS) as MutantName[]));

const teardown = new Teardown(pino());
const defer = (cleanup: () => unknown) => teardown.defer(cleanup);
let leaving: Promise<never> | undefined;
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
  process.on(
    signal,
    () => (leaving ??= teardown.run().then(() => process.exit(128 + constants.signals[signal]))),
  );

const programs = await findPrograms();
let hasFailed = false;
for (const seed of seeds) {
  const trial = await attempt(
    `seed ${seed}`,
    withRehearsals(makePlan({ ...options, seed }, { shapes: options.shape, faults: options.fault })),
  );
  if (trial.violations.length > 0) fail(`seed ${seed} broke a promise`, trial);
  else if (trial.struck.length < trial.rounds) fail(`seed ${seed} had faults that hit nothing`, trial);
}
for (const name of mutants) {
  const { breaks, faults, shapes, backtests }: Mutant = MUTANTS[name];
  const plan = makePlan(shapes ? AIMED_PLAN : MUTANT_PLAN, { faults, shapes: shapes ?? LONG_SHAPES });
  for (let tries = 1; tries <= MUTANT_TRIES; tries++) {
    const trial = await attempt(
      `mutant ${name}`,
      backtests ? withRehearsals(plan, backtests) : plan,
      buildMutant(defer, name),
    );
    if (trial.violations.some(({ promise }) => promise === breaks)) {
      console.log(`mutant ${name}: caught in trial ${tries}`);
      break;
    }
    if (tries === MUTANT_TRIES) fail(`mutant ${name} was not caught breaking promise ${breaks}`, trial);
  }
}
// A fault's timer may still be pending.
process.exit(hasFailed ? 1 : 0);

function whole(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Expected a whole number.');
  return Number(text);
}

async function findPrograms(): Promise<Programs> {
  await prepare();
  const { env } = process;
  if (env.PERDURE_TEST_NO_SANDBOX) throw new Error(`The workload runs code: ${env.PERDURE_TEST_NO_SANDBOX}`);
  const seaweed = { name: 'seaweedfs', version: '4', program: 'weed' };
  return {
    weed:
      env.PERDURE_TEST_WEED ??
      (await installFromConda(seaweed, { env, cacheDir: userCacheDir(), progress: console.error })),
    postgresBin: await findPostgres(),
  };
}

async function attempt(title: string, plan: Plan, perdure?: string): Promise<Trial> {
  const startedAt = Date.now();
  const trial = await runTrial(defer, plan, {
    programs: { ...programs, perdure },
    healMs: perdure ? MUTANT_HEAL_MS : undefined,
    maxLiveJobs: options.live,
    maxMs: options.minutes && options.minutes * 60_000,
    progress: (line) => console.error(`${title}: ${line}`),
  }).finally(() => leaving ?? teardown.run());
  const { ledger } = trial;
  const { modelCalls, toolCalls, decisions, signals, callbacks, pauses, backtests } = ledger;
  const orders = ledger.orders.filter(({ rehearsal }) => !rehearsal);
  const rehearsals = ledger.orders.filter(({ rehearsal, end }) => rehearsal && end);
  const distinct = (keys: string[]) => new Set(keys).size;
  const completed = orders.filter(({ end }) => end?.status === 'completed');
  const { used, isRehearsed } = new Books(ledger);
  const asksOf = (inRehearsals: boolean) =>
    modelCalls
      .filter(({ id, conversation }) => used.has(id) && isRehearsed(conversation) === inRehearsals)
      .flatMap(({ asks }) => asks);
  const sendsOf = (name: string) => toolCalls.filter(({ tool }) => tool === name);
  const payments = sendsOf('pay').filter(({ tookEffect }) => tookEffect);
  const doubts = decisions
    .filter(({ decision }) => decision !== 'approve' && decision !== 'deny')
    .filter(({ wasWarned }) => !wasWarned);
  const figures = {
    'runs completed': completed.filter(({ replay }) => !replay).length,
    'replays completed': completed.filter(({ replay }) => replay).length,
    'sub-agents': distinct(
      modelCalls
        .map((call) => call.conversation)
        .filter((name) => name.includes('/') && !name.endsWith('.summary')),
    ),
    summaries: distinct(modelCalls.flatMap(({ summary }) => summary ?? [])),
    'resumed after a stop': orders.filter(({ ids, end }) => end && !ids.includes(end.runId)).length,
    'failed by an outage': orders.filter(({ stops }) => stops.some((stop) => stop.unavailable)).length,
    'late starts': orders.filter(({ startsAt }) => startsAt).length,
    sleeps: asksOf(false).filter(({ kind }) => kind === 'sleep').length,
    signals: signals.length,
    'deferred calls': distinct(sendsOf('render').map(({ key }) => key)),
    callbacks: callbacks.length,
    pauses: pauses.length,
    refunds: sendsOf('refund').filter(({ tookEffect }) => tookEffect).length,
    'faults struck': trial.struck.length,
    'model calls': modelCalls.length,
    'made again':
      modelCalls.length - distinct(modelCalls.map((call) => `${call.conversation} ${call.history.length}`)),
    payments: payments.length,
    'paid twice': payments.length - distinct(payments.map(({ key }) => key)),
    'unknown outcomes': distinct(doubts.map(({ approvalId }) => approvalId)),
    'top-ups': orders.flatMap(({ caps }) => caps.slice(1)).length,
    'rehearsed submissions': rehearsals.filter(({ rehearsal }) => !rehearsal?.of).length,
    'rehearsed replays': rehearsals.filter(({ rehearsal }) => rehearsal?.until).length,
    'rehearsals in backtests': rehearsals.filter(({ rehearsal }) => rehearsal?.backtest).length,
    'calls held': asksOf(true).filter(({ kind }) => hasOutsideEffect(kind)).length,
    backtests: backtests.length,
    violations: trial.violations.length,
    seconds: Math.round((Date.now() - startedAt) / 1000),
  };
  console.log(
    `${title}: ${Object.entries(figures)
      .map(([name, count]) => `${count} ${name}`)
      .join(', ')}`,
  );
  for (const { name, end, capUsd } of backtests.slice(0, MAX_BACKTESTS_SHOWN))
    if (end)
      console.log(`  ${name}: ${end.status}, $${end.costUsd} of $${capUsd}, ${JSON.stringify(end.summary)}`);
  for (const { promise, run, what } of trial.violations) console.log(`  [${promise}] ${run}: ${what}`);
  return trial;
}

function fail(why: string, { ledger, logs }: Trial): void {
  hasFailed = true;
  const dir = mkdtempSync(join(tmpdir(), 'perdure-chaos-'));
  // With the origin, the ledger's times can be found in the logs.
  writeFileSync(
    join(dir, 'ledger.json'),
    JSON.stringify({ timeOrigin: performance.timeOrigin, ...ledger }, null, 1),
  );
  for (const [slot, log] of Object.entries(logs)) writeFileSync(join(dir, `${slot}.log`), log);
  console.log(`FAILED: ${why}. The ledger and the logs are in ${dir}`);
}
