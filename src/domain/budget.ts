import { z } from 'zod';
import { type Price, nanosToUsd, usdToNanos, worstCaseNanos } from './money.js';
import { Refusal } from './refusal.js';
import { Duration, durationMs } from './scalars.js';

const Turns = z.int().min(1).max(1_000_000);

export const Budget = z.strictObject({
  max_usd: z
    .number()
    .min(0)
    .max(1_000_000)
    .nullable()
    .describe('The most that model calls may cost, in dollars. `null` lifts the limit'),
  max_tokens: z
    .int()
    .min(1)
    .nullable()
    .describe('The most input and output tokens together. `null` lifts the limit'),
  max_turns: Turns.describe('The most model replies, not counting summaries'),
  soft_turns: Turns.describe('After this many turns, the model is told to wrap up'),
  max_working_time: Duration.nullable().describe(
    'The most time that steps may run. Waits for people, money and retries do not count',
  ),
  on_exceeded: z
    .enum(['pause', 'fail'])
    .describe('What a run does at a limit: `pause` waits for a higher one, and `fail` ends the run'),
});
export type Budget = z.infer<typeof Budget>;

/** The limits that someone stated. `null` lifts a limit. */
export const BudgetChange = Budget.partial();
export type BudgetChange = z.infer<typeof BudgetChange>;

const withDefault = <Key extends keyof Budget>(key: Key, text: string) =>
  BudgetChange.shape[key].describe(`${Budget.shape[key].description}. Default: ${text}`);

/** An agent's `budget`. What it leaves out comes from `defaultBudget`. */
export const AgentBudget = z.strictObject({
  max_usd: withDefault('max_usd', '`5` if the model has a price'),
  max_tokens: withDefault('max_tokens', '`1000000` if the model has no price'),
  max_turns: withDefault('max_turns', '`60`'),
  soft_turns: withDefault('soft_turns', 'two thirds of `max_turns`'),
  max_working_time: withDefault('max_working_time', 'no limit'),
  on_exceeded: withDefault('on_exceeded', '`pause`'),
});

/** Dollars cannot be counted for a model with no price, and this many tokens cost a few of them at usual rates. */
const UNPRICED_MAX_TOKENS = 1_000_000;

export const GIVE_A_PRICE = 'Give the model a price in the config, or run `perdure models update`.';

const DEFAULT_TURNS = 60;

const softTurnsOf = (maxTurns: number) => Math.ceil((2 * maxTurns) / 3);

export function defaultBudget(isPriced: boolean): Budget {
  return {
    max_usd: isPriced ? 5 : null,
    max_tokens: isPriced ? null : UNPRICED_MAX_TOKENS,
    max_turns: DEFAULT_TURNS,
    soft_turns: softTurnsOf(DEFAULT_TURNS),
    max_working_time: null,
    on_exceeded: 'pause',
  };
}

/** The budget with these limits. Its `soft_turns` goes on following `max_turns`, unless that has been set to anything else. */
export function withLimits(budget: Budget, limits: BudgetChange): Budget {
  const follows = budget.soft_turns === softTurnsOf(budget.max_turns);
  const soft_turns = follows ? softTurnsOf(limits.max_turns ?? budget.max_turns) : budget.soft_turns;
  return { ...budget, soft_turns, ...limits };
}

/** What is no longer available: charged, or held by a call in flight. */
export interface Used {
  nanos: number;
  tokens: number;
  turns: number;
  workingMs: number;
}

export interface PlannedCall {
  price: Price | null;
  inputTokens: number;
  outputTokens: number;
  /** Output that may be billed beyond `outputTokens`, and so cannot be lowered. */
  uncappedTokens?: number;
}

export interface Reservation extends PlannedCall {
  nanos: number;
  timeLeftMs: number | null;
}

export interface Shortfall {
  limit:
    | 'max_usd'
    | 'max_tokens'
    | 'max_turns'
    | 'max_working_time'
    | 'usd_per_day'
    | 'usd_per_month'
    | 'shared_usd';
  message: string;
}

/** With less room than this, a reply would most likely be paid for and cut off. */
const USEFUL_OUTPUT_TOKENS = 512;

