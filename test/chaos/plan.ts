// All that a seed decides: the work, and the faults that meet it.
import { createHash } from 'node:crypto';

/** What the model asks for in one call. */
export type Action =
  | { kind: 'look' | 'save' | 'append' | 'audit' | 'read' | 'write' | 'leak' }
  | { kind: 'pay'; amount: number }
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
  rounds: { jobs: Job[]; fault: Fault; pauseMs: number }[];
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
] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

export const LONG_SHAPES = ['calls', 'files', 'sub_agents', 'script', 'pipeline', 'tight_budget'] as const;
const MORE_SHAPES = ['long_talk', 'planner', 'scheduled', 'attachment'] as const;
/** `repaid` is an errand that pays, and is replayed from that payment. */
export type Shape = (typeof LONG_SHAPES | typeof MORE_SHAPES)[number] | 'errand' | 'repaid';
/** Three jobs in four are errands, which lets two cores get through a thousand. */
const SHAPES = [...LONG_SHAPES, ...MORE_SHAPES].flatMap((shape): Shape[] => [
  shape,
  'errand',
  'errand',
  'errand',
]);
/** Some faults can only strike a certain kind of call, so the first job of their round is one that makes it. */
const BAIT: Partial<Record<FaultKind, Shape>> = {
  damage_blob: 'attachment',
  withdraw_tool: 'calls',
  payment_303: 'calls',
  payment_throws: 'repaid',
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
    const bait = roundOf(index) !== roundOf(index - 1) && BAIT[kinds[roundOf(index)]!];
    return makeJob(dice, `job${index}`, bait || dealt, { mayCancel: !bait });
  });
  const rounds = kinds.map((kind, round) => ({
    jobs: jobs.filter((_, index) => roundOf(index) === round),
    fault: { kind, pick: dice.below(2) as 0 | 1, size: dice.roll() },
    pauseMs: 500 + dice.below(2000),
  }));
  return { seed, rounds };
}

function makeJob(dice: Dice, name: string, shape: Job['shape'], { mayCancel }: { mayCancel: boolean }): Job {
  const turns = turnsOf(dice, shape);
  const isDoubled = dice.roll() < 0.25;
  if (shape === 'repaid') return { name, shape, turns, isDoubled, replayFrom: { turn: 0, step: 1 } };
  const fate = dice.roll();
  // A replay has a budget of its own, and a schedule would start its next run.
  if (fate >= 0.85 && mayCancel && shape !== 'tight_budget' && shape !== 'scheduled')
    return { name, shape, turns, isDoubled, cancelAfterMs: dice.below(1500 * turns.length) };
  // The steps of these are not one for each turn and call.
  if (fate >= 0.25 || ['pipeline', 'planner', 'long_talk', 'attachment'].includes(shape))
    return { name, shape, turns, isDoubled };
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
  switch (shape) {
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
