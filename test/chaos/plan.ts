// All that a seed decides: the work, and the faults that meet it.
import { createHash } from 'node:crypto';

/** What the model asks for in one call. */
export type Action =
  | { kind: 'look' | 'save' | 'append' | 'audit' | 'read' | 'write' | 'leak' | 'wait' | 'stock' }
  | { kind: 'pay' | 'render' | 'refund'; amount: number }
  | { kind: 'sleep'; seconds: number }
  | { kind: 'delegate'; turns: Action[][] }
  | { kind: 'script'; inner: Action[] };

export interface Job {
  name: string;
  shape: Shape;
  /** Each is one reply's calls, and an answer follows the last. A pipeline's are those of its sub-agents. */
  turns: Action[][];
  /** Whether it is sent to both APIs at once under one idempotency key, and again when it has ended. */
  isDoubled: boolean;
  /** Step 0 of a turn is its model call, and the rest are its tool calls. */
  replayFrom?: { turn: number; step: number };
  /** It is cancelled this long after it was submitted, and then replayed from where it stopped. */
  cancelAfterMs?: number;
  /** Or it is cancelled once this many of its calls have been seen to wait. */
  cancelAtWait?: number;
  /** How long after its submission its `start_at` is. */
  startAfterMs?: number;
  /** It is submitted as a rehearsal. */
  isRehearsal?: boolean;
  /** Each time that it has stopped, its replay is rehearsed before the real one. */
  rehearsesStops?: boolean;
  /** Once it has completed, a replay is rehearsed from the step that lies this far through it, between 0 and 1. */
  rehearsedFrom?: number;
  /** Or these turns are rehearsed as the next run of its thread. */
  rehearsedNext?: Action[][];
}

export const BACKTEST_KINDS = [
  'unchanged',
  'instructions',
  'model',
  'tight',
  'cancelled',
  'control',
] as const;
export type BacktestKind = (typeof BACKTEST_KINDS)[number];

export interface PlannedBacktest {
  name: string;
  kind: BacktestKind;
  /** It starts when these are over. No job is in two backtests. */
  jobs: string[];
}

export interface Fault {
  kind: FaultKind;
  /** Which of a pair of processes, or of two ways to stop the database. */
  pick: 0 | 1;
  /** Between 0 and 1: how long it lasts or how many calls it hits, within what suits its kind. */
  size: number;
}

export interface Plan {
  seed: number;
  /** A round's jobs are submitted as its fault is set, so that every fault meets work. */
  rounds: { jobs: Job[]; fault: Fault; pauseMs: number; backtests?: PlannedBacktest[] }[];
}

export const FAULT_KINDS = [
  'kill_worker',
  'kill_worker_paying',
  'kill_api',
  'freeze_worker',
  'freeze_worker_until_overtaken',
  'freeze_api',
  'rolling_restart',
  'restart_temporal',
  'lose_temporal',
  'restart_database',
  'damage_blob',
  'reload_config',
  'withdraw_tool',
  'webhook_500',
  'model_429',
  'model_500',
  'model_cut',
  'model_stall',
  'tool_500',
  'tool_cut',
  'payment_303',
  'payment_throws',
  'duplicate_decision',
  'late_decision',
  'forged_signal',
  'tool_unreachable',
  'tool_503',
  'long_outage',
  'refund_rush',
  'pause_tenant',
  'pause_agent',
  'pause_tool',
  'pause_run',
] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

export const LONG_SHAPES = ['calls', 'files', 'sub_agents', 'script', 'pipeline', 'tight_budget'] as const;
const MORE_SHAPES = ['long_talk', 'planner', 'scheduled', 'attachment'] as const;
export const WAITING_SHAPES = ['waits', 'waiting_agents', 'waiting_script', 'refunds', 'outage'] as const;
/**
 * `repaid` is an errand that pays, and is replayed from that payment. `doubted` is one whose payment gets no answer,
 * and which is cancelled while that is in doubt. `short_wait` is one that waits or refunds.
 */
export type Shape =
  | (typeof LONG_SHAPES | typeof MORE_SHAPES | typeof WAITING_SHAPES)[number]
  | ('errand' | 'repaid' | 'doubted' | 'short_wait');
