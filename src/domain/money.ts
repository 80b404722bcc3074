import { z } from 'zod';

const NANOS_PER_USD = 1e9;

const UsdPerMillionTokens = z.number().min(0).max(1e6);

const Rates = z.strictObject({
  input: UsdPerMillionTokens.describe('Dollars per million input tokens'),
  output: UsdPerMillionTokens.describe('Dollars per million output tokens'),
  cached_input: UsdPerMillionTokens.optional().describe(
    'Dollars per million input tokens that are read from the prompt cache',
  ),
  cache_write: UsdPerMillionTokens.optional().describe(
    'Dollars per million input tokens that are written to the prompt cache',
  ),
});
export type Rates = z.infer<typeof Rates>;

/** A tier's rates apply to the whole call once its prompt is longer than `above_input_tokens`. */
export const Price = Rates.extend({
  tiers: z
    .array(
      Rates.extend({
        above_input_tokens: z
          .int()
          .min(0)
          .describe('The tier’s rates apply to the whole of a call whose prompt is longer than this'),
      }),
    )
    .optional()
    .describe('Other rates for long prompts'),
});
export type Price = z.infer<typeof Price>;

const Tokens = z.number().min(0);

/** The buckets never overlap. */
export const TokenUsage = z.object({
  fresh_input: Tokens,
  cached_input: Tokens,
  cache_write: Tokens,
  output: Tokens,
});
export type TokenUsage = z.infer<typeof TokenUsage>;

export function promptTokens(usage: TokenUsage): number {
  return usage.fresh_input + usage.cached_input + usage.cache_write;
}

export function usdToNanos(usd: number): number {
  return Math.round(usd * NANOS_PER_USD);
}

export function nanosToUsd(nanos: number): number {
  return nanos / NANOS_PER_USD;
}

export function costNanos(price: Price, usage: TokenUsage): number {
  const rates = reachableRates(price, promptTokens(usage)).at(-1) ?? price;
  return sumNanos([
    [usage.fresh_input, rates.input],
    [usage.cached_input, rates.cached_input ?? rates.input],
    [usage.cache_write, rates.cache_write ?? rates.input],
    [usage.output, rates.output],
  ]);
}

/** No call with at most these many tokens costs more, however they fall into buckets and tiers. */
export function worstCaseNanos(price: Price, inputTokens: number, outputTokens: number): number {
  const reachable = reachableRates(price, inputTokens);
  const inputRates = reachable.flatMap((each) => [each.input, each.cached_input ?? 0, each.cache_write ?? 0]);
  return sumNanos([
    [inputTokens, Math.max(...inputRates)],
    [outputTokens, Math.max(...reachable.map((rates) => rates.output))],
  ]);
}

function reachableRates(price: Price, inputTokens: number): Rates[] {
  const tiers = (price.tiers ?? []).filter((tier) => inputTokens > tier.above_input_tokens);
  return [price, ...tiers.sort((a, b) => a.above_input_tokens - b.above_input_tokens)];
}

/** Sums in pico-dollars, where a rate is a whole number, and rounds up once. */
function sumNanos(lines: [tokens: number, usdPerMillion: number][]): number {
  let picos = 0n;
  for (const [tokens, rate] of lines) picos += BigInt(tokens) * BigInt(Math.round(rate * 1e6));
  return Number((picos + 999n) / 1000n);
}
