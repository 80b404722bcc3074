import { z } from 'zod';
import type { TokenUsage } from '../../../domain/money.js';
import { Count } from '../attempt.js';

const CacheDetails = z.object({ cached_tokens: Count.nullish(), cache_write_tokens: Count.nullish() });

const ChatUsage = z.object({
  prompt_tokens: Count.min(1),
  completion_tokens: Count,
  total_tokens: Count.nullish(),
  prompt_tokens_details: CacheDetails.nullish(),
  /** DeepSeek reports cached tokens here. */
  prompt_cache_hit_tokens: Count.nullish(),
});

const ResponsesUsage = z.object({
  input_tokens: Count.min(1),
  output_tokens: Count,
  input_tokens_details: CacheDetails.nullish(),
});

const XAI_TICKS_PER_USD = 1e10;
const Usd = z.number().min(0).max(1e6);

const Bill = z.object({
  // OpenRouter sends these. With the user's own upstream key, `cost` is only OpenRouter's fee.
  cost: Usd.nullish(),
  is_byok: z.boolean().nullish(),
  cost_details: z.object({ upstream_inference_cost: Usd.nullish() }).nullish(),
  // xAI sends this.
  cost_in_usd_ticks: Count.nullish(),
});

/** What the call cost in all, if the usage says. */
export function readBilledUsd(reported: unknown): number | undefined {
  const { cost, is_byok, cost_details, cost_in_usd_ticks: ticks } = Bill.safeParse(reported).data ?? {};
  if (typeof ticks === 'number') return ticks / XAI_TICKS_PER_USD;
  const upstream = is_byok ? cost_details?.upstream_inference_cost : 0;
  return typeof cost === 'number' && typeof upstream === 'number' ? cost + upstream : undefined;
}

export function readChatUsage(reported: unknown): TokenUsage | undefined {
  const { data } = ChatUsage.safeParse(reported);
  if (!data) return undefined;
  // Some servers count reasoning only in the total, and bill it as output.
  const output = Math.max(data.completion_tokens, (data.total_tokens ?? 0) - data.prompt_tokens);
  const cached_tokens = data.prompt_tokens_details?.cached_tokens ?? data.prompt_cache_hit_tokens;
  return toBuckets(data.prompt_tokens, output, { ...data.prompt_tokens_details, cached_tokens });
}

export function readResponsesUsage(reported: unknown): TokenUsage | undefined {
  const { data } = ResponsesUsage.safeParse(reported);
  return data && toBuckets(data.input_tokens, data.output_tokens, data.input_tokens_details ?? {});
}

/** Both protocols count cached tokens within the input. */
function toBuckets(input: number, output: number, cache: z.infer<typeof CacheDetails>): TokenUsage {
  const cached = Math.min(cache.cached_tokens ?? 0, input);
  const written = Math.min(cache.cache_write_tokens ?? 0, input - cached);
  return { fresh_input: input - cached - written, cached_input: cached, cache_write: written, output };
}