/** Three jobs in four make one call, which lets two cores get through a thousand. */
export const SHAPES = [...LONG_SHAPES, ...MORE_SHAPES, ...WAITING_SHAPES].flatMap((shape): Shape[] => [
  shape,
  'errand',
  'errand',
  'short_wait',
]);
export const isWaiting = (shape: Shape) => ['short_wait', ...WAITING_SHAPES].includes(shape);
/** A sleep that outlasts any trial, so that only a message ends it. */
export const NAP_SECONDS = 3600;

/** Some faults can only strike a certain kind of call, so the first job of their round is one that makes it. */
const BAIT: Partial<Record<FaultKind, Shape>> = {
  damage_blob: 'attachment',
  withdraw_tool: 'calls',
  payment_303: 'calls',
  payment_throws: 'repaid',
  tool_unreachable: 'refunds',
  tool_503: 'calls',
  long_outage: 'outage',
  refund_rush: 'refunds',
  pause_tenant: 'calls',
  pause_agent: 'sub_agents',
  pause_tool: 'calls',
  pause_run: 'sub_agents',
};

/** A number from 0 up to 1 that depends on nothing but `parts`. */
export function chance(...parts: (string | number)[]): number {
  return createHash('sha256').update(parts.join(' ')).digest().readUInt32BE() / 2 ** 32;
}

class Dice {
  #rolls = 0;

  constructor(private readonly seed: number) {}