/** The most that the next model call may take, or the limit that rules it out. */
export function fitCall(budget: Budget, used: Used, call: PlannedCall): Reservation | Shortfall {
  if (used.turns >= budget.max_turns) {
    return { limit: 'max_turns', message: `all ${budget.max_turns} turns are used` };
  }
  const timeLeftMs =
    budget.max_working_time === null ? null : durationMs(budget.max_working_time) - used.workingMs;
  if (timeLeftMs !== null && timeLeftMs <= 0) {
    return { limit: 'max_working_time', message: `the run has worked for its ${budget.max_working_time}` };
  }

  const { price, inputTokens, uncappedTokens = 0 } = call;
  if (!price && budget.max_usd !== null) {
    return { limit: 'max_usd', message: 'the model has no known price, so a cap in dollars cannot be kept' };
  }
  const floor = Math.min(call.outputTokens, USEFUL_OUTPUT_TOKENS);
  const tokenRoom = (budget.max_tokens ?? Infinity) - used.tokens - inputTokens - uncappedTokens;
  if (tokenRoom < floor) {
    const message = `${used.tokens} of ${budget.max_tokens} tokens are used, and the next call may take ${inputTokens + uncappedTokens + floor}`;
    return { limit: 'max_tokens', message };
  }

  const worstCase = (outputTokens: number) =>
    price ? worstCaseNanos(price, inputTokens, outputTokens + uncappedTokens) : 0;
  const nanosLeft = budget.max_usd === null ? Infinity : usdToNanos(budget.max_usd) - used.nanos;
  if (worstCase(floor) > nanosLeft) {
    const message = `$${nanosToUsd(used.nanos)} of $${budget.max_usd} is spent, and the next call may cost $${nanosToUsd(worstCase(floor))}`;
    return { limit: 'max_usd', message };
  }

  const ceiling = Math.min(call.outputTokens, tokenRoom);
  const outputTokens = largest(floor, ceiling, (tokens) => worstCase(tokens) <= nanosLeft);
  return { price, inputTokens, outputTokens, uncappedTokens, nanos: worstCase(outputTokens), timeLeftMs };
}

/** The most tokens that the call may be charged for. */
export function tokensOf({ inputTokens, outputTokens, uncappedTokens = 0 }: PlannedCall): number {
  return inputTokens + outputTokens + uncappedTokens;
}

/** The same call with its output lowered to cost no more than `nanos`, if it can be. */
export function lowerToFit(reservation: Reservation, nanos: number): Reservation | undefined {
  const budget = { ...defaultBudget(true), max_usd: nanosToUsd(Math.max(0, nanos)) };
  const fit = fitCall(budget, { nanos: 0, tokens: 0, turns: 0, workingMs: 0 }, reservation);
  return 'limit' in fit ? undefined : { ...fit, timeLeftMs: reservation.timeLeftMs };
}

/** The largest integer in `low..high` that fits, given that `low` does. */
function largest(low: number, high: number, fits: (n: number) => boolean): number {
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}

const LIMITS = ['max_usd', 'max_tokens', 'max_turns', 'max_working_time'] as const;

/** How much a limit allows. One that is lifted allows any amount. */
function amountOf(limit: number | string | null | undefined): number {
  return typeof limit === 'string' ? durationMs(limit) : (limit ?? Infinity);
}

/** The limits in `wanted` that allow more than those in `ceiling` do. */
export function limitsAbove(wanted: BudgetChange, ceiling: BudgetChange): (typeof LIMITS)[number][] {
  return LIMITS.filter(
    (limit) => wanted[limit] !== undefined && amountOf(wanted[limit]) > amountOf(ceiling[limit]),
  );
}

type Priced = { name: string; price: Price | null };

/** Throws if a run under a cap in dollars has a model with no price. A fallback with no price is just skipped. */
export function requirePrices({ model, judge }: { model: Priced; judge?: Priced }): void {
  const unpriced = [model, judge ?? model].find(({ price }) => !price);
  if (!unpriced) return;
  const message = `"${unpriced.name}" has no known price, so a cap or a quota in dollars cannot be kept. ${GIVE_A_PRICE} Or cap it with max_tokens alone.`;
  throw Refusal.ofField('budget.max_usd', message, 'model_unpriced');
}
