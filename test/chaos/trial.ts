// One plan from start to end: set up, hurt, heal, check.
import { setTimeout as sleep } from 'node:timers/promises';
import { Connection, Client as TemporalClient } from '@temporalio/client';
import { Outside } from '../support/outside.js';
import type { Defer } from '../support/scratch.js';
import type { Violation } from './books.js';
import { check } from './checker.js';
import { Client } from './client.js';
import { type Programs, Server, startCluster } from './cluster.js';
import { type Scene, setFault } from './faults.js';
import { Ledger, now } from './ledger.js';
import { Operator } from './operator.js';
import { type FaultKind, type Plan, refundsOf } from './plan.js';
import { Provider } from './provider.js';
import { runBacktest } from './rehearsals.js';
import { Senders } from './senders.js';
import { openDoor, serveTools, serveWebhook } from './tools.js';
import { Workload } from './workload.js';

/** These only end a hang. */
const [MAX_STRIKE_MS, MAX_HEAL_MS] = [120_000, 300_000];
export const MAX_LIVE_JOBS = 15;
/** With this many rounds still to come, a fault is sure to meet its prey. So the next round waits only briefly for that. */
const [MANY_ROUNDS, BRIEF_STRIKE_MS] = [40, 3000];
/**
 * A tenant's backtests go one at a time and give way to real work, so a long plan deals them faster than they end.
 * While many rounds are still to come, one that falls due with this many open is left out.
 */
const MAX_OPEN_BACKTESTS = 2;

export interface TrialOptions {
  programs: Programs;
  progress?: (line: string) => void;
  healMs?: number;
  /** Past this many, the next round waits, so that a slow machine meets its faults with no more work than a fast one. */
  maxLiveJobs?: number;
  /** After this long no further round begins. The trial then heals and is checked as usual. */
  maxMs?: number;
}

export interface Trial {
  ledger: Ledger;
  violations: Violation[];
  /** How many of the plan's rounds were begun. */
  rounds: number;
  /** The faults that happened. One that found nothing to hit is left out. */
  struck: FaultKind[];
  logs: Record<string, string>;
}

export async function runTrial(
  defer: Defer,
  plan: Plan,
  { programs, progress, healMs = MAX_HEAL_MS, maxLiveJobs = MAX_LIVE_JOBS, maxMs = Infinity }: TrialOptions,
): Promise<Trial> {
  const startedAt = now();
  // The day's allowance runs out partway through the trial.
  const limits = {
    refundsPerRun: 10,
    refundsPerDay: Math.ceil(refundsOf(plan) / 3),
    retryForMs: { stock: 5000 },
  };
  const [ledger, outside, stop] = [new Ledger(limits), new Outside(), new AbortController()];
  // Before any other cleanup, or the supervisors would start again what those have ended.
  const deferAfterStop: Defer = (cleanup) => defer(() => (stop.abort(), cleanup()));
  await outside.start();
  deferAfterStop(() => outside.stop());
  const door = await openDoor(deferAfterStop, outside);
  const setting = { outside, doorUrl: door.url, limits };
  const cluster = await startCluster(deferAfterStop, { programs, setting, ledger, stopping: stop.signal });
  const connection = Connection.lazy({ address: cluster.temporalAddress });
  deferAfterStop(() => connection.close());

  const noteMishap = (error: unknown) => stop.signal.aborted || ledger.mishaps.push(String(error));
  const client = new Client(cluster.apis, stop.signal);
  const senders = new Senders(client, ledger, plan.seed, noteMishap);
  const provider = new Provider(outside, ledger, plan.seed, senders);
  const toolTraps = serveTools(outside, ledger, plan.seed, senders);
  const hookTraps = serveWebhook(outside, ledger);
  const operator = new Operator(client, new TemporalClient({ connection }), ledger);
  const workload = new Workload(client, provider, operator, senders, toolTraps, ledger);
  const jobs = new Set<Promise<unknown>>();
  const openBacktests = new Set<Promise<unknown>>();
  const strikes = new Set<Promise<unknown>>();
  const recoveries = new Set<Promise<unknown>>();
  const track = (open: Set<Promise<unknown>>, work: Promise<unknown>) => {
    const tracked = work.catch(noteMishap).finally(() => open.delete(tracked));
    open.add(tracked);
    return tracked;
  };
  const scene: Scene = {
    cluster,
    provider,
    toolTraps,
    hookTraps,
    operator,
    client,
    door: new Server(ledger, 'refund', door),
    setting,
    ledger,
    meanwhile: (rest) => void track(recoveries, rest),
  };

  const struck: FaultKind[] = [];
  const jobsByName = new Map<string, Promise<unknown>>();
  let rounds = 0;
  for (const { jobs: batch, fault, pauseMs, backtests = [] } of plan.rounds) {
    if (now() - startedAt > maxMs) break;
    rounds++;
    while (jobs.size > maxLiveJobs && (await endsWithin(MAX_STRIKE_MS, Promise.race(jobs))));
    const set = await setFault(scene, fault);
    const striking = track(
      strikes,
      set.struck.then(() => struck.push(fault.kind)),
    );
    for (const job of batch) jobsByName.set(job.name, track(jobs, workload.run(job)));
    const isNearEnd = plan.rounds.length - rounds < MANY_ROUNDS;
    for (const backtest of backtests) {
      const originals = Promise.all(backtest.jobs.map((name) => jobsByName.get(name)!));
      const runIfRoom = () =>
        (isNearEnd || openBacktests.size < MAX_OPEN_BACKTESTS) &&
        track(openBacktests, runBacktest(client, ledger, backtest));
      void track(jobs, originals.then(runIfRoom));
    }
    const patienceMs = isNearEnd ? MAX_STRIKE_MS : BRIEF_STRIKE_MS;
    await endsWithin(patienceMs, Promise.race([striking, Promise.all(jobs)]));
    progress?.(
      `${rounds}/${plan.rounds.length} ${fault.kind} at ${Math.round((now() - startedAt) / 1000)} s, with ${jobs.size} jobs live and ${ledger.mishaps.length} mishaps`,
    );
    await sleep(pauseMs);
  }

  await endsWithin(MAX_STRIKE_MS, Promise.race([Promise.all(strikes), Promise.all(jobs)]));
  for (const traps of [provider.traps, toolTraps, hookTraps, operator.traps]) traps.clear();
  await Promise.all(recoveries);
  progress?.(`healed, with ${jobs.size} jobs live`);
  await endsWithin(healMs, Promise.all(jobs));
  await workload.readDaysUse();
  stop.abort();

  // A request whose sender was killed halfway through it is no complaint.
  ledger.mishaps.push(...outside.complaints.filter((complaint) => complaint !== 'Error: aborted'));
  const logs = Object.fromEntries([...cluster.apis, ...cluster.workers].map(({ slot, log }) => [slot, log]));
  return { ledger, violations: check(ledger), rounds, struck, logs };
}

function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return Promise.race([work.then(() => true), sleep(ms, false, { ref: false })]);
}