  roll = () => chance(this.seed, this.#rolls++);
  below = (limit: number) => Math.floor(this.roll() * limit);

  /** From shuffled decks, so that each card comes once before any comes twice. */
  deal<T>(deck: readonly T[], count: number): T[] {
    const dealt: T[] = [];
    while (dealt.length < count) {
      const left = [...deck];
      while (left.length > 0) dealt.push(...left.splice(this.below(left.length), 1));
    }
    return dealt.slice(0, count);
  }
}

interface Size {
  seed: number;
  runs: number;
  faults: number;
}

export function makePlan(
  { seed, runs, faults }: Size,
  decks: { faults?: readonly FaultKind[]; shapes?: readonly Shape[] } = {},
): Plan {
  if (!(faults >= 1 && runs >= faults)) throw new Error('A plan needs a fault, and a run for each fault.');
  const dice = new Dice(seed);
  const kinds = dice.deal(decks.faults ?? FAULT_KINDS, faults);
  const roundOf = (index: number) => Math.floor((index * faults) / runs);
  const jobs = dice.deal(decks.shapes ?? SHAPES, runs).map((dealt, index) => {
    const kind = kinds[roundOf(index)]!;
    // A rush takes all the jobs of its round.
    const bait = (roundOf(index) !== roundOf(index - 1) || kind === 'refund_rush') && BAIT[kind];
    return makeJob(dice, `job${index}`, bait || dealt, { mayCancel: !bait });
  });
  const rounds = kinds.map((kind, round) => ({
    jobs: jobs.filter((_, index) => roundOf(index) === round),
    fault: { kind, pick: dice.below(2) as 0 | 1, size: dice.roll() },
    pauseMs: 500 + dice.below(2000),
  }));
  return { seed, rounds };
}

/** The steps of these are not one for each turn and call. */
const IRREGULAR: Shape[] = ['pipeline', 'planner', 'long_talk', 'attachment', 'outage'];
/** The product words some requests of these, so the mock model could not tell a candidate's from a control's. */
const UNCONTROLLED: Shape[] = ['pipeline', 'planner', 'long_talk'];
/** The most runs in a backtest that asks a model. */
const MAX_PAID_RUNS = 6;
/** A longer plan gets more backtests, and not larger ones. */
const JOBS_A_DECK_OF_BACKTESTS = 200;

/** Adds rehearsals and backtests to a plan. They have dice of their own, so its jobs and faults stay as they are. */
export function withRehearsals(plan: Plan, kinds: readonly BacktestKind[] = BACKTEST_KINDS): Plan {
  const dice = new Dice(-1 - plan.seed);
  const real = plan.rounds.flatMap(({ jobs }) => jobs);
  const shapes = [...new Set(real.map(({ shape }) => shape))].filter((shape) => shape !== 'scheduled');
  const dealt = dice.deal(shapes.length > 0 ? shapes : ['errand' as const], plan.rounds.length);
  const backtests = planBacktests(dice, real, kinds);
  const rounds = plan.rounds.map((round, index) => {
    const jobs = round.jobs.map((job) => withFollowUps(dice, job));
    const rehearsed = makeJob(dice, `rehearsal${index}`, dealt[index]!, { mayCancel: true });
    if (index % 2 === 0) jobs.push({ ...rehearsed, replayFrom: undefined, isRehearsal: true });
    if (index % 8 === 1) {
      const turns = turnsOf(dice, 'doubted');
      jobs.push({ name: `doubted${index}`, shape: 'doubted', turns, isDoubled: false, rehearsesStops: true });
    }
    const isDue = (backtest: PlannedBacktest) => jobs.some(({ name }) => name === backtest.jobs.at(-1));
    return { ...round, jobs, backtests: backtests.filter(isDue) };
  });
  return { ...plan, rounds };
}

function withFollowUps(dice: Dice, job: Job): Job {
  const [rehearsesStops, fate] = [dice.roll() < 0.5, dice.roll()];
  const odds = job.turns.flat().length > 1 ? 0.2 : 0.03;
  if (fate < odds) return { ...job, rehearsesStops, rehearsedFrom: dice.roll() };
  if (fate >= 2 * odds || IRREGULAR.includes(job.shape) || job.shape === 'tight_budget')
    return { ...job, rehearsesStops };
  const [next] = dice.deal<Shape>(isWaiting(job.shape) ? ['refunds', 'waits'] : ['calls', 'files'], 1);
  return { ...job, rehearsesStops, rehearsedNext: turnsOf(dice, next!) };
}

/** Each gets a stretch of the jobs. A long plan's last jobs are left out, so that its backtests meet faults too. */
function planBacktests(dice: Dice, jobs: Job[], kinds: readonly BacktestKind[]): PlannedBacktest[] {
  const isLong = jobs.length >= 100;
  const deck = isLong && kinds.includes('unchanged') ? [...kinds, 'unchanged' as const] : kinds;
  const count = deck.length * Math.max(1, Math.round(jobs.length / JOBS_A_DECK_OF_BACKTESTS));
  const share = (jobs.length - (isLong ? 0.2 * Math.min(jobs.length, JOBS_A_DECK_OF_BACKTESTS) : 0)) / count;
  return dice.deal(deck, count).flatMap((kind, index) => {
    const stretch = jobs
      .slice(Math.floor(index * share), Math.floor((index + 1) * share))
      .filter(({ shape }) => kind !== 'control' || !UNCONTROLLED.includes(shape));
    const longest = stretch.toSorted((a, b) => b.turns.flat().length - a.turns.flat().length);
    const chosen = stretch.filter((job) => kind === 'unchanged' || longest.indexOf(job) < MAX_PAID_RUNS);
    return chosen.length > 0
      ? { name: `backtest${index} (${kind})`, kind, jobs: chosen.map(({ name }) => name) }
      : [];
  });
}

/** What all the refunds of a plan come to, its replays and rehearsals aside. */
export function refundsOf({ rounds }: Plan): number {
  const sumOf = (actions: Action[]): number => actions.reduce((sum, action) => sum + amountOf(action), 0);
  const amountOf = (action: Action): number => {
    if (action.kind === 'delegate') return sumOf(action.turns.flat());
    if (action.kind === 'script') return sumOf(action.inner);
    return action.kind === 'refund' ? action.amount : 0;
  };
  const real = rounds.flatMap(({ jobs }) => jobs.filter(({ isRehearsal }) => !isRehearsal));
  return sumOf(real.flatMap(({ turns }) => turns.flat()));
}

function makeJob(dice: Dice, name: string, shape: Job['shape'], { mayCancel }: { mayCancel: boolean }): Job {
  const turns = turnsOf(dice, shape);
  const isDoubled = dice.roll() < 0.25;
  if (shape === 'repaid') return { name, shape, turns, isDoubled, replayFrom: { turn: 0, step: 1 } };
  const fate = dice.roll();
  if (isWaiting(shape) && fate >= 0.3 && fate < 0.5)
    return { name, shape, turns, isDoubled, startAfterMs: 2000 + dice.below(6000) };
  if (isWaiting(shape) && fate >= 0.5 && fate < 0.85 && mayCancel)
    return { name, shape, turns, isDoubled, cancelAtWait: 1 + dice.below(shape === 'short_wait' ? 1 : 3) };
  // A replay has a budget of its own, and a schedule would start its next run.
  if (fate >= 0.85 && mayCancel && shape !== 'tight_budget' && shape !== 'scheduled')
    return { name, shape, turns, isDoubled, cancelAfterMs: dice.below(1500 * turns.length) };
  if (fate >= 0.25 || IRREGULAR.includes(shape)) return { name, shape, turns, isDoubled };
  const turn = dice.below(turns.length + 1);
  const calls = turns[turn] ?? [];
  // A sub-agent is known to the provider by its task, so one that a reused reply started again would pass for the first.
  const startsAgents = calls.some(({ kind }) => kind === 'delegate' || kind === 'script');
  const step = startsAgents ? 0 : dice.below(calls.length + 1);
  return { name, shape, turns, isDoubled, replayFrom: { turn, step } };
}

function turnsOf(dice: Dice, shape: Job['shape']): Action[][] {
  const [look, save, append, audit] = (['look', 'save', 'append', 'audit'] as const).map((kind) => ({
    kind,
  })) as [Action, Action, Action, Action];
  const pay = (): Action => ({ kind: 'pay', amount: 1 + dice.below(100) });
  const delegate = (...turns: Action[][]): Action => ({ kind: 'delegate', turns });
  const script = (...inner: Action[]): Action => ({ kind: 'script', inner });
  const [wait, stock, nap]: [Action, Action, Action] = [
    { kind: 'wait' },
    { kind: 'stock' },
    { kind: 'sleep', seconds: NAP_SECONDS },
  ];
  const sleep = (): Action => ({ kind: 'sleep', seconds: 2 + dice.below(5) });
  const render = (): Action => ({ kind: 'render', amount: 1 + dice.below(100) });
  // Cents, whose sums binary fractions get wrong.
  const refund = (): Action => ({ kind: 'refund', amount: (1 + dice.below(600)) / 100 });
  switch (shape) {
    case 'short_wait':
      return [dice.deal([sleep(), nap, wait, wait, render(), render(), refund(), refund()], 1)];
    case 'waits':
      // The message that ends a nap would excuse any later sleep for ending early.
      return [[wait, wait, render()], [sleep()], [nap, look]];
    case 'waiting_agents':
      return [
        [delegate([sleep()], [wait, wait]), delegate([render()])],
        [delegate([nap]), render()],
      ];
    case 'waiting_script':
      return [[script(...dice.deal([wait, wait, render(), sleep(), refund(), delegate([wait])], 6))]];
    case 'refunds':
      return [
        [refund(), refund(), refund()],
        [delegate([refund()]), refund()],
      ];
    case 'outage': {
      const callers = [stock, delegate([stock, wait]), script(render(), stock)];
      return [[...dice.deal(callers, 1), delegate([sleep()], [render()]), refund()], [save]];
    }
    case 'errand':
      return [dice.deal([pay(), pay(), save, look], 1)];
    case 'calls':
      return [dice.deal([look, save, pay()], 3), [pay(), pay()], [save]];
    case 'files':
      return [[append, append], dice.deal([append, look, pay()], 3), [append], [audit]];
    case 'sub_agents':
      return [[append], [delegate([append, pay()]), delegate([look], [append]), pay()], [audit]];
    case 'script':
      return [
        [{ kind: 'script', inner: [append, ...dice.deal([look, pay(), save, delegate([look])], 4)] }],
        [audit],
      ];
    case 'pipeline':
    case 'planner':
      return [[look, pay()]];
    case 'repaid':
      // By the user's own tool, and approved as it stands.
      return [[{ kind: 'pay', amount: 21 * (1 + dice.below(4)) }]];
    case 'doubted':
      // By either tool, and approved as it stands.
      return [[{ kind: 'pay', amount: 7 * (1 + dice.below(12)) }], [save]];
    case 'scheduled':
      return [[pay()]];
    case 'long_talk':
      return [[look], [pay()], [save], [look], [pay()], [look]];
    case 'attachment':
      return [[{ kind: 'read' }, { kind: 'leak' }], [{ kind: 'write' }], [{ kind: 'read' }]];
    case 'tight_budget':
      return [[delegate([look]), delegate([save]), delegate([look]), pay()]];
  }
}
