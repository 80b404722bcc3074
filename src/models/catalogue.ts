import { type ModelPrice, type PriceCalculation, calcPrice } from '@pydantic/genai-prices';
import type { Price, Rates } from '../domain/money.js';

export interface CatalogueEntry {
  price: Price | null;
  contextWindow: number | null;
}

const HALF_HOUR_MS = 30 * 60_000;

/** What the bundled price catalogue knows of a model: at this provider, or else at its maker. */
export function lookUpModel(baseUrl: string, modelId: string): CatalogueEntry {
  const at = (timestamp: Date) =>
    calcPrice({}, modelId, { providerApiUrl: baseUrl, timestamp }) ?? calcPrice({}, modelId, { timestamp });
  const now = at(new Date());
  if (!now) return { price: null, contextWindow: null };

  // A run keeps one price. Where it varies by the hour, that is the dearest of the coming day.
  const halfHours = Array.isArray(now.model.prices) ? 48 : 0;
  const dearest = Array.from({ length: halfHours }, (_, n) => at(new Date(Date.now() + n * HALF_HOUR_MS)))
    .filter((quote) => quote !== null)
    .reduce((best, quote) => (outputRate(quote) > outputRate(best) ? quote : best), now);
  return { price: toPrice(dearest.model_price), contextWindow: now.model.context_window ?? null };
}

function outputRate(quote: PriceCalculation): number {
  return rateAbove(quote.model_price.output_mtok, 0) ?? 0;
}

function toPrice(listed: ModelPrice): Price | null {
  if (listed.input_mtok === undefined && listed.output_mtok === undefined) return null;
  const ratesAbove = (tokens: number): Rates => ({
    input: rateAbove(listed.input_mtok, tokens) ?? 0,
    output: rateAbove(listed.output_mtok, tokens) ?? 0,
    cached_input: rateAbove(listed.cache_read_mtok, tokens),
    cache_write: rateAbove(listed.cache_write_mtok, tokens),
  });
  const starts = Object.values(listed).flatMap((rate) =>
    typeof rate === 'object' ? rate.tiers.map((tier) => tier.start) : [],
  );
  const tiers = [...new Set(starts)].map((start) => ({ above_input_tokens: start, ...ratesAbove(start) }));
  return { ...ratesAbove(0), tiers };
}

function rateAbove(rate: ModelPrice[string], tokens: number): number | undefined {
  if (typeof rate !== 'object') return rate;
  return rate.tiers.findLast((tier) => tier.start <= tokens)?.price ?? rate.base;
}
