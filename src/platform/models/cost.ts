import type { ModelSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { type Price, type Rates, costNanos, usdToNanos } from '../../domain/money.js';
import type { ModelReply } from '../../domain/transcript.js';
import type { CatalogueEntry } from './catalogue/catalogue.js';

/** Tiers that cost more than the standard one, and so cannot be priced as it is. */
const DEARER_TIERS = ['priority', 'fast', 'ultrafast'];

/** What Anthropic and OpenAI bill for a token that is written to the cache, as a multiple of the input rate. */
const USUAL_CACHE_WRITE_FACTOR = 1.25;

/**
 * A price from the config, with a rate for cache writes wherever it states none. That is in the proportion which the
 * catalogue has for the model. `billsCacheWrites` is for a model that the catalogue lacks.
 */
export function withCacheWrites(price: Price, listed: Price | null, billsCacheWrites: boolean): Price {
  const unlisted = billsCacheWrites ? USUAL_CACHE_WRITE_FACTOR : 1;
  const factor = listed?.input ? (listed.cache_write ?? listed.input) / listed.input : unlisted;
  if (factor <= 1) return price;
  const complete = <Each extends Rates>(rates: Each): Each => ({
    ...rates,
    cache_write: rates.cache_write ?? rates.input * factor,
  });
  return { ...complete(price), ...(price.tiers && { tiers: price.tiers.map(complete) }) };
}

/** The price to reserve at, given the service tier that `params` asks for, and those that a reply may name. */
export function priceAtTier(
  { price, serviceTiers }: CatalogueEntry,
  params: JsonObject,
): Pick<ModelSpec, 'price' | 'tier_prices'> {
  if (!price) return { price };
  const asked = params.speed === 'fast' ? 'fast' : params.service_tier;
  const listed = new Map<unknown, Price>(Object.entries(serviceTiers ?? {}));
  // With `auto` the provider chooses, and a project can be set to Fast. A cheaper tier may fall back to the standard one.
  const dearest = asked === 'auto' ? (listed.get('priority') ?? listed.get('fast')) : listed.get(asked);
  if (!dearest && DEARER_TIERS.some((tier) => tier === asked)) return { price: null };
  return {
    price: dearest && dearest.output > price.output ? dearest : price,
    tier_prices: serviceTiers && { default: price, ...serviceTiers },
  };
}

/** In nano-dollars: what the provider says that it billed, or else the usage at the service tier that the reply names. */
export function costOfReply(
  { usage, billed_usd, envelope }: ModelReply,
  model: ModelSpec,
): number | undefined {
  if (billed_usd !== undefined) return usdToNanos(billed_usd);
  const served = Object.entries(model.tier_prices ?? {}).find(([tier]) => tier === envelope?.service_tier);
  const price = served?.[1] ?? model.price;
  return usage && price ? costNanos(price, usage) : undefined;
}
